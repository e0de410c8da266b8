doctest_dep = dependency('doctest', required: features['tests'], include_type: 'system', disabler: true)

suite = executable('stemk-tests',
  'main.cpp',
  'support/layer_case.cpp',
  'support/providers.cpp',
  'support/reference.cpp',
  'support/tensor.cpp',
  'algorithm_test.cpp',
  'conv_test.cpp',
  'error_test.cpp',
  'fusion_test.cpp',
  'gemm_test.cpp',
  'numerics_test.cpp',
  'stream_test.cpp',
  'view_test.cpp',
  include_directories: '../examples',
  dependencies: [compiled_dep, doctest_dep],
  override_options: ['optimization=2'],
)
test('suite', suite, timeout: 600)
