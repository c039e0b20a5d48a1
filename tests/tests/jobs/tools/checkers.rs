//! Sanitizers and Valgrind find the program's faults, and none of ours.

use std::path::PathBuf;

use ferrule_tests::*;

fn sanitized(kind: &str) -> PathBuf {
    Program::new("tools/checked.c").flags([format!("-fsanitize={kind}")]).compile()
}

#[track_caller]
fn is_silent(job: impl Fn() -> Job) {
    for job in [job(), job().env("FERRULE_TRANSPORTS", "tcp")] {
        let outcome = job.succeeds();
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
}

/// Older sanitizers fail at random where the kernel uses many bits for random addresses.
fn launch(program: PathBuf) -> Job {
    Job::new("setarch").args(["-R", "mpiexec", "-n", "2"]).arg(program)
}

#[test]
fn address_sanitizer_finds_an_overflow_by_any_protocol() {
    for bytes in ["40", "4096", "60000", "4000000"] {
        launch(sanitized("address")).arg(bytes).fails().complains("heap-buffer-overflow");
    }
}

mod slow {
    use super::*;

    #[test]
    fn address_sanitizer_finds_no_fault_or_leak() {
        is_silent(|| launch(sanitized("address")));
    }

    #[test]
    fn thread_sanitizer_finds_no_race() {
        is_silent(|| launch(sanitized("thread")));
        // Another launcher gives it no suppressions.
        let job = || {
            launch("env".into()).args(["TSAN_OPTIONS=", "ONE_THREAD=1"]).arg(sanitized("thread"))
        };
        is_silent(job);
    }

    #[test]
    fn memcheck_takes_what_arrives_for_initialised() {
        need(&["valgrind"]);
        let job = mpiexec(2, "valgrind").args(["-q", "--leak-check=full", "--error-exitcode=9"]);
        let job = job.using(optimised_prefix());
        let outcome = job.arg(compile("tools/checked.c")).env("ONE_THREAD", "1").succeeds();
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
}
