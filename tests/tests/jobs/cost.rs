//! Counts what a message costs, so that no feature slows it unnoticed.

use ferrule_tests::{compile, mpiexec};

#[test]
fn early_messages_and_sleep_allocate_nothing_once_warm() {
    let program = compile("cost/early_messages.c");
    for transport in ["shm", "tcp"] {
        mpiexec(2, &program).env("FERRULE_TRANSPORTS", transport).succeeds();
    }
}

mod slow {
    use ferrule_tests::*;

    /// As in `short_messages.c`, which also fails if they allocate.
    const MESSAGES: u64 = 100;

    /// Instructions for each message. Raise one only for a reason that is worth the time.
    const BUDGETS: [(&str, u64); 4] =
        [("send", 280), ("receive", 330), ("isend", 305), ("irecv", 720)];

    #[test]
    fn short_messages_stay_within_their_instructions_and_never_allocate() {
        need(&["valgrind"]);
        let prefix = optimised_prefix();
        let program = Program::new("cost/short_messages.c").compiler(prefix.join("bin/mpicc"));
        let program = program.compile();
        let script = r#"
            mpiexec -n 1 valgrind -q --tool=callgrind --collect-atstart=no --callgrind-out-file=out "$@" : -n 1 "$@"
            sed -n 's/^totals: //p' out"#;
        let counts = BUDGETS.map(|(step, budget)| {
            let outcome = Job::shell(script).arg(&program).arg(step).using(&prefix).succeeds();
            (step, outcome.stdout.trim().parse::<u64>().unwrap() / MESSAGES, budget)
        });
        println!("{counts:?}");
        assert!(counts.iter().all(|(_, count, budget)| (1..=*budget).contains(count)));
    }
}
