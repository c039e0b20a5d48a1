//! Ports, published names and spawning.

use ferrule_tests::*;

/// A script whose jobs publish their names in its own folder.
fn script(text: &str) -> Job {
    Job::shell(&format!("export FERRULE_NAME_DIR=$PWD/names\n{text}"))
}

/// `$1` and `$2` are the example server and client. `serve COMMAND...` starts the server, and
/// leaves its port in `$port`.
fn with_examples(text: &str) -> Job {
    let serve = r#"serve() {
        "$@" >served & server=$!
        until [[ -s served ]]; do kill -0 $server; sleep 0.01; done
        read -r port <served
    }"#;
    script(&format!("{serve}\n{text}\nwait $server; cat served"))
        .args(["server", "client"].map(example))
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

    #[test]
    fn a_port_turns_another_user_away() {
        needs_root!();
        // The other user may not be able to enter the build folder, so it gets its own copy.
        with_examples(
            r#"serve "$1" 1
            open=$(mktemp -d -p /dev/shm); chmod 755 "$open"
            cp -L "$2" "$(dirname "$(command -v mpiexec)")/../lib/libmpi.so.12" "$open"
            if LD_LIBRARY_PATH=$open setpriv --reuid=65534 "$open/client" $port; then exit 1; fi
            "$2" $port"#,
        )
        .in_slurm_lab(1)
        .succeeds()
        .complains("belongs to another user");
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
