headers = get_option('onnxruntime')
if not cpp.has_header('onnxruntime_ep_c_api.h', args: '-I' + headers)
  error('the folder in the onnxruntime option has no onnxruntime_ep_c_api.h:', headers)
endif

# The host program may have an older C++ library, so the plug-in brings its own and hides it.
shared_library('onnxruntime_ep_stemk',
  'layers.cpp', 'model.cpp', 'nodes.cpp', 'part.cpp', 'partition.cpp', 'patterns.cpp', 'plugin.cpp', 'provider.cpp',
  dependencies: compiled_dep,
  cpp_args: ['-isystem' + headers, '-DORT_API_MANUAL_INIT'],
  link_args: cpp.get_supported_link_arguments('-static-libstdc++', '-static-libgcc',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'),
  gnu_symbol_visibility: 'hidden',
  override_options: ['optimization=1', 'unity=on', 'unity_size=8'],
  install: true,
  install_tag: 'onnxruntime',
)

import('python').find_installation().install_sources(
  'onnxruntime_ep_stemk/__init__.py',
  'onnxruntime_ep_stemk/__main__.py',
  subdir: 'onnxruntime_ep_stemk',
  pure: true,
  install_tag: 'onnxruntime',
)
