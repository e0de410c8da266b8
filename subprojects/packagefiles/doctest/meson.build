project('doctest', version: '2.5.3')

# The project's own build file leaves out the doctest/ in <doctest/doctest.h>.
doctest_dep = declare_dependency(include_directories: '.')
