//! Intel's IMB and the OSU benchmarks, as Intel MPI and MVAPICH ship them, run for their checks.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrule_tests::{Job, Outcome, Program, mpiexec, prefix, root};

use crate::case::{Case, Verdict, ended_well};
use crate::selection::Selection;
use crate::{cache, loaded};

/// Each program, and the numbers of ranks to run it with.
const IMB: [(&str, &[u32]); 3] = [("IMB-MPI1", &[2, 5]), ("IMB-NBC", &[2]), ("IMB-RMA", &[2])];
const OSU: [(&str, &[u32], Check); 12] = [
    ("pt2pt/osu_latency", &[2], Check::Own("Pass")),
    ("pt2pt/osu_bw", &[2], Check::Own("Pass")),
    ("collective/osu_allreduce", &[2, 5], Check::Own("Pass")),
    ("one-sided/osu_acc_latency", &[2], Check::Own("PASSED")),
    ("one-sided/osu_cas_latency", &[2], Check::Own("PASSED")),
    // Its own check fails even on MVAPICH.
    ("one-sided/osu_fop_latency", &[2], Check::Ours),
    ("one-sided/osu_get_acc_latency", &[2], Check::Ours),
    ("one-sided/osu_get_bw", &[2], Check::Ours),
    ("one-sided/osu_get_latency", &[2], Check::Ours),
    ("one-sided/osu_put_bibw", &[2], Check::Ours),
    ("one-sided/osu_put_bw", &[2], Check::Ours),
    ("one-sided/osu_put_latency", &[2], Check::Ours),
];

/// Who checks a program's data.
#[derive(Clone, Copy)]
enum Check {
    /// It does, given `-c`, and then prints this.
    Own(&'static str),
    /// `check_accesses.c`, which is preloaded.
    Ours,
}

pub fn cases(suite: &str, _: &Selection) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (program, sizes) in IMB {
        let name = format!("{suite}/{program}");
        for &ranks in sizes {
            cases.push(Case::new(suite, &name, &format!("(-n {ranks})"), move |context| {
                let job = mpiexec(ranks, peer("impi")?.join("bin").join(program)).timeout(1200);
                Ok(judge(context.run(loaded::traced(job)), "All processes entering MPI_Finalize"))
            }));
        }
    }
    for (path, sizes, check) in OSU {
        let name = format!("{suite}/{}", path.rsplit('/').next().unwrap_or(path));
        if !cache::has_micromamba() {
            cases.push(Case::skipped(suite, &name, cache::NO_MICROMAMBA));
            continue;
        }
        for &ranks in sizes {
            cases.push(Case::new(suite, &name, &format!("(-n {ranks})"), move |context| {
                let program = peer("mvapich")?.join("libexec/osu-micro-benchmarks/mpi").join(path);
                let job = Job::new("mpiexec").args(["-n", &ranks.to_string()]).timeout(600);
                let (job, success) = match check {
                    Check::Own(success) => (job.arg(program).arg("-c"), success),
                    Check::Ours => {
                        let checker = Program::new("check_accesses.c").flags(["-shared", "-fPIC"]);
                        let job = job.args(["-env", "LD_PRELOAD"]).arg(checker.compile());
                        (job.arg(program), "moved the right bytes")
                    }
                };
                Ok(judge(context.run(loaded::traced(job.args(["-i", "20", "-x", "2"]))), success))
            }));
        }
    }
    Ok(cases)
}

/// Installs another MPI, and returns its prefix.
fn peer(name: &str) -> Result<PathBuf> {
    let job = Job::new(root().join("tests/labs/peer")).args([name, "printenv", "MPI_PREFIX"]);
    Ok(cache::step(job)?.stdout.trim_end().into())
}

fn judge(outcome: Outcome, success: &str) -> Verdict {
    let result = ended_well(&outcome).and_then(|()| {
        ensure!(outcome.stdout.contains(success), "it did not print {success:?}");
        ensure!(!outcome.stdout.to_lowercase().contains("fail"), "its validation failed");
        loaded::only_from(prefix(), &outcome)
    });
    Verdict::of(result, Some(outcome))
}
