project('hello', 'c')

executable('hello', '../scenarios/hello.c', dependencies: dependency('mpi', language: 'c'))
