# What "meson install" installs, besides the programs and the compiled engine.

foreach folder : ['../include/stemk', '../kernels/stemk']
  install_subdir(folder, install_dir: get_option('includedir'))
endforeach

pkgconfig = import('pkgconfig')
pkgconfig.generate(name: 'stemk',
  description: 'Fast matrix products and convolutions, header-only',
  libraries: requirements,
  extra_cflags: switches,
)
pkgconfig.generate(name: 'stemk-compiled',
  description: 'stemk, with its engine in a library',
  libraries: ['-L${libdir}', '-lstemk'],
  requires: 'stemk',
  extra_cflags: '-DSTEMK_COMPILED=1',
)

# Meson's cmake module would make CMake a requirement of every build.
cmake_folder = get_option('libdir') / 'cmake/stemk'
up = []
foreach part : cmake_folder.split('/')
  up += '..'
endforeach
facts = {
  'version': meson.project_version(),
  'includes': '/'.join(up) / get_option('includedir'),
  'providers': '',
  'needs_pkg_config': switches.length() > 0 ? 'TRUE' : 'FALSE',
}
foreach name : ['stemk-config.cmake', 'stemk-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: facts, install_dir: cmake_folder)
endforeach
install_data('stemk-targets.cmake', '../src/stemk.cpp', install_dir: cmake_folder)
