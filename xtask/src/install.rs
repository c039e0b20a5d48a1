//! Writes the installed tree. Nothing in it names the prefix, so it works wherever it is moved.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::build::{Build, Profile};
use crate::library::{self, Abi};
use crate::{manual, shell};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each program, with its other names.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("ferrule-info", &[]),
    ("mpiexec", &["mpirun"]),
    ("ferrule-bench", &[]),
    ("mpicc", &["mpicxx", "mpic++", "mpifort", "mpif90", "mpif77", "mpicc_abi", "mpicxx_abi"]),
];

const PRODUCTS: [&str; 3] = ["ferrule-ffi", "ferrule-launcher", "ferrule-bench"];

/// The names of each pkg-config package, its headers' folder, and its libraries. Meson asks for
/// Open MPI's names, and would take a system's Open MPI if we lacked them.
const PACKAGES: &[(&[&str], &str, &str)] = &[
    (&["ferrule", "mpi", "mpi-c", "mpi-cxx", "mpich", "ompi-c", "ompi-cxx"], "include", "-lmpi"),
    (&["mpi-fort", "ompi-fort"], "include", "-lmpifort -lmpi"),
    (&["mpi_abi"], "include/abi", "-lmpi_abi"),
];

pub fn install(build: &Build, abis: &[Abi], prefix: &Path) -> Result<()> {
    // An install of other ABIs would replace the static library before we have linked it.
    fs::create_dir_all(build.artifacts())?;
    let turn = File::create(build.artifacts().join("install.lock"))?;
    turn.lock()?;
    compile(build, abis)?;
    lay_out(build, abis, prefix)
}

/// Writes the tree from what is built already.
pub fn lay_out(build: &Build, abis: &[Abi], prefix: &Path) -> Result<()> {
    library::install(build, abis, prefix)?;
    programs(build, &prefix.join("bin"))?;
    hwloc(build, prefix)?;
    manual::install(build, PROGRAMS, prefix)?;
    redirector(build, &prefix.join("lib"))?;
    pkg_config(&prefix.join("lib/pkgconfig"))?;
    let module = prefix.join("share/modulefiles/ferrule").join(VERSION);
    shell::copy(build.root.join("packaging/modulefile"), module)?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        shell::copy(build.root.join(licence), prefix.join("share/doc/ferrule").join(licence))?;
    }
    Ok(())
}

/// In one call, since cargo would otherwise build the shared crates twice, with other features.
fn compile(build: &Build, abis: &[Abi]) -> Result<()> {
    let programs = PROGRAMS.iter().flat_map(|(name, _)| ["--bin", name]);
    let features = abis.iter().map(|abi| format!("--features=ferrule-ffi/{}", abi.name()));
    let mut cargo = build.cargo("build");
    match build.profile {
        // Naming a test turns on the features that tests do, so `cargo nextest` shares this build.
        Profile::Dev => cargo.args(["--workspace", "--test", "jobs"]),
        Profile::Release => cargo.args(PRODUCTS.map(|name| format!("--package={name}"))),
    };
    shell::run(cargo.arg("--lib").args(programs).args(features))
}

fn programs(build: &Build, bin: &Path) -> Result<()> {
    for (name, aliases) in PROGRAMS {
        shell::copy(build.artifacts().join(name), bin.join(name))?;
        aliases.iter().try_for_each(|alias| shell::symlink(name, bin.join(alias)))?;
    }
    Ok(())
}

/// Copies the hwloc that `mpiexec` was linked with to where it looks first.
fn hwloc(build: &Build, prefix: &Path) -> Result<()> {
    let loaded = match build.triple {
        None => shell::output(Command::new("ldd").arg(build.artifacts().join("mpiexec")))?,
        Some(_) => String::new(),
    };
    let line = loaded.lines().map(str::trim).find(|line| line.starts_with("libhwloc"));
    if let Some((name, place)) = line.and_then(|line| line.rsplit_once(" (")?.0.split_once(" => "))
    {
        shell::copy(place, prefix.join("lib/ferrule").join(name))?;
    }
    let licence = Path::new("/usr/share/doc/libhwloc-dev/copyright");
    if licence.exists() {
        shell::copy(licence, prefix.join("share/doc/ferrule/LICENSE-hwloc"))?;
    }
    Ok(())
}

/// The loader's auditor, by which `mpiexec` overrides a program's RPATH.
fn redirector(build: &Build, lib: &Path) -> Result<()> {
    const NAME: &str = "libferrule-redirect.so";
    let built = build.artifacts().join(NAME);
    let sources = build.root.join("launcher/redirect");
    let mut cc = build.cc_shared(&built);
    // These keep libc out of it.
    cc.args(["-ffreestanding", "-fno-stack-protector", "-nostartfiles", "-Wl,--as-needed"]);
    cc.arg("-fvisibility=hidden").args(["audit.c", "static_tls.c"].map(|name| sources.join(name)));
    shell::run(&mut cc)?;
    for name in ["tsan.supp", "valgrind.supp"] {
        shell::copy(sources.join(name), lib.join("ferrule").join(name))?;
    }
    shell::copy(built, lib.join(NAME))
}

fn pkg_config(folder: &Path) -> Result<()> {
    for (names, include, libraries) in PACKAGES {
        let text = include_str!("../../packaging/mpi.pc")
            .replace("@VERSION@", VERSION)
            .replace("@INCLUDE@", include)
            .replace("@LIBRARIES@", libraries);
        names.iter().try_for_each(|name| shell::write(folder.join(format!("{name}.pc")), &text))?;
    }
    Ok(())
}
