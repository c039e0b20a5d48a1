//! The three ways of using MPI from Fortran, and binaries that were built with other MPIs.

use ferrule_tests::{Job, compile, mpiexec, need, prefix, prefix_with_all_abis, root};

#[test]
fn the_header_works_in_fixed_form() {
    mpiexec(3, compile("fortran/fixed_form.f")).succeeds();
}

#[test]
fn the_mpi_module_works() {
    mpiexec(2, compile("fortran/use_mpi.f90")).succeeds();
}

#[test]
fn the_mpi_f08_module_works() {
    mpiexec(2, compile("fortran/use_mpi_f08.f90")).succeeds();
}

#[test]
fn nonblocking_calls_take_array_sections() {
    mpiexec(2, compile("fortran/sections.f90")).succeeds();
}

/// Uses every sentinel from a program, a library and plug-ins. A compiler's words come next.
fn sentinels(style: &str) -> Job {
    Job::new(root().join("tests/programs/fortran/plugins/run")).arg(style)
}

#[test]
fn the_headers_sentinels_work_wherever_the_caller_lives() {
    sentinels("77").args(["mpifort", "-DMPI_4_1"]).succeeds();
}

#[test]
fn the_modules_sentinels_work_wherever_the_caller_lives() {
    for style in ["90", "8"] {
        sentinels(style).args(["mpifort", "-DMPI_4_1"]).succeeds();
    }
}

mod slow {
    use super::*;

    #[test]
    fn sentinels_of_other_mpis_work_wherever_the_caller_lives() {
        for (peer, style) in [("mpich", "77"), ("openmpi", "8")] {
            let job = sentinels(style).arg(root().join("tests/labs/peer")).args([peer, "mpifort"]);
            job.using(prefix_with_all_abis()).timeout(600).succeeds();
        }
    }

    /// Unlike the modules of the MPICH peer, Debian's can be read by its gfortran.
    #[test]
    fn sentinels_of_debians_mpich_work_wherever_the_caller_lives() {
        let script = r#"apt-get download -qq libmpich-dev && dpkg-deb -x libmpich-dev*.deb .
            modules=$(dirname "$(find . -name mpi_f08.mod | sed -n 1p)")
            "$1" 8 gfortran -I"$modules" -Wl,--no-as-needed,-rpath,"$2" "$2"/libmpi{chfort,}.so.12"#;
        let job = Job::shell(script).arg(root().join("tests/programs/fortran/plugins/run"));
        job.arg(prefix().join("lib")).succeeds();
    }

    #[test]
    fn valgrind_sees_no_fault_in_a_plugin() {
        need(&["valgrind"]);
        let built = sentinels("8").arg("mpifort").succeeds();
        let job = mpiexec(2, "valgrind").args(["-q", "--error-exitcode=9", "./host"]);
        let job = job.args(["local", "./start.so", "closed", "./hidden.so"]);
        job.in_folder(built.folder()).succeeds();
    }

    #[test]
    fn binaries_of_other_mpis_run_unchanged() {
        let script = r#""$1" "$2" mpifort "$3" -o program; mpiexec -n 2 ./program"#;
        for peer in ["mpich", "openmpi"] {
            let job = Job::shell(script).arg(root().join("tests/labs/peer")).arg(peer);
            let job = job.arg(root().join("tests/programs/fortran/fixed_form.f"));
            job.using(prefix_with_all_abis()).timeout(600).succeeds();
        }
    }
}
