//! conda-forge's parallel h5py, built for MPICH: its own MPI tests, and ranks that share pages.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrule_tests::Job;

use crate::cache;
use crate::case::{Case, Verdict, ended_well};
use crate::selection::Selection;

const VERSION: &str = "3.16.0";

/// `$1` is Python, `$2` the folder to write in and `$3` its server's view. The rest place ranks.
/// pytest empties its temporary folder, so each rank has its own. They share rank 0's files.
const SCRIPT: &str = r#"
    mpiexec "${@:4}" -n 2 sh -c 'exec "$0" -m pytest -q -p no:cacheprovider --basetemp "$1/$PMI_RANK" \
        --with-mpi -m mpi --pyargs h5py.tests.test_file' "$1" "$2"
    mpiexec "${@:4}" -n 2 "$1" columns.py write "$2/columns.h5"
    "$1" columns.py check "$3/columns.h5""#;

pub fn cases(suite: &str, _: &Selection) -> Result<Vec<Case>> {
    let case = |place: &'static str| {
        let name = format!("{suite}/{place}");
        if !cache::has_micromamba() {
            return Case::skipped(suite, &name, cache::NO_MICROMAMBA);
        }
        Case::new(suite, &name, "", move |context| {
            let job = Job::shell(SCRIPT).arg(python()?);
            let job = match place {
                "nfs" => {
                    job.args(["/run/nfs", "/run/export", "-hosts", "node0,node1"]).in_nfs_lab(2)
                }
                _ => job.args([".", "."]),
            };
            let job = job.file("columns.py", include_str!("../inputs/columns.py"));
            let outcome = context.run(job.timeout(1200));
            let result = ended_well(&outcome).and_then(|()| {
                ensure!(outcome.stdout.matches("4 passed").count() == 2, "not all 4 tests ran");
                ensure!(outcome.stdout.contains("every column is whole"), "nothing was checked");
                Ok(())
            });
            Ok(Verdict::of(result, Some(outcome)))
        })
    };
    Ok(["local", "nfs"].map(case).into())
}

fn python() -> Result<PathBuf> {
    let folder = cache::folder(&format!("h5py-{VERSION}"), |folder| {
        let create = Job::new("micromamba").args(["create", "-qy", "-c", "conda-forge", "-p"]);
        let packages = [&format!("h5py={VERSION}=mpi_mpich*"), "pytest-mpi"];
        cache::step(create.arg(folder.join("env")).args(packages)).map(drop)
    })?;
    Ok(folder.join("env/bin/python"))
}
