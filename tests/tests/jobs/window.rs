//! One-sided communication on one machine. `verbs::lab` has the windows that use RDMA.

use ferrule_tests::*;

fn on_both_transports(ranks: u32, program: &str) {
    for transport in ["shm", "tcp"] {
        let job = mpiexec(ranks, compile(program));
        job.env("FERRULE_TRANSPORTS", transport).timeout(120).succeeds().prints("ok");
    }
}

#[test]
fn a_target_holds_few_operands_of_long_accumulates() {
    for transport in ["shm", "tcp"] {
        mpiexec(3, compile("window/long_accumulates.c"))
            .env("FERRULE_TRANSPORTS", transport)
            .succeeds();
    }
}

#[test]
fn every_access_works_on_every_window() {
    on_both_transports(1, "window/suite.c");
    on_both_transports(3, "window/suite.c");
}

#[test]
fn neighbours_and_distant_ranks_share_a_lock_and_a_counter() {
    let program = compile("window/mixed_routes.c");
    let job = mpiexec(2, &program).args([":", "-n", "1", "env", "FERRULE_TRANSPORTS=tcp"]);
    job.arg(&program).succeeds().prints("ok");
}

#[test]
fn neighbours_map_what_alloc_mem_has_given() {
    let program = compile("window/alloc_mem.c");
    mpiexec(3, &program).arg("mapped").succeeds().prints("ok");
    mpiexec(3, &program).arg("unmapped").env("FERRULE_TRANSPORTS", "tcp").succeeds().prints("ok");
    let limited = Job::shell(r#"ulimit -v 8000000; mpiexec -n 3 "$program" unmapped"#);
    limited.env("program", &program).succeeds().prints("ok");
}

#[test]
fn a_lone_access_is_completed_by_a_flush_and_not_by_a_local_one() {
    on_both_transports(2, "window/lone_accesses.c");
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
fn a_neighbour_needs_no_help_for_the_programs_own_memory() {
    for ranks in [2, 3] {
        let output = mpiexec(ranks, compile("window/stopped_target.c")).succeeds();
        if output.stdout.contains("forbidden") {
            skip!("the kernel lets no rank read another's memory");
        }
        output.prints("ok");
    }
}

#[test]
fn background_progress_serves_a_target_that_is_outside_mpi() {
    let job = mpiexec(3, compile("window/absent_target.c")).env("FERRULE_TRANSPORTS", "tcp");
    job.env("FERRULE_BACKGROUND_PROGRESS", "1").succeeds().prints("ok");
}

#[test]
fn a_target_that_computes_serves_its_origins_and_an_idle_one_never_wakes() {
    on_both_transports(3, "window/computing_target.c");
}

#[test]
fn a_rank_that_polls_in_any_way_serves_the_others() {
    on_both_transports(3, "window/polling.c");
}

#[test]
fn sleepers_are_woken_for_a_lock_in_the_order_that_they_asked() {
    let program = compile("window/handover.c");
    mpiexec(24, &program).arg("allocate").timeout(120).succeeds().prints("ok");
    let no_rings = mpiexec(7, &program).arg("shared").env("FERRULE_TRANSPORTS", "tcp");
    no_rings.timeout(120).succeeds().prints("ok");
    let job = mpiexec(5, &program).args(["allocate", ":", "-n", "1", "env"]);
    let last_is_distant = job.arg("FERRULE_TRANSPORTS=tcp").arg(&program).arg("allocate");
    last_is_distant.timeout(120).succeeds().prints("ok");
}

#[test]
fn allocated_parts_are_aligned_as_asked() {
    on_both_transports(3, "window/alignment.c");
}

/// Runs `$lost_client`'s server, with the stride in `$server`, and its clients of `$clients` ranks.
pub const LOST_CLIENTS: &str = r#"
    mpiexec ${server_hosts:-} -n 2 "$lost_client" server $server & pid=$!
    until [[ -e port ]]; do kill -0 $pid; sleep 0.05; done
    while [[ -e port ]]; do kill -0 $pid; mpiexec -n $clients "$lost_client" client &>/dev/null || true; done
    wait $pid"#;

fn lose_clients(stride: &str) {
    for (transport, clients) in [("shm", "2"), ("tcp", "1")] {
        let job = Job::shell(LOST_CLIENTS).env("lost_client", compile("window/lost_client.c"));
        let job = job.env("clients", clients);
        job.env("server", stride).env("FERRULE_TRANSPORTS", transport).succeeds().prints("ok");
    }
}

#[test]
fn a_server_outlives_a_client_that_dies_with_a_lock() {
    lose_clients("100000");
}

mod slow {
    #[test]
    fn a_server_outlives_a_client_that_dies_in_any_call() {
        super::lose_clients("5");
    }
}
