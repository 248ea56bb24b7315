cmocka = dependency('cmocka', required: false, include_type: 'system')
if cmocka.found()
  foreach name : ['parsing', 'record']
    test(name, executable(name, name + '.c', dependencies: [core, cmocka]))
  endforeach
endif
