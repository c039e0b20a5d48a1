//! Starting and ending MPI: sessions, threads, late ranks, and which launcher counts.

use std::path::PathBuf;

use ferrule_tests::{Job, compile, mpiexec};

/// The modes of `sessions.c` that work under every launcher.
const SESSIONS: &str = "local cycles around across after some-after some-talk self in-flight";
const ENDINGS: &str = "late window no-threads exit busy";

fn sessions() -> PathBuf {
    compile("runtime/sessions.c")
}

/// Runs each of `modes` of `program` through `launcher`, in a folder of its own.
fn each_mode(launcher: &str, program: &str, modes: &str) -> Job {
    let script = r#"
        for mode in $3; do
            mkdir "$mode"
            (cd "$mode" && timeout 100 $1 "$2" "$mode") | tee out
            [[ $(<out) == "$mode: done" ]]
        done"#;
    Job::shell(script).arg(launcher).arg(compile(program)).arg(modes)
}

#[test]
fn sessions_open_and_close_at_any_time_in_any_ranks() {
    let modes = format!("{SESSIONS} some in-flight-beside");
    for transport in ["shm", "tcp"] {
        let job = each_mode("mpiexec -n 4", "runtime/sessions.c", &modes);
        job.env("FERRULE_TRANSPORTS", transport).succeeds();
    }
}

/// Runs a series of programs in each rank, none of which may take a card of the one before.
fn series_works(launcher: Job) {
    let script = r#"for mode in cycles cycles around some-talk after cycles; do "$0" $mode; done"#;
    let outcome = launcher.args(["sh", "-ec", script]).arg(sessions()).timeout(100).succeeds();
    assert_eq!(outcome.stdout.matches(": done").count(), 6, "{outcome}");
}

/// Rank 1 ends one program only after the others have entered `MPI_Init` of the next.
fn a_rank_may_lag_a_program_behind(launcher: Job) {
    let script = r#"for mode in behind ahead behind ahead; do "$0" $mode; done"#;
    let outcome = launcher.args(["sh", "-ec", script]).arg(sessions()).timeout(100).succeeds();
    assert_eq!(outcome.stdout.matches(": done").count(), 4, "{outcome}");
}

#[test]
fn a_script_runs_one_program_with_sessions_after_another() {
    series_works(Job::new("mpiexec").args(["-n", "3"]));
    a_rank_may_lag_a_program_behind(Job::new("mpiexec").args(["-n", "3"]));
}

#[test]
fn a_rank_that_others_wait_for_in_vain_ends_the_job() {
    let run = |mode| mpiexec(3, sessions()).arg(mode).timeout(60).fails();
    run("absent").complains("rank 0 has ended without opening a session");
    run("no-init").complains("exited with status 0 without calling MPI_Init");
}

#[test]
fn ranks_reach_and_leave_the_end_in_their_own_time() {
    each_mode("mpiexec -n 4", "runtime/ending.c", ENDINGS).succeeds();
}

#[test]
fn a_start_without_threads_is_a_plain_error() {
    let outcome = mpiexec(2, compile("runtime/ending.c")).arg("no-start").timeout(60).fails();
    outcome.complains("MPI_Init: ").complains("ulimit -u");
}

#[test]
fn what_is_always_available_is_safe_from_any_thread() {
    for calls in ["objects", "session", "tool"] {
        mpiexec(2, compile("runtime/any_thread.c")).arg(calls).timeout(120).succeeds();
    }
}

#[test]
fn tasks_of_a_launcher_without_a_protocol_are_refused() {
    for (name, value) in [("OMPI_COMM_WORLD_SIZE", "2"), ("PALS_RANKID", "1"), ("PMI_RANK", "3")] {
        // The launcher may run in a Slurm job.
        let job = Job::new(compile("launch/hello.c")).env("SLURM_JOB_ID", "7");
        job.env(name, value).fails().complains(&format!("{name}={value} says that this is one of"));
    }
}

/// Where another MPI keeps its launcher.
fn launcher_of(peer: &str) -> String {
    let job = Job::new(ferrule_tests::root().join("tests/labs/peer"));
    job.args([peer, "which", "mpiexec"]).timeout(600).succeeds().stdout.trim().to_owned()
}

