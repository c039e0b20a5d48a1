//! Intel's IMB and the OSU benchmarks, as Intel MPI and MVAPICH ship them, run for their checks.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use ferrule_tests::{Job, Outcome, mpiexec, prefix, root};

use crate::case::{Case, Verdict, ended_well};
use crate::selection::Selection;
use crate::{cache, loaded};

/// Each program, and the numbers of ranks to run it with.
const IMB: [(&str, &[u32]); 3] = [("IMB-MPI1", &[2, 5]), ("IMB-NBC", &[2]), ("IMB-RMA", &[2])];
const OSU: [(&str, &[u32]); 12] = [
    ("pt2pt/osu_latency", &[2]),
    ("pt2pt/osu_bw", &[2]),
    ("collective/osu_allreduce", &[2, 5]),
    ("one-sided/osu_acc_latency", &[2]),
    ("one-sided/osu_cas_latency", &[2]),
    ("one-sided/osu_fop_latency", &[2]),
    ("one-sided/osu_get_acc_latency", &[2]),
    ("one-sided/osu_get_bw", &[2]),
    ("one-sided/osu_get_latency", &[2]),
    ("one-sided/osu_put_bibw", &[2]),
    ("one-sided/osu_put_bw", &[2]),
    ("one-sided/osu_put_latency", &[2]),
];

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
    let has_micromamba = Command::new("micromamba").arg("--version").output().is_ok();
    for (path, sizes) in OSU {
        let name = format!("{suite}/{}", path.rsplit('/').next().unwrap_or(path));
        if !has_micromamba {
            cases.push(Case::skipped(
                suite,
                &name,
                "it comes from conda-forge: install micromamba",
            ));
            continue;
        }
        for &ranks in sizes {
            cases.push(Case::new(suite, &name, &format!("(-n {ranks})"), move |context| {
                let program = peer("mvapich")?.join("libexec/osu-micro-benchmarks/mpi").join(path);
                // Most one-sided programs cannot validate, and `osu_fop_latency` fails even on MVAPICH.
                let validates = !path.starts_with("one-sided");
                let job = mpiexec(ranks, program).args(["-i", "20", "-x", "2"]).timeout(600);
                let job = loaded::traced(job.args(validates.then_some("-c")));
                Ok(judge(context.run(job), if validates { "Pass" } else { "# Size" }))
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
        ensure!(!outcome.stdout.contains("Fail"), "its validation failed");
        loaded::only_from(prefix(), &outcome)
    });
    Verdict::of(result, Some(outcome))
}
