//! The examples of the `ferrule` crate, which this package builds as its own programs.

use ferrule_tests::mpiexec;

#[test]
fn the_examples_give_the_right_answers() {
    for (example, answer) in [
        (env!("CARGO_BIN_EXE_pi"), "pi is about 3.14159265"),
        (env!("CARGO_BIN_EXE_heat"), "the hottest cell is at 1.000"),
        (env!("CARGO_BIN_EXE_checkpoint"), "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]"),
    ] {
        mpiexec(3, example).succeeds().prints(answer);
    }
}

#[test]
fn an_error_ends_the_job_with_its_message() {
    mpiexec(2, env!("CARGO_BIN_EXE_pi")).arg("many").fails().complains("invalid digit");
}
