//! Closures of a Rust program that the library calls.

use ferrule_tests::{Job, mpiexec};

fn case(name: &str) -> Job {
    mpiexec(3, env!("CARGO_BIN_EXE_callbacks")).arg(name)
}

#[test]
fn an_operation_works_on_arrays_and_structs() {
    case("operations").succeeds().prints("ok");
}

#[test]
fn a_panic_never_unwinds_past_posted_operations() {
    for (name, cause) in [("panic-in-progress", "second poll"), ("panic-in-reduction", "no sum")] {
        case(name).fails().complains(cause).complains("a callback panicked").complains("SIGABRT");
    }
}
