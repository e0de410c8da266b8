project('stemk', 'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.1',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3'],
)

cpp = meson.get_compiler('cpp')
includes = include_directories('include', 'kernels')
requirements = [dependency('threads')]

features = {}
foreach name : ['onednn', 'xnnpack', 'eigen', 'tests', 'tools']
  features += {name: get_option(name).disable_auto_if(meson.is_subproject())}
endforeach

if not meson.is_subproject()
  add_project_arguments(cpp.get_supported_arguments('-Wconversion', '-Wshadow'), language: 'cpp')
endif

header_only_dep = declare_dependency(include_directories: includes, dependencies: requirements)

engine = static_library('stemk', 'src/stemk.cpp',
  cpp_args: '-DSTEMK_COMPILED=1',
  dependencies: header_only_dep,
  override_options: ['optimization=2'],
  build_by_default: false,
)
compiled_dep = declare_dependency(
  compile_args: '-DSTEMK_COMPILED=1',
  link_with: engine,
  dependencies: header_only_dep,
)

stemk_dep = header_only_dep
meson.override_dependency('stemk', stemk_dep)

subdir('bench')
subdir('tests')
