//! Debian's binaries of real applications, built for MPICH or Open MPI, with their known answers.
//!
//! They are unpacked into the cache with their dependencies, never installed.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ferrule_tests::{Job, Outcome, Program, mpiexec, prefix_with_all_abis};

use crate::case::{Case, Verdict, ended_well};
use crate::selection::Selection;
use crate::{cache, loaded};

const UNPACK: &str = r#"
    mkdir partial
    apt-get -qq install --reinstall --download-only --no-install-recommends -o Acquire::Retries=3 \
        -o Debug::NoLocking=1 -o Dir::Cache::archives="$PWD" "$@"
    for package in *.deb; do dpkg-deb -x "$package" . && rm "$package"; done"#;

struct Application {
    name: &'static str,
    packages: &'static [&'static str],
    /// Takes the unpacked `usr` folder.
    job: fn(&Path) -> Result<Job>,
    check: fn(&Outcome) -> Result<()>,
}

const SCALAPACK: &[&str] = &["scalapack-mpi-test"];
const HDF5: &[&str] = &["libhdf5-mpich-dev"];

const APPLICATIONS: [Application; 8] = [
    Application {
        name: "lammps",
        packages: &["lammps"],
        job: |usr| Ok(lammps(usr, &[])),
        check: melt,
    },
    Application {
        name: "lammps-rdma",
        packages: &["lammps"],
        job: |usr| Ok(lammps(usr, &["-host", "node0,node1"]).in_rdma_lab(2).timeout(600)),
        check: melt,
    },
    Application {
        name: "hpcc",
        packages: &["hpcc"],
        job: |usr| Ok(mpiexec(4, usr.join("bin/hpcc"))),
        check: |run| has(&fs::read_to_string(run.folder().join("hpccoutf.txt"))?, "Success=1"),
    },
    Application {
        name: "nwchem",
        packages: &["nwchem-mpich"],
        job: |usr| {
            let job = mpiexec(2, usr.join("bin/nwchem.mpich")).arg("water.nw");
            let job = job.env("NWCHEM_BASIS_LIBRARY", usr.join("share/nwchem/libraries/"));
            Ok(job.file("water.nw", include_str!("../inputs/water.nw")))
        },
        check: |run| has(&run.stdout, "Total SCF energy = -75.98394849"),
    },
    Application {
        name: "netpipe",
        packages: &["netpipe-mpich2"],
        job: |usr| Ok(mpiexec(2, usr.join("bin/NPmpich2")).args(["-i", "-u", "65536", "-n", "10"])),
        check: |run| {
            let passes = run.stderr.matches("Integrity check passed").count();
            ensure!(passes == 28, "{passes} of 28 sizes passed");
            Ok(())
        },
    },
    Application {
        name: "scalapack-mpich",
        packages: SCALAPACK,
        job: |usr| scalapack(usr, "mpich"),
        check: residuals,
    },
    Application {
        name: "scalapack-openmpi",
        packages: SCALAPACK,
        job: |usr| scalapack(usr, "openmpi"),
        check: residuals,
    },
    Application {
        name: "hdf5",
        packages: HDF5,
        job: |usr| {
            let lib = libraries(usr);
            let flags = [
                format!("-I{}", usr.join("include/hdf5/mpich").display()),
                format!("-Wl,-rpath-link,{}", lib.display()),
                lib.join("libhdf5_mpich.so").display().to_string(),
            ];
            Ok(mpiexec(3, Program::new("hdf5.c").flags(flags).compile()))
        },
        check: |run| has(&run.stdout, "read back whole"),
    },
];

pub fn cases(suite: &str, _: &Selection) -> Result<Vec<Case>> {
    let case = |application: Application| {
        Case::new(suite, &format!("{suite}/{}", application.name), "", move |context| {
            let usr = unpack(application.packages)?;
            // Debian reaches BLAS and LAPACK through links that only installing makes.
            let path =
                env::join_paths(["", "blas", "lapack"].map(|end| libraries(&usr).join(end)))?;
            let job = (application.job)(&usr)?.env("LD_LIBRARY_PATH", path);
            let outcome = context.run(loaded::traced(job.using(prefix_with_all_abis())));
            let result = ended_well(&outcome)
                .and_then(|()| (application.check)(&outcome))
                .and_then(|()| loaded::only_from(prefix_with_all_abis(), &outcome));
            Ok(Verdict::of(result, Some(outcome)))
        })
    };
    Ok(APPLICATIONS.map(case).into())
}

fn unpack(packages: &[&str]) -> Result<PathBuf> {
    let folder = cache::folder(packages[0], |folder| {
        cache::step(Job::shell(UNPACK).args(packages).in_folder(folder)).map(drop)
    })?;
    Ok(folder.join("usr"))
}

fn libraries(usr: &Path) -> PathBuf {
    usr.join(format!("lib/{}-linux-gnu", env::consts::ARCH))
}

/// Whether `output` has `text`, however wide the gaps between its words.
fn has(output: &str, text: &str) -> Result<()> {
    let words: Vec<_> = output.split_whitespace().collect();
    ensure!(words.join(" ").contains(text), "its output lacks {text:?}");
    Ok(())
}

fn lammps(usr: &Path, placement: &[&str]) -> Job {
    let job = Job::new("mpiexec").args(["-n", "2"]).args(placement).arg(usr.join("bin/lmp"));
    job.args(["-in", "melt.in"]).file("melt.in", include_str!("../inputs/melt.in"))
}

/// The temperature and the total energy at the last step.
fn melt(run: &Outcome) -> Result<()> {
    has(&run.stdout, "250 1.6655777").and(has(&run.stdout, "-2.2797319"))
}

/// The LU, Cholesky and QR factorisations, with the inputs that come with them.
fn scalapack(usr: &Path, mpi: &str) -> Result<Job> {
    let folder = libraries(usr).join(format!("scalapack/{mpi}-tests"));
    let script = r#"for test in xdlu xzllt xsqr; do mpiexec -n 4 "$1/$test"; done"#;
    ["LU.dat", "LLT.dat", "QR.dat"].into_iter().try_fold(
        Job::shell(script).arg(&folder),
        |job, name| {
            Ok(job.file(name, fs::read(usr.join("share/scalapack").join(name)).context(name)?))
        },
    )
}

fn residuals(run: &Outcome) -> Result<()> {
    let summaries = run.stdout.lines().filter(|line| line.contains("tests completed and failed"));
    let failures: Vec<_> = summaries.filter_map(|line| line.split_whitespace().next()).collect();
    ensure!(failures.len() >= 3 && failures.iter().all(|&n| n == "0"), "failures: {failures:?}");
    Ok(())
}
