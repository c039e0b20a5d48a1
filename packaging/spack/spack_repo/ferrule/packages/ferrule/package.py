"""For Spack 1.0 and later: `spack repo add packaging/spack/spack_repo/ferrule`."""

from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    LibraryList,
    Prefix,
    Spec,
    depends_on,
    find_libraries,
    license,
    provides,
    requires,
    version,
    which,
)
from spack_repo.builtin.build_systems.generic import Package

WRAPPERS = {"MPICC": "mpicc", "MPICXX": "mpicxx", "MPIF77": "mpif77", "MPIF90": "mpif90"}


class Ferrule(Package):
    """An MPI library that runs the binaries of MPICH, Intel MPI, MVAPICH and Open MPI."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT OR Apache-2.0")
    version("main", branch="main")

    provides("mpi@:5.0")
    requires("platform=linux")
    requires("%fortran=gcc", msg="The Fortran modules are made for gfortran")

    for tool in ("c", "cxx", "fortran", "rust@1.95:", "cmake", "pkgconfig", "llvm+clang"):
        depends_on(tool, type="build")
    depends_on("hwloc@2:")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        which("cargo", required=True)("xtask", "install", "--prefix", prefix)

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        for variable, wrapper in WRAPPERS.items():
            env.set(variable, self.prefix.bin.join(wrapper))

    def setup_dependent_package(self, module: object, dependent_spec: Spec) -> None:
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpif77 = self.prefix.bin.mpif77
        self.spec.mpifc = self.prefix.bin.mpif90

    @property
    def libs(self) -> LibraryList:
        names = ["libmpifort", "libmpi"]
        return find_libraries(names, root=self.prefix.lib, shared=True, recursive=False)
