project('eigen', version: '5.0.1')

eigen_dep = declare_dependency(include_directories: '.')
