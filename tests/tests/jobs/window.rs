//! One-sided communication. The same programs run over RDMA in the verbs tests.

use ferrule_tests::*;

fn on_both_transports(ranks: u32, program: &str) {
    for transport in ["shm", "tcp"] {
        let job = mpiexec(ranks, compile(program));
        job.env("FERRULE_TRANSPORTS", transport).succeeds().prints("ok");
    }
}

#[test]
fn every_access_works_on_every_window() {
    on_both_transports(1, "window/suite.c");
    on_both_transports(3, "window/suite.c");
}

#[test]
fn a_window_spans_merged_jobs() {
    on_both_transports(2, "window/merged.c");
}

#[test]
fn a_neighbour_needs_no_help_from_its_target() {
    mpiexec(3, compile("window/absent_target.c")).succeeds().prints("ok");
}

#[test]
fn background_progress_serves_a_target_that_is_outside_mpi() {
    let job = mpiexec(3, compile("window/absent_target.c")).env("FERRULE_TRANSPORTS", "tcp");
    job.env("FERRULE_BACKGROUND_PROGRESS", "1").succeeds().prints("ok");
}
