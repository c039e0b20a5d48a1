//! `mpiexec` kills no healthy job, cuts no output short and drops no error.

use ferrule_tests::{Job, compile, root};

/// Runs cases of `supervision.sh`.
fn cases(way: &str, names: &[&str]) -> Job {
    let script = Job::new(root().join("tests/programs/launch/supervision.sh"));
    script.arg(compile("launch/hello.c")).arg(compile("launch/obstacle.c")).arg(way).args(names)
}

/// Makes a test of each case, with local ranks.
macro_rules! local_cases {
    ($($name:ident),* $(,)?) => {
        const CASES: &[&str] = &[$(stringify!($name)),*];
        $(#[test]
        fn $name() {
            cases("local", &[stringify!($name)]).succeeds();
        })*
    };
}

local_cases!(
    output_through_a_filter,
    background_work_outlives_the_job,
    a_failure_kills_background_work,
    ctrl_z_stops_every_rank,
    a_slow_file_server_kills_nothing,
    a_slow_reader_stalls_only_writers,
    streams_that_do_not_block_lose_nothing,
);

#[test]
fn a_write_that_fails_reaches_the_status() {
    // As on NFS, where the server may refuse data after `write` has returned.
    let late_error = r#"#include <errno.h>
        #include <sys/stat.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int close(int fd) {
            struct stat this, out;
            int fails = !fstat(fd, &this) && !stat("nfs", &out) && this.st_ino == out.st_ino;
            int result = syscall(SYS_close, fd);
            return fails ? errno = EDQUOT, -1 : result;
        }"#;
    let on_nfs = "cc -shared -fPIC late.c -o late.so; LD_PRELOAD=./late.so";
    for (line, message) in [
        ("mpiexec -n 2 yes >/dev/full", "No space left"),
        ("mpiexec -n 2 printf unfinished >/dev/full", "No space left"),
        ("mpiexec -n 2 echo result >&-", "Bad file descriptor"),
        ("mpiexec -n 2 sh -c 'echo result >&2' 2>&-", ""),
        ("ulimit -f 1; mpiexec -n 1 seq 9999 >out", "File too large"),
        ("mpiexec --help >/dev/full", "No space left"),
        ("mpiexec --version >&-", "Bad file descriptor"),
        ("mpiexec --report-bindings -n 1 true 2>/dev/full", ""),
        ("mpiexec --mca unknown 1 -n 1 true 2>/dev/full", ""),
        (&format!("{on_nfs} mpiexec -n 1 echo result >nfs"), "quota"),
        (&format!("{on_nfs} mpiexec -n 1 sh -c 'echo result >&2' 2>nfs"), ""),
        (&format!("{on_nfs} mpiexec --version >nfs"), "quota"),
    ] {
        let outcome = Job::shell(line).file("late.c", late_error).fails();
        assert_eq!(outcome.complains(message).status.code(), Some(1), "{outcome}");
    }
    Job::shell("mpiexec -n 2 true >&- 2>/dev/full <&-").succeeds();
}

#[test]
fn a_job_outlives_the_loss_of_its_error_output() {
    let line = "mpiexec -n 1 sh -c 'seq 300000 >&2; echo result' 2>/dev/full";
    assert_eq!(Job::shell(line).fails().stdout, "result\n");
}

#[test]
fn the_output_of_spawned_ranks_is_waited_for_and_its_loss_is_reported() {
    for launcher in ["", "mpiexec -n 1"] {
        let spawn = |rest: &str| {
            let job = Job::shell(&format!(r#"{launcher} "$1" {rest}"#));
            job.arg(compile("launch/parent.c")).arg(compile("launch/hello.c"))
        };
        spawn(r#"bash -c '"$0" > >(sleep 1.2; cat)' "$2""#).succeeds().prints("rank 0 of 1,");
        let outcome = spawn(r#"sh -c '"$0" >&2' "$2" 2>/dev/full"#).fails();
        assert_eq!((outcome.status.code(), &outcome.stdout[..]), (Some(1), "spawned\n"));
    }
}

#[test]
fn a_spawn_fails_if_its_launcher_ends_before_the_children_connect() {
    for child in ["'kill $PPID; exec sleep 600'", "'echo lost; exec sleep 600' >/dev/full"] {
        let parent = Job::shell(&format!(r#""$1" sh -c {child}"#)).arg(compile("launch/parent.c"));
        parent.fails().complains("the mpiexec that starts them is ending");
    }
}

/// Stands in for `ssh`, and runs the agent on this machine.
const HERE: &str = r#"shift; eval "$*""#;

#[test]
fn a_remote_rank_s_input_error_and_binding_are_reported() {
    let remote = |rest| Job::shell(&format!("mpiexec -host far -launcher-exec 'sh here' {rest}"));
    remote("cat </").file("here", HERE).fails().complains("cannot read the job's input");
    remote("--report-bindings true").file("here", HERE).succeeds().complains("may use processors");
}

#[test]
fn a_login_that_asks_a_question_fails() {
    let line = "mpiexec -host far -launcher-exec 'sh ask' true";
    let job = Job::new("script").args(["-qec", line, "/dev/null"]);
    job.file("ask", "read -r word </dev/tty").fails().prints("cannot reach far: the login asks");
}

mod slow {
    use super::*;

    local_cases!(
        a_slow_reader_delays_no_ending,
        a_slow_reader_gets_whole_lines,
        a_stopped_or_late_rank_is_waited_for,
    );

    #[test]
    fn the_time_limit_counts_only_the_running_job() {
        let names = [
            "time_spent_stopped_does_not_count",
            "a_finished_job_s_output_outlasts_its_time_limit",
        ];
        cases("local", &names).succeeds();
    }

    mod lab {
        use ferrule_tests::needs_root;

        use super::*;

        fn on_another_node(way: &str, more: &[&str]) {
            let remote = ["a_slow_agent_kills_nothing", "a_suspension_kills_nothing"];
            let names = [super::super::CASES, CASES, &remote, more].concat();
            cases(way, &names).in_slurm_lab(2).succeeds();
        }

        #[test]
        fn all_holds_over_ssh() {
            needs_root!();
            on_another_node("ssh", &["slurm_suspends_a_job"]);
        }

        #[test]
        fn all_holds_under_srun() {
            needs_root!();
            on_another_node("srun", &[]);
        }
    }
}
