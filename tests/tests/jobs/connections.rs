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

    /// Both nodes get ports with no carrier, and ports that lead nowhere, ahead of the one that works.
    const DEAD_PORTS: &str = r#"dead_ports() { for node in 0 1; do {
            for port in $(seq "$1"); do
                echo "link add ib$port up type veth peer name far$port"
                echo "address add 10.9.$port.1$node/24 dev ib$port"
                echo "address add 10.8.$port.1/24 dev ib$port"
                ((port % 3 == 0)) || echo "link set far$port up"
            done
            echo "link add bond0 up type bridge"
            echo "address flush dev eth0"
            echo "link set eth0 master bond0"
            echo "address add 10.77.0.1$node/24 dev bond0"
        } | ssh node$node ip -batch -; done; }
        "#;

    #[test]
    fn peers_and_ports_are_reached_behind_more_dead_addresses_than_a_card_holds() {
        needs_root!();
        let script = r#"dead_ports 60
            export HOME=$PWD
            mpiexec -hosts node0,node1 -n 2 "$1" 8 2
            mpiexec -n 1 "$2" server | { read -r port; mpiexec -hosts node1 -n 1 "$2" client "$port"; }"#;
        let job = Job::shell(&format!("{DEAD_PORTS}{script}"));
        job.args([compile("verbs/repeat.c"), compile("verbs/meet.c")]).in_slurm_lab(2).succeeds();
    }

    #[test]
    fn the_address_that_answered_is_called_first_until_it_dies() {
        needs_root!();
        // A rank 0 that called dead addresses for each peer would open three sockets for each.
        let script = r#"dead_ports 2
            opened() { awk '/^Tcp: [0-9]/ { print $6 }' /proc/net/snmp; }
            before=$(opened)
            FERRULE_INTERFACES=ib1,ib2,bond0 mpiexec -hosts node0:1,node1:16 -n 17 "$1"
            (($(opened) - before < 2 * 16))
            for node in 0 1; do ssh node$node ip address add 10.7.0.1$node/24 dev bond0; done
            FERRULE_INTERFACES=ib1,bond0 mpiexec -hosts node0:1,node1:2 -n 3 "$1"                 'ip route add 10.77.0.11 dev ib1' 'ip route delete 10.77.0.11'"#;
        let job = Job::shell(&format!("{DEAD_PORTS}{script}"));
        job.arg(compile("connections/greet.c")).in_slurm_lab(2).succeeds();
    }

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
