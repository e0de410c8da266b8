project('stemk', 'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.1',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=3', 'pkgconfig.relocatable=true'],
)

cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<16')
  error('stemk needs GCC 16 or later, and this is', cpp.version())
endif

# A consumer gets only what it asks for: no OpenMP, and no search for the tests' packages.
features = {}
foreach name : ['cuda', 'onednn', 'xnnpack', 'eigen', 'blas', 'ort', 'tests', 'tools']
  features += {name: get_option(name).disable_auto_if(meson.is_subproject())}
endforeach

if not meson.is_subproject()
  add_project_arguments(cpp.get_supported_arguments('-Wconversion', '-Wshadow'), language: 'cpp')
endif

# The programs and tests are C++23, which Meson 1.0 has no name for. The headers keep to C++20.
if features['tests'].allowed() or features['tools'].allowed() or get_option('onnxruntime') != ''
  add_project_arguments(cpp.first_supported_argument('--std=c++23', '/std:c++latest'), language: 'cpp')
endif

# NVIDIA's libraries are opened at run time, so only their headers are needed.
include_flag = cpp.get_argument_syntax() == 'msvc' ? '/I' : '-isystem'
cuda_flags = []
if import('fs').is_dir(get_option('nvidia_toolkit') / 'include')
  cuda_flags = [include_flag + get_option('nvidia_toolkit') / 'include']
endif
cuda = declare_dependency(compile_args: cuda_flags)
foreach header, symbol : {'cublas_v2.h': 'cublasGemmStridedBatchedEx_64', 'nvrtc.h': 'nvrtcGetCUBIN', 'cudnn.h': 'CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED'}
  if not cpp.has_header_symbol(header, symbol, args: cuda_flags, required: features['cuda'])
    cuda = dependency('', required: false)
  endif
endforeach
loader = host_machine.system() == 'windows' ? 'threads' : 'dl'

# Likewise ONNX Runtime's.
features += {'ort': features['ort'].require(get_option('onnxruntime') == '',
  error_message: 'the plug-in for ONNX Runtime must not hand its work back to ONNX Runtime')}
ort_folder = get_option('ort_headers')
if ort_folder == '' and features['ort'].allowed()
  ort_package = dependency('libonnxruntime', method: 'pkg-config', required: false)
  ort_folder = ort_package.found() ? ort_package.get_variable('includedir') : ''
endif
ort_flags = ort_folder == '' ? [] : [include_flag + ort_folder]
ort = declare_dependency(compile_args: ort_flags)
if not cpp.has_header_symbol('onnxruntime_c_api.h', 'OrtEpAssignedSubgraph', args: ort_flags, required: features['ort'])
  ort = dependency('', required: false)
endif

# Meson 1.0 refuses the version of OpenMP that GCC 16 has.
openmp = declare_dependency(compile_args: '-fopenmp', link_args: '-fopenmp')
if cpp.get_id() != 'gcc'
  openmp = dependency('openmp', required: get_option('peers') != '' ? true : features['onednn'])
endif

# Debian has no usable pkg-config or CMake file for oneDNN or XNNPACK.
providers = {
  'cuda': [cuda, dependency(loader, required: features['cuda'])],
  'onednn': [
    cpp.find_library('dnnl', has_headers: 'dnnl.hpp', required: features['onednn']),
    openmp,
  ],
  'xnnpack': [
    cpp.find_library('XNNPACK', has_headers: 'xnnpack.h', required: features['xnnpack']),
    cpp.find_library('pthreadpool', has_headers: 'pthreadpool.h', required: features['xnnpack']),
    dependency(loader, required: features['xnnpack']),
  ],
  'eigen': [dependency('eigen3', version: '>=3.4', required: features['eigen'], include_type: 'system')],
  'blas': [dependency(loader, required: features['blas'])],
  'ort': [ort, dependency(loader, required: features['ort'])],
}
# In WebAssembly, -pthread is the whole program's choice.
requirements = host_machine.system() == 'emscripten' ? [] : [dependency('threads')]
switches = []
foreach name, parts : providers
  found = true
  foreach part : parts
    found = found and part.found()
  endforeach
  if found
    requirements += parts
    switches += '-DSTEMK_WITH_@0@=1'.format(name.to_upper())
  endif
  summary(name, found, section: 'Providers', bool_yn: true)
endforeach

includes = include_directories('include', 'kernels')
header_only_dep = declare_dependency(
  include_directories: includes,
  compile_args: switches + (cpp.get_id() == 'msvc' ? ['/bigobj'] : []),
  dependencies: requirements,
)

engine = static_library('stemk', 'src/stemk.cpp',
  cpp_args: '-DSTEMK_COMPILED=1',
  dependencies: header_only_dep,
  override_options: ['optimization=2', 'cpp_std=c++20'],
  gnu_symbol_visibility: 'inlineshidden',  # A plug-in must not export it.
  build_by_default: false,
  install: not meson.is_subproject(),
)
compiled_dep = declare_dependency(
  compile_args: '-DSTEMK_COMPILED=1',
  link_with: engine,
  dependencies: header_only_dep,
)

# Unoptimised kernels are some 30 times slower, so a debug build gets the compiled engine.
mode = get_option('mode')
if mode == 'auto'
  mode = get_option('optimization') in ['2', '3', 'plain'] ? 'header-only' : 'compiled'
endif
stemk_dep = mode == 'compiled' ? compiled_dep : header_only_dep
meson.override_dependency('stemk', stemk_dep)

# For code that leaves the work to the compiled engine. It builds several times as fast.
unoptimised = ['optimization=0']

json_dep = dependency('nlohmann_json', required: features['tools'], include_type: 'system', disabler: true)
cli11_dep = dependency('CLI11', required: features['tools'], include_type: 'system', disabler: true)

if not meson.is_subproject()
  subdir('packaging')
endif
if get_option('onnxruntime') != ''
  subdir('integrations/onnxruntime')
endif
subdir('tools')
subdir('bench')
subdir('examples/audio')
subdir('examples/amp')
subdir('examples/separate')
if features['tests'].allowed()
  own_cache = {'STEMK_CACHE_DIR': meson.current_build_dir() / 'cache'}
  subdir('examples')
  subdir('tests')
endif
