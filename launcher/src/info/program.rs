//! Whether a binary can run on Ferrule. The binary is not run.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::object::Object;

/// How the names of MPI's own libraries begin.
const LIBRARIES: [&str; 5] = ["libmpi.", "libmpi_", "libmpich", "libmpifort", "libmpicxx"];
/// How their symbols begin, in C, Fortran and C++, in lower case.
const SYMBOLS: [&str; 8] =
    ["mpi", "pmpi", "ompi_", "opal_", "__mpi_", "_zn3mpi", "_znk3mpi", "_ztvn3mpi"];

/// What a program and its other libraries want of MPI.
#[derive(Default)]
struct Needs {
    libraries: BTreeSet<String>,
    symbols: BTreeSet<String>,
    /// Other libraries, which could not be found and so were not examined.
    unseen: BTreeSet<String>,
}

/// The report, and whether the program can run on the libraries in `ours`.
pub fn examine(program: &Path, ours: &Path) -> Result<(String, bool)> {
    let program = locate(program);
    let object = Object::read(&program)?;
    let loaded = loaded_libraries(&program)?;
    let needs = Needs::of(object, &loaded)?;
    let Some(abi) = needs.libraries.first().map(|name| abi_of(name)) else {
        let advice = "It is static, uses no MPI, or opens one at run time.";
        return Ok((
            format!("{} is linked with no MPI library. {advice}\n", program.display()),
            false,
        ));
    };

    let mut report = format!("{} needs {abi}.\n", program.display());
    let (mut lacking, mut has_libraries) = (needs.symbols.clone(), true);
    for name in &needs.libraries {
        let ferrules = ours.join(name);
        let alone = match loaded.get(name) {
            Some(path) if path.canonicalize().ok() == ferrules.canonicalize().ok() => {
                "Ferrule's".into()
            }
            Some(path) => path.display().to_string(),
            None => "none, for it is not found".into(),
        };
        let launched = if ferrules.exists() {
            let exports = Object::read(&ferrules)?.exports;
            lacking.retain(|symbol| !exports.contains(symbol));
            format!("{}", ferrules.display())
        } else {
            has_libraries = false;
            "the same, for Ferrule has no library of this name".into()
        };
        report += &format!("{name}\n  on its own it loads {alone}\n");
        report += &format!("  under Ferrule's mpiexec it loads {launched}\n");
    }
    let count = needs.symbols.len();
    report += &match lacking.len() {
        0 => format!("Ferrule has all {count} MPI symbols that it imports.\n"),
        n => format!(
            "Ferrule lacks {n} of the {count} MPI symbols that it imports: {}\n",
            list(&lacking)
        ),
    };
    let missing = super::missing(ours.parent().unwrap_or(ours))?;
    let missing = missing.lines().filter_map(|line| line.split_whitespace().next());
    let only_exported: BTreeSet<_> = missing.filter(|&name| needs.symbols.contains(name)).collect();
    if !only_exported.is_empty() {
        report += &format!("These fail if they are called: {}\n", list(only_exported));
    }
    if !needs.unseen.is_empty() {
        report += &format!("Not found, and so not examined: {}\n", list(&needs.unseen));
    }
    Ok((report, has_libraries && lacking.is_empty()))
}

impl Needs {
    fn of(program: Object, loaded: &BTreeMap<String, PathBuf>) -> Result<Self> {
        let mut needs = Self::default();
        let (mut seen, mut defined) = (BTreeSet::new(), BTreeSet::new());
        let mut queue = vec![program];
        while let Some(Object { needs: libraries, imports, exports }) = queue.pop() {
            // An executable has its own copy of the predefined objects that it imports.
            let (copies, own): (Vec<_>, _) =
                exports.into_iter().partition(|s| s.starts_with("ompi_mpi_"));
            needs
                .symbols
                .extend(imports.into_iter().filter(|name| is_mpi_symbol(name)).chain(copies));
            defined.extend(own);
            for name in libraries.into_iter().filter(|name| seen.insert(name.clone())) {
                if LIBRARIES.iter().any(|start| name.starts_with(start)) {
                    needs.libraries.insert(name);
                } else if let Some(path) = loaded.get(&name) {
                    queue.push(Object::read(path)?);
                } else if !name.starts_with("ld-") {
                    needs.unseen.insert(name);
                }
            }
        }
        needs.symbols.retain(|name| !defined.contains(name));
        Ok(needs)
    }
}

fn is_mpi_symbol(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SYMBOLS.iter().any(|start| name.starts_with(start))
}

fn abi_of(library: &str) -> &'static str {
    match library.rsplit('.').next() {
        _ if library.starts_with("libmpi_abi.") => "the standard ABI of MPI 5.0",
        Some("40") => "Open MPI's ABI",
        Some("12" | "0") => "MPICH's ABI, which is also Intel MPI's and MVAPICH's",
        _ => "an ABI that Ferrule does not have",
    }
}

fn list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(" ")
}

/// A bare name is looked for here, and then as a shell would.
fn locate(program: &Path) -> PathBuf {
    let is_bare = program.components().count() == 1;
    let folders = env::var_os("PATH").filter(|_| is_bare && !program.exists()).unwrap_or_default();
    let found = env::split_paths(&folders).map(|folder| folder.join(program)).find(|p| p.is_file());
    found.unwrap_or_else(|| program.to_owned())
}

/// Asks the system's loader, since only it knows all the rules of its search.
fn loaded_libraries(program: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let ldd = Command::new("ldd").arg(std::path::absolute(program)?).output();
    let listing = ldd.context("cannot run ldd")?.stdout;
    let parse = |line: &str| {
        let (name, place) = line.trim().split_once(" => ")?;
        Some((name.to_owned(), place.rsplit_once(" (0x")?.0.into()))
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(parse).collect())
}
