//! When the engine polls operations, and what an abort does.

use ferrule_tests::mpiexec;

fn passes(case: &str) {
    mpiexec(2, env!("CARGO_BIN_EXE_operations")).arg(case).succeeds().prints("ok");
}

#[test]
fn outstanding_collectives_cost_polls_linear_in_their_number() {
    passes("many-collectives");
}

#[test]
fn an_aborted_collective_ends_and_leaves_its_buffer_alone() {
    passes("abort-collective");
}

#[test]
fn an_aborted_file_access_ends_and_leaves_its_buffer_alone() {
    passes("abort-file");
}

#[test]
fn persistent_and_partitioned_transfers_can_be_aborted() {
    passes("abort-point-to-point");
}
