//! NVIDIA's assembler, from conda-forge, on each of our CUDA kernels.

use std::path::PathBuf;

use anyhow::Result;
use ferrule_tests::Job;

use crate::cache;
use crate::case::{Case, Verdict, ended_well};
use crate::selection::Selection;

/// The last release that still knows Pascal, and already knows Blackwell.
const VERSION: &str = "12.9";

const SCRIPT: &str =
    r#"for kernel in *.ptx; do "$1" --warning-as-error -arch "$2" "$kernel"; done"#;

pub fn cases(suite: &str, _: &Selection) -> Result<Vec<Case>> {
    let case = |architecture: &'static str| {
        let name = format!("{suite}/{architecture}");
        if !cache::has_micromamba() {
            return Case::skipped(suite, &name, cache::NO_MICROMAMBA);
        }
        Case::new(suite, &name, "", move |context| {
            let mut job = Job::shell(SCRIPT).arg(ptxas()?).arg(architecture);
            for (name, source) in ferrule_cuda::kernels::all() {
                let name = name.replace(|it: char| !it.is_alphanumeric(), "");
                job = job.file(&format!("{name}.ptx"), &source);
            }
            let outcome = context.run(job.timeout(300));
            Ok(Verdict::of(ended_well(&outcome), Some(outcome)))
        })
    };
    Ok(["sm_60", "sm_80", "sm_90", "sm_120"].map(case).into())
}

fn ptxas() -> Result<PathBuf> {
    let folder = cache::folder(&format!("ptxas-{VERSION}"), |folder| {
        let create = Job::new("micromamba").args(["create", "-qy", "-c", "conda-forge", "-p"]);
        let package = format!("cuda-nvcc-tools={VERSION}");
        cache::step(create.arg(folder.join("env")).arg(package)).map(drop)
    })?;
    Ok(folder.join("env/bin/ptxas"))
}
