//! Ports, published names and spawning.

use ferrule_tests::*;

/// A script whose jobs publish their names, and keep their key, in its own folder.
/// `serve COMMAND...` starts a server that prints its port, and leaves that in `$port`.
fn script(text: &str) -> Job {
    let start = r#"export FERRULE_NAME_DIR=$PWD/names HOME=$PWD
    serve() {
        : >served
        "$@" >>served & server=$!
        until [[ -s served ]]; do kill -0 $server; sleep 0.01; done
        read -r port <served
    }"#;
    Job::shell(&format!("{start}\n{text}"))
}

/// `$1` and `$2` are the example server and client.
fn with_examples(text: &str) -> Job {
    script(&format!("{text}\nwait $server; cat served")).args(["server", "client"].map(example))
}

/// Kills a client before each step, and at a moment inside it. `$SERVERS` ranks serve.
fn kill_at_every_step(transport: &str, servers: u32) -> Job {
    let text = r#"serve mpiexec -n $SERVERS "$1" server
        export PORT=$port
        kill_client() { if mpiexec -n 2 "$1" client "${@:2}" 2>>victims; then exit 1; fi; }
        for ((step = 0; step < $("$1" steps); step++)); do
            kill_client "$1" $step $((step % 2)) 0
            kill_client "$1" $step $((1 - step % 2)) $((1 + RANDOM % 300))
        done
        for delay in 500 1000 2000 4000; do kill_client "$1" 0 $((RANDOM % 2)) $delay; done
        mpiexec -n 2 "$1" client; wait $server; ! grep "check failed\| is .*, not " victims"#;
    script(text)
        .arg(compile("dynamic/dying_clients.c"))
        .env("FERRULE_TRANSPORTS", transport)
        .env("SERVERS", servers.to_string())
}

fn example(name: &str) -> std::path::PathBuf {
    compile(&format!("../../examples/{name}.c"))
}

const THREE_LAUNCHES: &str = r#"
    mpiexec $LEFT -n 2 "$1" left & left=$!
    mpiexec $RIGHT -n 2 "$1" right & right=$!
    mpiexec -n 2 "$1" hub; wait $left; wait $right"#;

const KILLED_CLIENTS: &str = r#"
    mpiexec -n 3 "$1" server & server=$!
    for pause in 0 2000 100000; do if mpiexec $CLIENTS -n 2 "$1" victim $pause; then exit 1; fi; done
    mpiexec $CLIENTS -n 3 "$1" client; wait $server
    port=$(mpiexec $CLIENTS -n 1 "$1" publisher) || true
    mpiexec -n 1 "$1" finder "$port""#;

#[test]
fn threads_take_turns_on_comm_self() {
    mpiexec(1, compile("dynamic/shared_self.c")).succeeds().prints("ok");
}

