//! mpi4py's own tests, a job for each file, through each of the three ABIs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use ferrule_tests::{Job, Outcome, mpiexec, need, prefix, prefix_with_all_abis};

use crate::cache;
use crate::case::{Case, Counts, Verdict, ended_well};
use crate::selection::Selection;

const VERSION: &str = "4.1.2";

const FROM_WHEEL: &str = r#"
    python3 -m venv venv
    venv/bin/pip install --quiet mpi4py=="$1" numpy cffi setuptools
    venv/bin/pip download --quiet --no-deps --no-binary mpi4py mpi4py=="$1"
    tar -xf mpi4py-"$1".tar.gz --strip-components=1"#;

/// The wheel has no module for the standard ABI.
const FROM_SOURCE: &str = r#"
    python3 -m venv venv
    MPICC=mpicc_abi CFLAGS='-O0 -g0' venv/bin/pip install --quiet --no-cache-dir "$1" numpy cffi setuptools"#;

pub fn cases(suite: &str, selection: &Selection) -> Result<Vec<Case>> {
    let wheel = cache::folder(&format!("mpi4py-{VERSION}"), |folder| {
        need(&["python3-venv"]);
        cache::step(Job::shell(FROM_WHEEL).arg(VERSION).in_folder(folder)).map(drop)
    })?;
    // Each number of ranks, and how many tests mpi4py skips with it: those that need more ranks,
    // a GPU or a vendor's extension. A feature that we lose would add to them.
    let (install, library, sizes, python): (_, _, &[(u32, usize)], _) = match suite {
        "mpi4py" => (prefix(), "libmpi.so.12", &[(1, 158), (2, 73), (3, 73)], wheel.clone()),
        "mpi4py-openmpi" => (prefix_with_all_abis(), "libmpi.so.40", &[(2, 74)], wheel.clone()),
        _ => (prefix_with_all_abis(), "libmpi_abi.so", &[(2, 73)], built_from_source(&wheel)?),
    };
    let sizes = match selection.ranks {
        Some(ranks) => {
            vec![sizes.iter().copied().find(|size| size.0 == ranks).unwrap_or((ranks, usize::MAX))]
        }
        None => sizes.to_vec(),
    };

    let mut cases = Vec::new();
    for (ranks, most_skips) in sizes {
        for module in modules(&wheel.join("test"))? {
            let (area, name) = (format!("{suite}, -n {ranks}"), format!("{suite}/{module}"));
            let (python, main) = (python.join("venv/bin/python"), wheel.join("test/main.py"));
            let case = Case::new(&area, &name.clone(), &format!("(-n {ranks})"), move |context| {
                let job = mpiexec(ranks, &python).arg(&main).args(["--no-builddir", "-i"]);
                let job = job.arg(format!(r"^{module}\.py$")).using(install);
                let job = job.env("MPI4PY_LIBMPI", install.join("lib").join(library));
                let is_excluded = |test: &str| context.exclusions.has(&format!("{name}/{test}"));
                Ok(judge(context.run(job), is_excluded))
            });
            cases.push(case.skipping_at_most(most_skips));
        }
    }
    Ok(cases)
}

fn built_from_source(wheel: &Path) -> Result<PathBuf> {
    cache::folder(&format!("mpi4py-{VERSION}-standard"), |folder| {
        need(&["python3-dev"]);
        let job = Job::shell(FROM_SOURCE).arg(wheel.join(format!("mpi4py-{VERSION}.tar.gz")));
        cache::step(job.using(prefix_with_all_abis()).in_folder(folder)).map(drop)
    })
}

fn modules(folder: &Path) -> Result<BTreeSet<String>> {
    let names =
        fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let modules = names.filter_map(|name| Some(name.strip_suffix(".py")?.to_owned()));
    Ok(modules.filter(|name| name.starts_with("test_")).collect())
}

fn judge(outcome: Outcome, is_excluded: impl Fn(&str) -> bool) -> Verdict {
    let (counts, failures) = count(&outcome.stderr, is_excluded);
    let explained = counts.failed + counts.excluded > 0 && !outcome.timed_out;
    match ended_well(&outcome) {
        Err(error) if !explained => Verdict::of(Err(error), Some(outcome)),
        _ if counts == Counts::default() => Verdict::of(Err(anyhow!("no test ran")), Some(outcome)),
        _ => Verdict { counts, reason: failures.join(" "), outcome: Some(outcome) },
    }
}

/// Reads what `unittest` printed on all ranks. A test counts once, by its worst rank.
fn count(output: &str, is_excluded: impl Fn(&str) -> bool) -> (Counts, Vec<&str>) {
    let most = |label: &str| {
        let digits = output.split(label).skip(1).map(|rest| rest.split(|c: char| !c.is_numeric()));
        digits.filter_map(|mut digits| digits.next()?.parse().ok()).max().unwrap_or(0)
    };
    // "FAIL: testName (module.Class.testName) (subtest)"
    let headings = output.lines().filter_map(|line| {
        let mut words = line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: "))?.split(' ');
        Some((words.next()?, words.next()?))
    });
    let (excluded, failed): (BTreeSet<_>, _) = headings.partition(|(test, _)| is_excluded(test));
    let (ran, skipped): (usize, usize) = (most("\nRan "), most("skipped="));
    let passed = ran.saturating_sub(skipped + failed.len() + excluded.len());
    let counts = Counts { passed, failed: failed.len(), skipped, excluded: excluded.len() };
    let names: BTreeSet<_> = failed.into_iter().map(|(test, _)| test).collect();
    (counts, names.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_and_subtests_count_once() {
        let output = "FAIL: testA (m.C.testA) (n=1)\nFAIL: testA (m.C.testA) (n=2)\n\
            ERROR: testB (m.C.testB)\nRan 10 tests in 1s\nFAILED (failures=2, skipped=3)\n\
            Ran 10 tests in 1s\nOK (skipped=1)\n";
        let counts = Counts { passed: 5, failed: 1, skipped: 3, excluded: 1 };
        assert_eq!(count(output, |test| test == "testB"), (counts, vec!["testA"]));
    }
}
