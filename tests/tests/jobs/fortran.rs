//! The three ways of using MPI from Fortran, and binaries that were built with other MPIs.

use ferrule_tests::{Job, compile, mpiexec, prefix_with_all_abis, root};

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
fn nonblocking_calls_take_array_sections_or_refuse_them() {
    mpiexec(1, compile("fortran/sections.f90")).succeeds();
}

mod slow {
    use super::*;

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
