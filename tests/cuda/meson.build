simulator = shared_module('simulator', 'simulator.cpp', '../support/reference.cpp', '../support/tensor.cpp',
  dependencies: [header_only_dep, doctest_dep],
  cpp_args: '-DDOCTEST_CONFIG_DISABLE',
  include_directories: '..',
)
test('simulated GPU', python,
  args: [files('simulated_test.py'), simulator, suite, stemk_bench, cpp.get_define('CUBLAS_VER_MAJOR', prefix: '#include <cublas_v2.h>', dependencies: cuda)],
  env: quick,
  timeout: 900,
)
