//! Jobs that outlive their ranks, and failures that stay inside connected jobs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ferrule_tests::*;

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

fn tolerant(ranks: u32, program: PathBuf) -> Job {
    Job::new("mpiexec").args(["--with-ft", "ulfm", "-n", &ranks.to_string()]).arg(program)
}

/// A rank whose check fails is just another death to `mpiexec`.
fn survives(job: Job, survivors: usize) -> Outcome {
    let outcome = job.succeeds();
    assert_eq!(outcome.stdout.matches("ok").count(), survivors, "{outcome}");
    assert!(
        !outcome.stderr.contains(".c:") && !outcome.stderr.contains("check failed"),
        "{outcome}"
    );
    outcome
}

fn case(name: &str, survivors: usize) {
    for transports in TRANSPORTS {
        let job = tolerant(4, compile("ulfm/calls.c")).arg(name);
        survives(job.env("FERRULE_TRANSPORTS", transports), survivors).prints("ULFM 1");
    }
}

#[test]
fn only_messages_with_the_dead_fail() {
    case("named_peers", 3);
}

#[test]
fn a_receive_from_any_source_is_pending_until_the_failure_is_acknowledged() {
    case("any_source", 3);
}

#[test]
fn a_revoke_fails_all_that_waits_and_no_later_communicator() {
    for name in ["revoke_all", "late_revoke"] {
        case(name, 4);
        survives(mpiexec(4, compile("ulfm/calls.c")).arg(name), 4).prints("ULFM 0");
    }
}

#[test]
fn a_revoke_passes_through_ranks_that_compute() {
    case("revoke_while_creating", 4);
}

#[test]
fn an_intercommunicator_agrees_and_shrinks() {
    case("two_groups", 2);
}

#[test]
fn a_dead_holder_of_a_lock_blocks_nobody() {
    case("lock_holder", 3);
}

#[test]
fn an_accept_gives_up_and_leaves_its_port_to_the_next() {
    case("waiting_root", 3);
}

#[test]
fn the_survivors_get_a_profile() {
    let job = tolerant(4, compile("ulfm/calls.c")).arg("named_peers").env("FERRULE_PROFILE", "1");
    job.succeeds().prints("rank 3 ok").complains("No record was found of 1 rank");
}

#[test]
fn an_abort_ends_only_its_communicator() {
    case("small_abort", 2);
    let outcome = mpiexec(4, compile("ulfm/calls.c")).arg("small_abort").fails();
    assert_eq!(outcome.status.code(), Some(9), "{outcome}");
}

#[test]
fn a_spare_that_ends_well_does_not_hide_an_abort() {
    let outcome = tolerant(2, compile("ulfm/spare.c")).fails();
    assert_eq!(outcome.status.code(), Some(9), "{outcome}");
}

#[test]
fn every_call_returns_wherever_a_rank_dies() {
    for (seed, transports) in (0..6).zip(TRANSPORTS.iter().cycle()) {
        let job = tolerant(6, compile("ulfm/anywhere.c")).arg(seed.to_string());
        survives(job.env("FERRULE_TRANSPORTS", transports), 1);
    }
}

#[test]
fn finalize_returns_although_those_that_could_answer_have_exited() {
    for transports in TRANSPORTS {
        let job = tolerant(4, compile("ulfm/late_death.c")).env("FERRULE_TRANSPORTS", transports);
        let outcome = job.succeeds();
        // On a slow machine, rank 2 may be done before it is killed.
        assert!(outcome.stdout.matches("ok").count() >= 3, "{outcome}");
    }
}

#[test]
fn fortran_has_the_calls() {
    tolerant(3, compile("ulfm/calls.f90")).succeeds().prints("survivors: 2");
}

