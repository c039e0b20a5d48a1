//! Counts what a message costs, so that no feature slows it unnoticed.

use ferrule_tests::{compile, mpiexec};

#[test]
fn early_messages_and_sleep_allocate_nothing_once_warm() {
    let program = compile("cost/early_messages.c");
    for transport in ["shm", "tcp"] {
        mpiexec(2, &program).env("FERRULE_TRANSPORTS", transport).succeeds();
    }
}

mod lab {
    use std::path::{Path, PathBuf};

    use ferrule_tests::*;

    use self::Route::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Route {
        Shm,
        ShmWithUlfm,
        VerbsRing,
        VerbsQueue,
    }

    /// The part of an `MPI_Recv` that follows the arrival of its message.
    const ARRIVAL: &str = "arrival";

    /// The instructions that 8 bytes cost. The budget of each is 3% more.
    const BASELINES: [(Route, &str, u64); 14] = [
        (Shm, "MPI_Send", 169),
        (Shm, "MPI_Recv", 247),
        (Shm, "MPI_Isend", 206),
        (Shm, "MPI_Irecv", 557),
        (ShmWithUlfm, "MPI_Send", 169),
        (ShmWithUlfm, "MPI_Recv", 247),
        (ShmWithUlfm, "MPI_Isend", 206),
        (ShmWithUlfm, "MPI_Irecv", 557),
        (VerbsRing, "MPI_Send", 335),
        (VerbsRing, "MPI_Recv", 382),
        (VerbsRing, ARRIVAL, 172),
        (VerbsQueue, "MPI_Send", 293),
        (VerbsQueue, "MPI_Recv", 437),
        (VerbsQueue, ARRIVAL, 224),
    ];

    /// What callgrind calls the profile that ends as a verbs arrival is first looked at.
    const BEFORE_ARRIVAL: &str = "--dump-before";

    /// As in `short_messages.c`, which also fails if they allocate.
    const SHM_MESSAGES: u64 = 100;

    /// Runs two ranks, the first under callgrind, and prints its profiles. The ranks are told that
    /// each has a core, so that they take the same paths on every machine.
    const PROFILE: &str = r#"profile() {
        local alone="env FERRULE_INTERNAL_RANKS_PER_CORE=1"
        mpiexec -n 1 $alone valgrind -q --tool=callgrind --callgrind-out-file=out --combine-dumps=yes \
            --compress-strings=no --compress-pos=no --dump-before='*::take_from_*' "$@" \
            : -n 1 $alone "${@:2}"
        cat out
    }"#;

    #[test]
    fn short_messages_stay_within_their_instructions_and_never_allocate() {
        need(&["valgrind"]);
        let prefix = optimised_prefix();
        let verbs = is_root().then(|| profile_verbs(&prefix));
        let mut are_within_budget = true;
        for (route, call, baseline) in BASELINES {
            let count = match (route, &verbs) {
                (Shm | ShmWithUlfm, _) => count_on_shm(&prefix, call, route == ShmWithUlfm),
                (VerbsRing, Some([profiles, _])) | (VerbsQueue, Some([_, profiles])) => {
                    match call {
                        ARRIVAL => median(profiles, "MPI_Recv"),
                        "MPI_Recv" => {
                            median(profiles, "MPI_Recv") + median(profiles, BEFORE_ARRIVAL)
                        }
                        _ => median(profiles, call),
                    }
                }
                (_, None) => continue,
            };
            let (route, budget) = (format!("{route:?}"), baseline * 103 / 100);
            let mark = if count > budget { "  OVER" } else { "" };
            println!("{route:<11} {call:<9} {count:>5} instructions, budget {budget:>4}{mark}");
            are_within_budget &= (1..=budget).contains(&count);
        }
        assert!(are_within_budget);
        if verbs.is_none() {
            skip!("the rows of verbs need root; those of shared memory hold");
        }
    }

    fn compile_with(prefix: &Path, source: &str) -> PathBuf {
        Program::new(source).compiler(prefix.join("bin/mpicc")).compile()
    }

    /// The mean of a batch. A nonblocking call includes its share of `MPI_Waitall`.
    fn count_on_shm(prefix: &Path, call: &str, ulfm: bool) -> u64 {
        let job = Job::shell(&format!("{PROFILE}\nprofile --collect-atstart=no \"$@\""));
        let job = job.arg(compile_with(prefix, "cost/short_messages.c")).arg(call);
        let job = job.env("FERRULE_ULFM", ulfm.to_string());
        instructions(&job.using(prefix).succeeds().stdout) / SHM_MESSAGES
    }

    /// The profiles of a ping-pong by ring, and of one by queue.
    fn profile_verbs(prefix: &Path) -> [String; 2] {
        // Under both valgrind and emulation, a busy machine can take minutes to connect.
        let script = r#"cd /tmp; export FERRULE_TRANSPORTS=verbs FERRULE_PEER_TIMEOUT=900
            profile --instr-atstart=no "$1"
            echo without rings
            FERRULE_VERBS_RINGS=0 profile --instr-atstart=no "$1""#;
        let job = Job::shell(&format!("{PROFILE}\n{script}"));
        let job = job.arg(compile_with(prefix, "cost/ping_pong.c")).using(prefix);
        let profiles = job.in_rdma_lab(1).timeout(900).succeeds().stdout;
        let (ring, queue) = profiles.split_once("without rings\n").unwrap();
        [ring, queue].map(str::to_owned)
    }

    /// The median leaves out the few calls that also post buffers or collect completions, whose
    /// number depends on timing.
    fn median(profiles: &str, call: &str) -> u64 {
        let profiles = profiles.split("desc: Trigger: ");
        let profiles = profiles.map(|it| it.trim_start_matches("Client Request: "));
        let mut counts =
            Vec::from_iter(profiles.filter(|it| it.starts_with(call)).map(instructions));
        counts.sort_unstable();
        counts[counts.len() / 2]
    }

    /// The instructions in the MPI library and in its calls to libc. The verbs provider's are left
    /// out, and so are those of `memcpy` and its kin, which libc picks for the processor.
    fn instructions(profile: &str) -> u64 {
        let (mut object, mut callee_object, mut callee) = ("", "", "");
        let (mut is_call, mut sum) = (false, 0);
        for line in profile.lines().take_while(|line| !line.starts_with("totals:")) {
            match line.split_once('=') {
                Some(("ob", path)) => object = path.rsplit('/').next().unwrap(),
                Some(("cob", path)) => callee_object = path.rsplit('/').next().unwrap(),
                Some(("cfn", name)) => callee = name.trim_start_matches('_'),
                Some(("calls", _)) => is_call = true,
                // A position and a cost. After `calls=`, it is the whole cost of that call.
                None if line.starts_with(|first: char| first.is_ascii_digit()) => {
                    let is_counted = !is_call
                        || callee_object.starts_with("libc.") && !callee.starts_with("mem");
                    if object.starts_with("libmpi") && is_counted {
                        sum += line.split(' ').nth(1).map_or(0, |cost| cost.parse().unwrap());
                    }
                    (is_call, callee_object) = (false, "");
                }
                _ => {}
            }
        }
        sum
    }
}
