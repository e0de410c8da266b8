needs = [cli11_dep, json_dep]
foreach package : ['eigen3', 'sndfile', 'soxr', 'fftw3f']
  needs += dependency(package, required: features['tools'].disabled() ? features['tools'] : false,
    include_type: 'system', disabler: true)
endforeach
stemk_separate = executable('stemk-separate', 'main.cpp', dependencies: [compiled_dep, needs], install: true)
summary('stemk-separate', not is_disabler(stemk_separate), section: 'Programs', bool_yn: true)
