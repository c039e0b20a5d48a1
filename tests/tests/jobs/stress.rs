//! The protocols on the transport for tests: frames of 256 bytes, no RMA, and refusals and delays
//! at random.

use ferrule_tests::*;

fn job(ranks: u32, program: &str) -> Job {
    mpiexec(ranks, compile(program)).env("FERRULE_TRANSPORTS", "stress").timeout(120)
}

#[test]
fn the_point_to_point_suite_passes() {
    job(3, "p2p/suite.c").args(["7", "100000"]).succeeds().prints("ok");
}

#[test]
fn the_point_to_point_suite_passes_when_senders_are_throttled() {
    let job = job(2, "p2p/suite.c").args(["8", "100000"]);
    job.env("FERRULE_UNEXPECTED_LIMIT", "16K").succeeds().prints("ok");
}

#[test]
fn requests_and_buffers_follow_the_standard() {
    job(2, "p2p/requests.c").succeeds().prints("ok");
    job(2, "p2p/buffer_reuse.c").succeeds().prints("ok");
}

#[test]
fn every_access_works_on_every_window() {
    job(3, "window/suite.c").succeeds().prints("ok");
}

#[test]
fn a_target_serves_its_window_while_it_polls_or_computes() {
    job(3, "window/polling.c").succeeds().prints("ok");
    job(3, "window/absent_target.c").succeeds().prints("ok");
}

#[test]
fn a_window_spans_merged_jobs() {
    job(2, "window/merged.c").succeeds().prints("ok");
}

#[test]
fn a_mistyped_transport_is_refused_with_the_choices_that_are_for_users() {
    let program = compile("p2p/requests.c");
    for job in [mpiexec(2, "true"), Job::new(program)] {
        let outcome = job.env("FERRULE_TRANSPORTS", "shm,tpc").fails();
        outcome.complains("did you mean tcp? The choices are shm, verbs, tcp");
        assert!(!outcome.stderr.contains("stress"));
    }
}
