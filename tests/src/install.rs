//! The install under test, made at most once in a run however many processes ask for it.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::time::SystemTime;

/// The top folder of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is a member")
}

/// A folder for things that tests make. The guests of the RDMA lab can see it, unlike `/tmp`.
pub(crate) fn work_folder(name: &str) -> PathBuf {
    let folder = root().join("target/tests").join(name);
    fs::create_dir_all(&folder).expect("target is writable");
    folder
}

/// The install in `MPI_PREFIX`, or else a fresh one with only MPICH's ABI, which is quick to make.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| install("mpich-abi", &["--abi", "mpich"]));
    &PREFIX
}

/// The install in `MPI_PREFIX`, or else a fresh and complete one.
pub fn prefix_with_all_abis() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| install("all-abis", &[]));
    &PREFIX
}

/// The install in `MPI_OPTIMISED_PREFIX`, or else the release build that `make stage` writes.
pub fn optimised_prefix() -> PathBuf {
    given("MPI_OPTIMISED_PREFIX").unwrap_or_else(|| build(root().join("target/stage"), &[]))
}

fn install(name: &str, options: &[&str]) -> PathBuf {
    given("MPI_PREFIX")
        .unwrap_or_else(|| build(work_folder(name), &[&["--profile", "dev"], options].concat()))
}

fn given(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable)?;
    Some(fs::canonicalize(&path).unwrap_or_else(|error| panic!("{variable}={path:?}: {error}")))
}

fn build(prefix: PathBuf, options: &[&str]) -> PathBuf {
    once_per_run(&prefix, || {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(root()).args(["xtask", "install", "--prefix"]);
        assert!(cargo.arg(&prefix).args(options).status().unwrap().success(), "install failed");
    });
    prefix
}

/// Has the first caller of this run make `product`, while the others wait.
pub(crate) fn once_per_run(product: &Path, make: impl FnOnce()) {
    // nextest gives each test a process of its own; `cargo test` gives all of them one.
    static RUN: LazyLock<String> = LazyLock::new(|| {
        env::var("NEXTEST_RUN_ID")
            .unwrap_or_else(|_| format!("{} {:?}", process::id(), SystemTime::now()))
    });
    let path = product.with_added_extension("stamp");
    let stamp = File::options().create(true).append(true).open(&path).unwrap();
    stamp.lock().unwrap();
    if fs::read_to_string(&path).unwrap() != *RUN {
        make();
        fs::write(&path, &*RUN).unwrap();
    }
}

/// Installs the Debian packages that are missing.
pub fn need(packages: &[&str]) {
    let status = Command::new(root().join("scripts/need")).args(packages).status().unwrap();
    assert!(status.success(), "cannot install {packages:?}");
}
