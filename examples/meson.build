# The first is built as users build it; the others share the compiled engine, which is quicker.
examples = {'encoder': stemk_dep, 'custom_backend': compiled_dep}
foreach name, stemk : examples
  test('example ' + name, executable(name, name + '.cpp', dependencies: stemk))
endforeach
