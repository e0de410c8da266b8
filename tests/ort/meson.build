pretender = shared_module('pretender', 'pretender.cpp', dependencies: header_only_dep, override_options: unoptimised)
test('ONNX Runtime', executable('stemk-ort-tests', 'ort_test.cpp',
  dependencies: support_dep,
  link_whole: runner,
  include_directories: '..',
  cpp_args: '-DSTEMK_TEST_PRETENDER="@0@"'.format(pretender.full_path()),
  override_options: unoptimised,
), depends: pretender, timeout: 600, verbose: true, env: quick)
