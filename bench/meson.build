json_dep = dependency('nlohmann_json', required: features['tools'], include_type: 'system', disabler: true)

workloads = static_library('workloads', 'layer_list.cpp', 'workload.cpp', 'peak.cpp',
  dependencies: [compiled_dep, json_dep],
  include_directories: '.',
)
workloads_dep = declare_dependency(link_with: workloads, include_directories: '.', dependencies: [compiled_dep, json_dep])

if get_option('peers') != ''
  subdir('peers')
endif