mod slow {
    use super::*;

    fn all_modes_work_under(launcher: &str) {
        each_mode(launcher, "runtime/sessions.c", &format!("{SESSIONS} some")).succeeds();
        each_mode(launcher, "runtime/ending.c", ENDINGS).succeeds();
    }

    #[test]
    fn sessions_and_endings_work_under_hydra() {
        all_modes_work_under(&format!("{} -n 4", launcher_of("mpich")));
    }

    #[test]
    fn sessions_and_endings_work_under_open_mpi() {
        ferrule_tests::need(&["libpmix2"]);
        let mpirun = launcher_of("openmpi");
        // By default it ends a job in which only some ranks start MPI.
        let flags =
            "--allow-run-as-root --oversubscribe --prtemca prte_allowed_exit_without_sync 1";
        all_modes_work_under(&format!("{mpirun} {flags} -n 4"));
        a_rank_may_lag_a_program_behind(Job::new(mpirun).args(flags.split(' ')).args(["-n", "3"]));
    }
}

mod lab {
    use ferrule_tests::{needs_root, root};

    use super::*;

    fn all_modes_work_under(launcher: &str, more_sessions: &str) {
        let sessions = format!("{SESSIONS} {more_sessions}");
        each_mode(launcher, "runtime/sessions.c", &sessions).in_slurm_lab(2).succeeds();
        each_mode(launcher, "runtime/ending.c", ENDINGS).in_slurm_lab(2).succeeds();
    }

    #[test]
    fn sessions_and_endings_work_across_nodes() {
        needs_root!();
        all_modes_work_under("mpiexec -hosts node0,node1 -n 4", "some");
    }

    #[test]
    fn sessions_and_endings_work_under_pmi2() {
        needs_root!();
        all_modes_work_under("srun --mpi=pmi2 -N2 -n4", "some");
        series_works(Job::new("srun").args(["--mpi=pmi2", "-N2", "-n3"]).in_slurm_lab(2));
    }

    #[test]
    fn sessions_and_endings_work_under_pmix() {
        needs_root!();
        all_modes_work_under("srun --mpi=pmix -N2 -n4", "some");
        series_works(Job::new("srun").args(["--mpi=pmix", "-N2", "-n3"]).in_slurm_lab(2));
    }

    #[test]
    fn a_rank_may_lag_a_program_behind_under_pmix() {
        needs_root!();
        for nodes in ["-N1", "-N2"] {
            let srun = Job::new("srun").args(["--mpi=pmix", nodes, "-n3"]);
            a_rank_may_lag_a_program_behind(srun.in_slurm_lab(2));
        }
    }

    #[test]
    fn sessions_and_endings_work_under_plain_srun() {
        needs_root!();
        all_modes_work_under("srun --mpi=none -N2 -n4", "some-late");
    }

    /// Slurm looks for fences that have timed out once in each such period.
    #[test]
    fn late_ranks_outlast_the_time_limit_of_a_fence() {
        needs_root!();
        let job =
            Job::new("srun").args(["--mpi=pmix", "-N3", "-n5"]).env("SLURM_PMIX_TIMEOUT", "1");
        let job = job.arg(compile("runtime/ending.c")).args(["late", "4"]);
        job.in_slurm_lab(3).timeout(100).succeeds().prints("late: done");
    }

    fn case(name: &str) -> Job {
        let job = Job::new(root().join("tests/programs/runtime/slurm.sh")).arg(name);
        job.arg(compile("launch/hello.c")).in_slurm_lab(2)
    }

    #[test]
    fn a_program_typed_in_a_shell_stands_alone_and_its_steps_do_not() {
        needs_root!();
        case("shells").succeeds();
    }

    #[test]
    fn every_kind_of_step_is_one_world() {
        needs_root!();
        case("steps").succeeds();
    }

    #[test]
    fn the_innermost_launcher_counts() {
        needs_root!();
        let job = case("foreign").env("HYDRA", launcher_of("mpich"));
        job.env("MPIRUN", launcher_of("openmpi")).succeeds();
    }
}
