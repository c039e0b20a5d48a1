//! How jobs fail: one message, a hang report, nothing left behind, and no way in.

use std::time::{Duration, Instant};

use ferrule_tests::{Job, compile, mpiexec};
use nix::sys::signal::Signal;

#[test]
fn one_failure_gets_one_message_and_sets_the_status() {
    for (words, status, message) in [
        ("crash", 139, "was killed by SIGSEGV"),
        ("crash careless", 139, "was killed by SIGSEGV"),
        ("abort", 7, "MPI_Abort"),
        ("exit", 3, "exited with status 3 without calling MPI_Finalize"),
        ("exit careless", 3, "exited with status 3 without calling MPI_Finalize"),
        ("return", 1, "exited with status 0 without calling MPI_Finalize"),
        ("early", 1, "exited with status 0 without calling MPI_Init"),
        ("error", 6, "MPI_Send: "),
        ("late", 5, "exited with status 5"),
    ] {
        let outcome = mpiexec(4, compile("launch/fail.c")).args(words.split(' ')).fails();
        outcome.complains("mpiexec: rank 1 on ").complains(message);
        // A crash has its stack too, under a line of its own.
        let messages = outcome.stderr.lines().filter(|line| !line.starts_with("    "));
        assert_eq!(
            (outcome.status.code(), messages.count()),
            (Some(status), if status == 139 { 2 } else { 1 }),
            "{outcome}"
        );
        match words {
            "early" => &outcome,
            "late" => outcome.prints("undisturbed\nundisturbed\nundisturbed\n"),
            _ => outcome.prints("last words"),
        };
    }
}

#[test]
fn killing_mpiexec_kills_even_the_children_of_wrappers() {
    let wrapper = ["-c", "\"$0\" never; exit"];
    let mut job = mpiexec(2, "sh").args(wrapper).arg(compile("launch/fail.c")).start();
    let line = job.line_with("last words");
    let status = format!("/proc/{}/status", line.rsplit(' ').next().unwrap());
    job.signal(Signal::SIGKILL);
    let killed = Instant::now();
    while std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie")) {
        assert!(killed.elapsed() < Duration::from_secs(30), "the rank lives on");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_time_limit_reports_a_deadlock() {
    let stuck = |how| {
        Job::new("mpiexec")
            .args(["--timeout", "2", "-n", "4"])
            .arg(compile("launch/hang.c"))
            .arg(how)
            .start()
    };
    let (ring, barrier) = (stuck("ring"), stuck("barrier"));
    let ring = ring.finish();
    assert_eq!(ring.status.code(), Some(124));
    ring.complains(
        "ranks 0-3: in MPI_Recv, receiving tag 1 from its rank+1 on MPI_COMM_WORLD, for ",
    );
    ring.complains("deadlock: rank 0 -> rank 1 -> rank 2 -> rank 3 -> rank 0");
    barrier
        .finish()
        .complains("rank 0: in MPI_Finalize")
        .complains("in MPI_Barrier")
        .complains("deadlock: ");
}

#[test]
fn a_signal_reports_each_kind_of_wait_and_the_job_goes_on() {
    let mut job =
        mpiexec(5, compile("launch/hang.c")).arg("various").env("FERRULE_HANG_REPORT", "1").start();
    let own_part = job.line_with("; it holds");
    assert!(own_part.contains("rank 1 on ") && own_part.contains("in MPI_Recv"), "{own_part}");
    job.signal(Signal::SIGQUIT);
    job.line_with("rank 1 holds tag 7 from rank 0 but waits for tag 8");
    job.signal(Signal::SIGTERM);
    let outcome = job.finish();
    for line in [
        "rank 0: outside MPI",
        "rank 1: in MPI_Recv, receiving tag 8 from rank 0 on MPI_COMM_WORLD, for ",
        "rank 2: in MPI_Ssend, sending tag 3 to rank 1 on halo, for ",
        "rank 3: in MPI_Probe, receiving tag 4 from any rank on halo, for ",
        "rank 4: polling with MPI_Test, receiving tag 5 from rank 0 on halo\n",
        "ended the job on SIGTERM",
    ] {
        outcome.complains(line);
    }
    assert!(!outcome.stderr.contains("deadlock"), "{outcome}");
}

#[test]
fn strangers_are_dropped_and_disturb_nobody() {
    assert_eq!(mpiexec(2, compile("launch/strays.c")).succeeds().stderr, "");
}

#[test]
fn a_container_that_refuses_system_calls_changes_nothing() {
    let job = Job::new(compile("launch/confine.c")).args(["mpiexec", "-n", "2"]);
    assert_eq!(job.arg(compile("launch/hello.c")).succeeds().stderr, "");
}

#[test]
fn a_low_descriptor_limit_is_raised_or_named() {
    let limited =
        |limit| Job::shell(&format!("mpiexec -n 8 sh -c 'ulimit {limit}; exec \"$0\"' \"$1\""));
    limited("-Sn 16").arg(compile("launch/hello.c")).succeeds();
    let job = limited("-n 14").env("FERRULE_PEER_TIMEOUT", "2");
    job.arg(compile("launch/hello.c")).fails().complains("ulimit -n");
}

mod lab {
    use ferrule_tests::needs_root;

    use crate::launch::in_lab;

    #[test]
    fn two_hundred_kills_each_name_their_rank_and_leave_nothing() {
        needs_root!();
        print!("{}", in_lab("kills").stdout);
    }

    #[test]
    fn losing_mpiexec_an_agent_or_a_node_leaves_nothing() {
        needs_root!();
        in_lab("launcher_deaths");
    }
}