#[test]
fn the_example_server_takes_clients_by_port_and_by_name() {
    with_examples(r#"serve mpiexec -n 1 "$1" 2; mpiexec -n 3 "$2" $port; "$2""#)
        .succeeds()
        .prints("the sum is 6\nthe sum is 1\n");
}

#[test]
fn eight_clients_connect_at_once() {
    let outcome =
        with_examples(r#"serve "$1" 8; for _ in {1..8}; do mpiexec -n 2 "$2" $port & done"#)
            .succeeds();
    assert_eq!(outcome.stdout.matches("the sum is 3").count(), 8, "{outcome}");
}

#[test]
fn strays_at_a_port_do_not_keep_a_client_out() {
    with_examples(
        r#"serve "$1" 1
        IFS=_ read -r _ _ number _ <<<"$port"
        for _ in {1..200}; do exec {silent}<>/dev/tcp/127.0.0.1/$number; done
        head -c 100000 /dev/urandom >/dev/tcp/127.0.0.1/$number || true
        "$2" $port"#,
    )
    .succeeds()
    .prints("the sum is 1");
}

#[test]
fn the_example_spawns_from_eight_ranks_at_once_and_from_a_singleton() {
    let outcome = mpiexec(8, example("spawn")).succeeds();
    for root in 2..10 {
        outcome.prints(&format!("answers {}\n", root * root));
    }
    Job::new(example("spawn")).succeeds().prints("answers 4\n");
}

#[test]
fn children_get_their_arguments_and_spawn_in_turn() {
    let family = compile("dynamic/family.c");
    for job in [mpiexec(2, &family), Job::new(&family)] {
        job.succeeds().prints("the grandchild finished");
    }
}

#[test]
fn bad_ports_names_and_spawns_fail_on_every_rank() {
    script(r#"mpiexec -n 3 "$1""#).arg(compile("dynamic/refusals.c")).succeeds();
}

#[test]
fn launches_that_never_met_are_joined() {
    script(THREE_LAUNCHES)
        .arg(compile("dynamic/strangers.c"))
        .env("LEFT", "")
        .env("RIGHT", "")
        .succeeds();
}

#[test]
fn a_server_outlives_killed_clients_and_a_dead_publisher_has_no_name() {
    script(KILLED_CLIENTS).arg(compile("dynamic/survivor.c")).env("CLIENTS", "").succeeds();
}

#[test]
fn a_client_may_die_before_it_has_a_communicator_or_as_soon_as_it_has_disconnected() {
    let text = r#"serve mpiexec -n 3 "$1" server
        for when in early late{,,,,,,,,,}; do if mpiexec -n 2 "$1" $when $port; then exit 1; fi; done
        wait $server"#;
    script(text).arg(compile("dynamic/last_words.c")).succeeds();
}

#[test]
fn live_ranks_still_reach_each_other_by_name_after_a_death() {
    for transport in ["shm", "tcp"] {
        script(r#"serve mpiexec -n 2 "$1" server; "$1" client $port || true; wait $server"#)
            .arg(compile("dynamic/bystanders.c"))
            .env("FERRULE_TRANSPORTS", transport)
            .succeeds();
    }
}

#[test]
fn time_spent_stopped_does_not_count_against_a_connect() {
    with_examples(
        r#"serve "$1" 1; kill -STOP $server
        FERRULE_CONNECT_TIMEOUT=3 "$2" $port & client=$!
        sleep 0.5; kill -STOP $client; sleep 3; kill -CONT $client; sleep 0.3; kill -CONT $server
        wait $client"#,
    )
    .succeeds()
    .prints("the sum is 1");
}

#[test]
fn more_clients_wait_at_a_port_than_the_server_has_descriptors() {
    let outcome = with_examples(
        r#"serve bash -c 'ulimit -n 40; exec "$0" 48' "$1"
        kill -STOP $server; for _ in {1..48}; do "$2" $port & done; sleep 1; kill -CONT $server"#,
    )
    .succeeds();
    assert_eq!(outcome.stdout.matches("the sum is 1").count(), 48, "{outcome}");
}

#[test]
fn an_open_port_takes_no_thread_or_tcp_port_and_its_idle_service_thread_never_wakes() {
    for transport in ["shm", "tcp"] {
        let job = mpiexec(2, compile("dynamic/idle_port.c")).env("FERRULE_TRANSPORTS", transport);
        job.env("FERRULE_PEER_TIMEOUT", "3").succeeds();
    }
}

#[test]
fn one_node_needs_no_home_folder() {
    with_examples(r#"export HOME=/dev/null; serve "$1" 1; "$2" $port; "$3"; "$4""#)
        .args([example("spawn"), compile("dynamic/join.c")])
        .succeeds();
}

#[test]
fn two_processes_join_over_a_socket() {
    Job::new(compile("dynamic/join.c")).succeeds();
}

#[test]
fn jobs_that_meet_on_one_node_use_shared_memory() {
    let outcome = Job::new(compile("dynamic/join.c")).env("FERRULE_STATS", "1").succeeds();
    assert_eq!(outcome.stderr.matches(" tcp_sent=0 ").count(), 2, "{outcome}");
    assert!(!outcome.stderr.contains("shm_sent=0 "), "{outcome}");
}

mod slow {
    use super::*;

    #[test]
    fn a_thousand_spawns_leave_parent_and_launcher_flat() {
        mpiexec(1, compile("dynamic/rounds.c")).arg("1000").succeeds();
    }

    #[test]
    fn a_server_outlives_a_kill_at_every_step_on_shared_memory() {
        for servers in [1, 3] {
            kill_at_every_step("shm", servers).succeeds();
        }
    }

    #[test]
    fn a_server_outlives_a_kill_at_every_step_on_tcp() {
        kill_at_every_step("tcp", 3).succeeds();
    }

    #[test]
    fn a_stopped_server_keeps_its_port_and_its_name() {
        with_examples(
            r#"serve "$1" 2; until [[ -n $(ls names) ]]; do sleep 0.01; done; kill -STOP $server
            "$2" $port & "$2" & sleep 7; kill -CONT $server; wait -n; wait -n"#,
        )
        .succeeds()
        .prints("the sum is 1\nthe sum is 1\n");
    }

    #[test]
    fn a_stopped_client_holds_up_no_other_and_is_served_later() {
        script(r#"mpiexec -n 3 "$1""#).arg(compile("dynamic/overtaken.c")).succeeds();
    }
}

mod lab {
    use super::*;

    #[test]
    fn three_launches_on_three_nodes_are_joined() {
        needs_root!();
        let job = script(THREE_LAUNCHES).arg(compile("dynamic/strangers.c"));
        job.env("LEFT", "-host node1").env("RIGHT", "-host node2").in_slurm_lab(3).succeeds();
    }

    #[test]
    fn a_server_outlives_clients_killed_on_another_node() {
        needs_root!();
        let job = script(KILLED_CLIENTS).arg(compile("dynamic/survivor.c"));
        job.env("CLIENTS", "-host node1").in_slurm_lab(2).succeeds();
    }

    /// `as_other NODE COMMAND...` runs as another user with a home of its own. That user may not be
    /// able to enter the build folder, so `$open` has a copy of each program.
    fn with_another_user(text: &str) -> Job {
        let start = r#"open=/run/open; mkdir -m 755 $open; install -d -o 65534 $open/home
            cp -L "$@" "$(dirname "$(command -v mpiexec)")/../lib/libmpi.so.12" $open
            as_other() {
                ssh $1 cd $open '&&' HOME=$open/home LD_LIBRARY_PATH=$open \
                    setpriv --reuid=65534 --regid=65534 --clear-groups "${@:2}"
            }"#;
        with_examples(&format!("{start}\n{text}")).in_slurm_lab(2)
    }

    #[test]
    fn a_port_turns_another_user_away_on_any_node() {
        needs_root!();
        let outcome = with_another_user(
            r#"serve "$1" 1
            for node in node0 node1; do if as_other $node $open/client $port; then exit 1; fi; done
            if as_other node1 $open/client ${port/ferrule/ferrule.any}; then exit 1; fi
            ssh node1 HOME=$HOME "$2" $port; stat -c %a .ferrule/key"#,
        )
        .succeeds();
        outcome.prints("600\n").prints("the sum is 1");
        assert_eq!(outcome.stderr.matches("belongs to another user").count(), 2, "{outcome}");
    }

    #[test]
    fn a_port_for_any_user_admits_another_on_any_node() {
        needs_root!();
        with_another_user(
            r#"serve "$3" 2; for node in node0 node1; do as_other $node $open/client $port; done"#,
        )
        .arg(compile("dynamic/open_server.c"))
        .succeeds();
    }

    #[test]
    fn nodes_without_a_common_home_are_told_what_to_do() {
        needs_root!();
        with_examples(
            r#"serve "$1" 1
            if ssh node1 cd /proc '&&' HOME=/dev/null "$2" $port; then exit 1; fi
            if ssh node1 HOME=$PWD/far "$2" $port; then exit 1; fi
            cp .ferrule/key far/.ferrule; ssh node1 HOME=$PWD/far "$2" $port; wait $server
            export HOME=/dev/null
            serve "$1" 1; mpiexec -host node1 -n 1 "$2"
            env -u FERRULE_NAME_DIR mpiexec -n 2 "$3" node1; wait $server
            unset FERRULE_NAME_DIR; serve "$4" server
            mpiexec -host node1 -n 1 "$4" client $port; test -s .ferrule-key-0"#,
        )
        .args(["dynamic/family.c", "verbs/meet.c"].map(compile))
        .in_slurm_lab(2)
        .succeeds()
        .complains("give both nodes the same ~/.ferrule/key")
        .complains("copy ~/.ferrule/key from there to ")
        .prints("the grandchild finished");
    }

    #[test]
    fn two_steps_of_one_batch_job_connect() {
        needs_root!();
        let steps = r#"
            srun --mpi=$MPI -N1 -n1 -w node0 "$1" 1 >served &
            until [[ -s served ]]; do sleep 0.05; done
            srun --mpi=$MPI -N1 -n3 -w node1 "$2" $(head -n 1 served); wait $!; cat served; rm served"#;
        let outcome = script(
            r#"for mpi in pmi2 pmix none; do MPI=$mpi salloc -Q -N2 -n16 bash -e steps "$@"; done"#,
        )
        .file("steps", steps)
        .args(["server", "client"].map(example))
        .in_slurm_lab(2)
        .succeeds();
        assert_eq!(outcome.stdout.matches("the sum is 6").count(), 3, "{outcome}");
    }

    #[test]
    fn a_batch_job_spawns_on_a_named_host_and_nobody_disconnects() {
        needs_root!();
        script(r#"sbatch -Q --wait -N2 -n16 -o log --wrap "mpiexec -n 2 '$1' node1" || { cat log; false; }; cat log"#)
            .arg(compile("dynamic/family.c"))
            .in_slurm_lab(2)
            .succeeds()
            .prints("the grandchild finished");
    }

    #[test]
    fn each_rank_of_an_srun_step_spawns_on_its_own_node() {
        needs_root!();
        let outcome = script(r#"for mpi in pmi2 pmix none; do srun --mpi=$mpi -N2 -n4 "$1"; done"#)
            .arg(example("spawn"))
            .in_slurm_lab(2)
            .succeeds();
        for node in ["node0", "node1"] {
            assert!(outcome.stdout.contains(node), "{outcome}");
        }
        assert_eq!(outcome.stdout.matches("answers 25").count(), 3, "{outcome}");
    }
}