#[test]
fn each_switch_turns_it_on_and_without_one_a_death_ends_the_job() {
    let run = |words: &str| {
        let script = format!(r#"{words} -n 4 "$1" named_peers"#);
        Job::shell(&script).arg(compile("ulfm/calls.c"))
    };
    for switch in [
        "mpiexec --with-ft MPI",
        "mpiexec --mca mpi_ft_enable true",
        "OMPI_MCA_mpi_ft_enable=1 mpiexec",
        "MPIR_CVAR_ENABLE_FT=1 mpiexec",
        "FERRULE_ULFM=1 mpiexec",
    ] {
        survives(run(switch), 3).complains("was killed by SIGKILL (Killed); the job goes on");
    }
    for (switch, survivors) in
        [("mpiexec -disable-auto-cleanup", 3), ("mpiexec", 0), ("mpiexec --with-ft no", 0)]
    {
        let outcome = run(switch).fails();
        let seen = (outcome.status.code(), outcome.stdout.matches("ok").count());
        assert_eq!(seen, (Some(137), survivors), "{outcome}");
    }
    run("mpiexec --with-ft maybe").fails().complains("ulfm, mpi or no");
    run(r#"mpiexec -n 1 -env FERRULE_ULFM 1 "$1" named_peers :"#).fails().complains("alike in all");
}

#[test]
fn after_a_disconnect_neither_side_ends_the_other() {
    for (failing, living, lives) in [("child", "parent", 1), ("parent", "child", 2)] {
        let outcome = mpiexec(1, compile("ulfm/family.c")).arg(failing).fails();
        outcome.complains("exited with status 3");
        assert_eq!(
            outcome.stdout.matches(&format!("the {living} lives")).count(),
            lives,
            "{outcome}"
        );
    }
    let alone = Job::shell(r#""$1" parent | cat"#).arg(compile("ulfm/family.c"));
    alone.fails().prints("the child lives");
}

/// Runs the example with random kills until there were `kills`. `run` starts five ranks of `$1`.
fn kill_the_example(run: &str, kills: u32, [within, pause]: [u32; 2]) -> Job {
    let script = format!(
        r#"run() {{ {run} "$1" 1000; }}
        run "$1" >expected; touch all
        export KILL_WITHIN={within} PAUSE={pause}
        for ((round = 0; $(grep -c ^killed all) < {kills}; round++)); do
            SPARED=$((round % 5)) run "$1" >one
            diff expected <(grep -v ^killed one | sort -u) >&2
            cat one >>all
        done
        cat all"#
    );
    Job::shell(&script).arg(compile("ulfm/kills.c")).timeout(60 + 5 * u64::from(kills))
}

fn hits_everything(job: Job) {
    let outcome = job.succeeds();
    let kinds = BTreeSet::from_iter(outcome.stdout.lines());
    println!("{} kills: {kinds:?}", outcome.stdout.matches("killed").count());
    outcome.prints("after 1000 steps").prints(" replacement").prints(" recovering");
}

const MPIEXEC: &str = "mpiexec --with-ft ulfm -n 5";

#[test]
fn the_example_gives_the_same_answer_whoever_is_killed() {
    for transports in TRANSPORTS {
        hits_everything(
            kill_the_example(MPIEXEC, 50, [400, 30]).env("FERRULE_TRANSPORTS", transports),
        );
    }
}

mod lab {
    use super::*;

    const SRUN: &str = "srun --mpi=pmi2 --no-kill --kill-on-bad-exit=0 --wait=0 -N2 -n5";

    #[test]
    fn the_example_outlives_kills_under_srun_and_across_nodes() {
        let srun = format!("FERRULE_ULFM=1 {SRUN}");
        for (run, kills) in [(&*srun, 50), ("mpiexec --with-ft ulfm -hosts node0,node1 -n 5", 30)] {
            // Slurm's status is that of the tasks that were killed.
            let run = format!("status() {{ \"$@\" || (($? == 137)); }}; status env {run}");
            hits_everything(kill_the_example(&run, kills, [600, 40]).in_slurm_lab(2));
        }
    }

    mod long {
        use super::*;

        #[test]
        fn the_example_outlives_kills_over_rdma() {
            let run = format!("FERRULE_TRANSPORTS=shm,verbs {MPIEXEC} -hosts node0,node1");
            let job = kill_the_example(&run, 20, [6000, 200]).using(optimised_prefix());
            hits_everything(job.in_rdma_lab(2).timeout(600));
        }
    }

    #[test]
    fn the_example_outlives_a_node_that_falls_silent_or_dies() {
        for fault in ["ip link set eth0 down", r#"kill -9 $(cat pid.node2.*)"#] {
            let script = r#"export PAUSE=150 FERRULE_PEER_TIMEOUT=2
                run() { mpiexec --with-ft ulfm -hosts node0,node1,node2 -ppn 2 -n 6 \
                    sh -c 'echo $PPID $$ >pid.$(hostname).$$; exec "$0" 1000' "$1"; }
                PAUSE=0 run "$1" >expected; rm pid.*
                run "$1" >actual & job=$!
                until (($(cat pid.* 2>/dev/null | wc -l) == 6)); do sleep 0.1; done; sleep 1
                ssh node2 "cd $PWD; $2" || true
                wait $job; diff expected actual"#;
            let job = Job::shell(script).arg(compile("ulfm/kills.c")).arg(fault);
            job.in_slurm_lab(3).succeeds().complains("lost node2").complains("the job goes on");
        }
    }

    #[test]
    fn a_launcher_that_would_end_the_job_is_refused() {
        let job = Job::shell(r#"FERRULE_ULFM=1 srun --mpi=pmix -n2 "$1" named_peers"#);
        job.arg(compile("ulfm/calls.c"))
            .in_slurm_lab(1)
            .fails()
            .complains("srun --mpi=pmi2 --no-kill");
    }
}
