//! Connections between ranks: slow is not dead, and any number may call at once.

use ferrule_tests::*;

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// A job in which some rank is stopped for several times the time-out.
fn stopped(ranks: u32, transport: &str, who: &str, seconds: u32) -> Job {
    mpiexec(ranks, compile("connections/stopped.c"))
        .args([who, &seconds.to_string()])
        .env("FERRULE_TRANSPORTS", transport)
        .env("FERRULE_PEER_TIMEOUT", "1")
}

fn all_succeed(jobs: impl IntoIterator<Item = Job>) {
    for job in Vec::from_iter(jobs.into_iter().map(Job::start)) {
        let outcome = job.finish();
        assert!(outcome.status.success(), "{outcome}");
    }
}

#[test]
fn a_stopped_rank_is_waited_for_at_either_end_of_a_call_and_behind_a_full_link() {
    let on = |transport| ["callee", "caller", "reader"].map(|who| stopped(2, transport, who, 3));
    all_succeed(TRANSPORTS.into_iter().flat_map(on));
}

#[test]
fn a_flood_of_strangers_keeps_no_peer_out() {
    for transport in TRANSPORTS {
        mpiexec(8, compile("connections/crowded.c"))
            .env("FERRULE_TRANSPORTS", transport)
            .succeeds();
    }
}

mod slow {
    use nix::sys::resource::{Resource, getrlimit};

    use super::*;

    #[test]
    fn a_caller_that_was_dropped_while_it_was_stopped_calls_again() {
        all_succeed(TRANSPORTS.map(|transport| stopped(2, transport, "caller", 11)));
    }

    #[test]
    fn more_ranks_call_at_once_than_may_be_unproven() {
        // `mpiexec` needs several descriptors for each rank.
        if getrlimit(Resource::RLIMIT_NOFILE).unwrap().1 < 4096 {
            skip!("needs a limit of 4096 descriptors");
        }
        stopped(600, "tcp", "callee", 2).succeeds();
    }
}

mod lab {
    use super::*;

    #[test]
    fn ranks_wait_for_room_in_a_short_backlog() {
        needs_root!();
        let script = r#"sysctl -q net.core.somaxconn=2
            for transport in shm tcp; do
                rm -f stopped calling
                FERRULE_TRANSPORTS=$transport FERRULE_PEER_TIMEOUT=1 mpiexec -n 12 "$1" callee 2
            done"#;
        Job::shell(script).arg(compile("connections/stopped.c")).in_slurm_lab(1).succeeds();
    }

    #[test]
    fn a_stopped_rank_on_another_node_is_waited_for_until_that_node_vanishes() {
        needs_root!();
        let script = r#"export FERRULE_PEER_TIMEOUT=3
            mpiexec -hosts node1,node0 -n 2 "$1" callee 5
            rm stopped calling
            mpiexec -hosts node1,node0 -n 2 "$1" callee 200 & job=$!
            until [[ -e calling ]]; do sleep 0.1; done
            sleep 1; ssh node1 ip link set eth0 down
            ! wait $job"#;
        let job = Job::shell(script).arg(compile("connections/stopped.c"));
        job.in_slurm_lab(2).timeout(100).succeeds().complains("lost rank 0");
    }
}
