doctest_dep = declare_dependency()
if not cpp.has_header('doctest/doctest.h')
  doctest_dep = dependency('doctest', required: features['tests'], include_type: 'system', disabler: true)
endif
# Clang warns of doctest's __COUNTER__ and <ciso646>.
if cpp.get_id() == 'clang'
  doctest_dep = declare_dependency(dependencies: doctest_dep,
    compile_args: cpp.get_supported_arguments('-Wno-c2y-extensions', '-Wno-#warnings'))
endif
python = find_program('python3', required: features['tests'], disabler: true)

# Meson's default fills each allocation, which makes the suite four times slower. OpenMP's default
# spins, which is worse when tests share the cores.
quick = {'MALLOC_PERTURB_': '0', 'OMP_WAIT_POLICY': 'passive'}

# The real-time tests replace the allocator and forbid system calls, which sanitizers and emulators
# cannot bear. Their plug-in comes first, since it takes the longest to compile.
can_watch_the_system = cpp.has_function('__libc_malloc') and get_option('b_sanitize') == 'none' and not meson.is_cross_build()
if can_watch_the_system
  plugin = shared_module('plugin', 'plugin.cpp',
    include_directories: includes,
    dependencies: dependency('threads'),
  )
endif

support = static_library('support',
  'support/layer_case.cpp',
  'support/providers.cpp',
  'support/random_graph.cpp',
  'support/reference.cpp',
  'support/tensor.cpp',
  dependencies: [compiled_dep, doctest_dep],
)
support_dep = declare_dependency(link_with: support, dependencies: [compiled_dep, doctest_dep])

sources = [
  'adapter_test.cpp',
  'attention_test.cpp',
  'binding_test.cpp',
  'cache_test.cpp',
  'chain_test.cpp',
  'conv_test.cpp',
  'device_test.cpp',
  'error_test.cpp',
  'fusion_test.cpp',
  'gemm_test.cpp',
  'graph_test.cpp',
  'limits_test.cpp',
  'numerics_test.cpp',
  'operations_test.cpp',
  'precision_test.cpp',
  'processor_test.cpp',
  'settings_test.cpp',
  'stream_test.cpp',
  'thread_test.cpp',
  'view_test.cpp',
]
if '-DSTEMK_WITH_EIGEN=1' in switches
  sources += 'eigen_test.cpp'
endif
strict_blas = []
blas_flags = []
if '-DSTEMK_WITH_BLAS=1' in switches and host_machine.system() != 'windows'
  strict_blas = shared_module('strict_blas', 'support/strict_blas.cpp')
  blas_flags = '-DSTEMK_TEST_BLAS="@0@"'.format(strict_blas.full_path())
endif
cases = static_library('cases', sources,
  cpp_args: blas_flags,
  dependencies: support_dep,
  include_directories: 'precompiled',
  cpp_pch: 'precompiled/common.hpp',
  override_options: unoptimised,
)
runner = static_library('runner', 'main.cpp', dependencies: support_dep, override_options: unoptimised)
# These two plan by themselves, so they share a copy of the methods.
suite = executable('stemk-tests', 'algorithm_test.cpp', 'long_kernel_test.cpp',
  dependencies: support_dep,
  link_whole: [cases, runner],
  override_options: ['optimization=1', 'unity=on'],
)
test('suite', suite, depends: strict_blas, timeout: 3000, verbose: true, env: quick)

test('tasks', executable('stemk-task-tests', 'task_test.cpp',
  dependencies: [workloads_dep, doctest_dep],
  cpp_args: '-DSTEMK_LAYERS_DIR="@0@"'.format(meson.project_source_root() / 'bench/layers'),
  override_options: unoptimised,
), timeout: 600)

if '-DSTEMK_WITH_CUDA=1' in switches and host_machine.system() == 'linux' and not meson.is_cross_build()
  subdir('cuda')
endif
if '-DSTEMK_WITH_ORT=1' in switches and host_machine.system() != 'windows'
  subdir('ort')
endif

if can_watch_the_system
  realtime = executable('stemk-realtime-tests', 'realtime_test.cpp',
    dependencies: [support_dep, dependency('dl')],
    cpp_args: '-DSTEMK_TEST_PLUGIN="@0@"'.format(plugin.full_path()),
    override_options: unoptimised,
  )
  test('real time', realtime, depends: plugin, timeout: 600, verbose: true, env: quick)
  shortage = executable('stemk-shortage-tests', 'shortage_test.cpp',
    dependencies: [support_dep, dependency('dl')],
    override_options: unoptimised,
  )
  test('shortage', shortage, timeout: 600, verbose: true, env: quick)
else
  foreach name : ['real time', 'shortage']
    test(name, python, args: ['-c', 'exit(77)'])
  endforeach
endif

pages = ['../README.md']
foreach page : ['getting-started', 'gpu', 'networks', 'operations', 'porting', 'providers', 'real-time']
  pages += '../docs' / page + '.md'
endforeach
samples = custom_target(output: 'doc_samples.cpp',
  command: [python, files('doc_samples.py'), '@OUTPUT@', files(pages)],
)
test('doc samples', executable('doc-samples', samples, dependencies: compiled_dep,
  cpp_args: cpp.get_supported_arguments('-Wno-unused-variable', '-Wno-unused-but-set-variable'),
  override_options: unoptimised,
), env: own_cache)

if not meson.is_cross_build()
  foreach name, group : {'consumers': 'Quick', 'slow consumers': 'Slow'}
    test(name, python,
      args: [files('consumers/consumer_test.py'), group, meson.project_build_root(), cpp.cmd_array()],
      depends: stemk_info,
      env: quick,
      suite: group == 'Slow' ? 'slow' : [],
      priority: 1,
      timeout: 1800,
    )
  endforeach
  add_test_setup('quick', exclude_suites: 'slow', is_default: true)
  add_test_setup('all')
  test('tools', python, args: [files('tools_test.py'), stemk_info, stemk_bench], timeout: 600)
  arguments = is_disabler(stemk_amp) ? ['-c', 'exit(77)'] : [files('amp_test.py'), stemk_amp]
  test('amp', python, args: arguments, timeout: 600)
  subdir('separate')
endif
