//! Seeded mixes of every kind of traffic. `SOAK_SECONDS` and `SOAK_SEED` make them longer or new.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Instant;

use ferrule_tests::{Job, Program, mpiexec, need, root};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn seconds() -> u64 {
    setting("SOAK_SECONDS", 3)
}

fn seed() -> u64 {
    setting("SOAK_SEED", 1)
}

fn program() -> PathBuf {
    let rounds = root().join("tests/programs/soak/rounds.c");
    Program::new("soak/soak.c").flags([rounds.to_string_lossy()]).compile()
}

fn soak(job: Job) {
    let job = job.args([seed(), seconds()].map(|number| number.to_string()));
    print!("{}", job.timeout(seconds() + 600).succeeds().prints(" rounds; ").stdout);
}

mod slow {
    use super::*;

    #[test]
    fn on_shared_memory() {
        soak(mpiexec(4, program()));
    }

    #[test]
    fn on_tcp() {
        soak(mpiexec(3, program()).env("FERRULE_TRANSPORTS", "tcp"));
    }

    #[test]
    fn a_kill_at_any_moment_ends_the_job_and_names_the_rank() {
        let (program, start) = (program(), Instant::now());
        let mut random = DefaultHasher::new();
        for transport in ["shm", "tcp"].into_iter().cycle() {
            seed().hash(&mut random);
            let number = random.finish();
            let (victim, microseconds) = (number % 3, number / 3 % 300_000);
            let words = [number, 3600, victim, microseconds].map(|number| number.to_string());
            let job = mpiexec(3, &program).args(words).env("FERRULE_TRANSPORTS", transport);
            job.timeout(60).fails().complains(&format!("rank {victim} ")).complains("SIGKILL");
            if start.elapsed().as_secs() >= seconds() {
                break;
            }
        }
    }

    #[test]
    fn memcheck_finds_nothing() {
        need(&["valgrind"]);
        let checks =
            ["-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=definite"];
        let job = mpiexec(2, "valgrind").args(checks).arg("--errors-for-leak-kinds=definite");
        let outcome = job.arg(program()).args(["1", "1"]).succeeds();
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
}

mod lab {
    use super::*;

    #[test]
    fn on_verbs() {
        soak(Job::new("mpiexec").args(["-host", "node0,node1"]).arg(program()).in_rdma_lab(2));
    }
}
