# Packs the tree that packaging/portable has built. Conda has no way to say that one package provides
# another, so a second, empty one bears MPICH's name, as conda-forge's own "external" builds do.
context:
  version: ${{ env.get("FERRULE_VERSION") }}

recipe:
  name: ferrule
  version: ${{ version }}

outputs:
  - package:
      name: ferrule-mpi
      version: ${{ version }}
    build:
      script: cp -a "${{ env.get("FERRULE_TREE") }}/." "$PREFIX"
      dynamic_linking:
        binary_relocation: false
    requirements:
      run:
        - __glibc >=2.28
        - libgcc
        - libstdcxx
      # Any other build of these has files of the same names.
      run_constraints:
        - mpich * ferrule_*
        - openmpi <0
        - mvapich <0
        - impi_rt <0
    about:
      summary: A drop-in MPI library
      license: MIT OR Apache-2.0

  - package:
      name: mpich
      version: ${{ mpich_version }}
    build:
      string: ferrule_${{ version | replace(".", "_") }}
    requirements:
      run:
        - ${{ pin_subpackage("ferrule-mpi", exact=True) }}
        - mpi * mpich
    about:
      summary: Ferrule in the place of MPICH
      license: MIT OR Apache-2.0
