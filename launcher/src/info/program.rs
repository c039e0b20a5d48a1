//! Whether a binary can run on Ferrule. The binary is not run.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::{getgid, getuid};

use super::object::Object;
use super::tree::Tree;
use crate::redirect;

/// The libraries of MPICH and its kin and of Open MPI, by their names up to `.so`.
const LIBRARIES: &str = "libmpi libmpi_abi libmpi_cxx libmpi_f77 libmpi_f90 libmpi_ilp64 \
    libmpi_java libmpi_mpifh libmpi_mt libmpi_usempi libmpi_usempi_ignore_tkr libmpi_usempif08 \
    libmpich libmpichcxx libmpichf90 libmpichfort libmpicxx libmpifort libmpifort_abi libmpigf \
    libmpijava libmpl libopa libopen-pal libopen-rte";
/// How their symbols begin, in C, Fortran and C++, in lower case.
const SYMBOLS: [&str; 8] =
    ["mpi", "pmpi", "ompi_", "opal_", "__mpi_", "_zn3mpi", "_znk3mpi", "_ztvn3mpi"];
/// A file of any name that defines one of these is an MPI, or has one inside. Profilers do not.
const IMPLEMENTED: [&str; 2] = ["PMPI_Init", "pmpi_init_"];

/// What a program and its other libraries want of MPI, and what they get under `mpiexec`.
#[derive(Default)]
struct MpiUsage {
    /// The names by which they ask for MPI's libraries.
    libraries: BTreeSet<String>,
    symbols: BTreeSet<String>,
    abis: BTreeSet<&'static str>,
    /// The symbols in those of our libraries that are loaded.
    provided: BTreeSet<String>,
    /// The files of other MPIs that are loaded.
    foreign: BTreeSet<String>,
}

/// The report, and whether the program can run on the libraries in `ours`.
pub fn examine(program: &Path, ours: &Path) -> Result<(String, bool)> {
    let program = locate(program);
    let object = Object::read(&program)?;
    let mut variables = BTreeMap::from_iter(env::vars_os());
    let alone = Tree::of(&program, &variables)?;
    if changes_identity(&program) {
        variables.retain(|name, _| !name.as_encoded_bytes().starts_with(b"LD_"));
    } else {
        redirect::to_ferrule(&mut variables);
    }
    let launched = Tree::of(&program, &variables)?;
    let usage = MpiUsage::of(&program, object, &launched, ours)?;

    let name = program.display();
    let mut report = match Vec::from_iter(usage.abis.iter().copied()).join(", and ") {
        abis if !abis.is_empty() => format!("{name} needs {abis}.\n"),
        _ if !usage.foreign.is_empty() => {
            format!("{name} needs an MPI that Ferrule cannot replace.\n")
        }
        _ if !launched.not_found.is_empty() => format!("{name} lacks libraries.\n"),
        _ => {
            let advice = "It is static, uses no MPI, or opens one at run time.";
            format!("{name} is linked with no MPI library. {advice}\n")
        }
    };
    for name in &usage.libraries {
        report += &format!("{name}\n  on its own it loads {}\n", describe(name, &alone, ours));
        let file = describe(name, &launched, ours);
        let file = match ours.join(file_name(name)) {
            path if file == OURS && path.exists() => path.display().to_string(),
            _ => file,
        };
        report += &format!("  under Ferrule's mpiexec it loads {file}\n");
    }
    let (count, lacking) = (usage.symbols.len(), &usage.symbols - &usage.provided);
    report += &match lacking.len() {
        _ if usage.provided.is_empty() => String::new(),
        0 => format!("Ferrule has all {count} MPI symbols that it imports.\n"),
        n => format!(
            "Ferrule lacks {n} of the {count} MPI symbols that it imports: {}\n",
            list(&lacking)
        ),
    };
    let missing = super::missing(ours.parent().unwrap_or(ours))?;
    let missing = missing.lines().filter_map(|line| line.split_whitespace().next());
    let only_exported: BTreeSet<_> = missing.filter(|&name| usage.symbols.contains(name)).collect();
    if !only_exported.is_empty() {
        report += &format!("These fail if they are called: {}\n", list(only_exported));
    }

    let mut problems = String::new();
    if !usage.foreign.is_empty() {
        problems += &format!("It would load parts of another MPI: {}\n", list(&usage.foreign));
    }
    if usage.abis.len() > 1 {
        problems += "One process cannot use two ABIs. Build all its libraries with one MPI.\n";
    }
    if !launched.not_found.is_empty() {
        problems += &format!("Not found, and so not examined: {}\n", list(&launched.not_found));
    }
    let can_run = problems.is_empty() && lacking.is_empty() && !usage.provided.is_empty();
    Ok((report + &problems, can_run))
}

impl MpiUsage {
    fn of(program: &Path, object: Object, tree: &Tree, ours: &Path) -> Result<Self> {
        let mut usage = Self::default();
        let mut defined = BTreeSet::new();
        let libraries = tree.found.values().map(|path| Ok((path.as_path(), Object::read(path)?)));
        for file in [anyhow::Ok((program, object))].into_iter().chain(libraries) {
            let (path, Object { soname, needs, imports, exports }) = file?;
            let name = soname.as_deref().unwrap_or(file_name(path.to_str().unwrap_or_default()));
            let is_library = is_mpi_library(name);
            usage.abis.extend(abi_of(name).filter(|_| is_library));
            if is_library && is_in(ours, path) {
                usage.provided.extend(exports);
            } else if is_library || IMPLEMENTED.iter().any(|&name| exports.contains(name)) {
                usage.foreign.insert(path.display().to_string());
            } else {
                // An executable has its own copy of the predefined objects that it imports.
                let (copies, own): (Vec<_>, _) =
                    exports.into_iter().partition(|name| name.starts_with("ompi_mpi_"));
                usage.symbols.extend(imports.into_iter().filter(|name| is_mpi_symbol(name)));
                usage.symbols.extend(copies);
                defined.extend(own);
                usage.libraries.extend(needs.into_iter().filter(|name| is_mpi_library(name)));
            }
        }
        usage.abis.extend(usage.libraries.iter().filter_map(|name| abi_of(name)));
        usage.symbols.retain(|name| !defined.contains(name));
        Ok(usage)
    }
}

const OURS: &str = "Ferrule's";

/// What the loader gives for the library `name`.
fn describe(name: &str, tree: &Tree, ours: &Path) -> String {
    // A name that is not listed was redirected, or is a second name of a file that is.
    let listed = tree.found.get(name).or_else(|| {
        let real = |folder: &Path| folder.join(name).canonicalize().ok();
        tree.found.values().find(|path| path.parent().and_then(real) == path.canonicalize().ok())
    });
    match listed {
        _ if tree.not_found.contains(name) => "none, for it is not found".into(),
        Some(path) if !is_in(ours, path) => path.display().to_string(),
        _ => OURS.into(),
    }
}

/// Whether `file` is one of ours. Another MPI may be installed in the same folder under other names.
fn is_in(ours: &Path, file: &Path) -> bool {
    let Ok(file) = file.canonicalize() else { return false };
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_ours = abi_of(&name).is_some() && name.matches('.').count() == 2;
    is_ours && file.parent() == ours.canonicalize().ok().as_deref()
}

/// The loader ignores our variables for such a program.
fn changes_identity(program: &Path) -> bool {
    program.metadata().is_ok_and(|file| {
        file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw()
            || file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw()
    })
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A wheel's copy of a library has a suffix, as in `libmpi-1a2b3c4d.so.40`.
fn is_mpi_library(name: &str) -> bool {
    let mut suffixes = LIBRARIES.split(' ').filter_map(|stem| file_name(name).strip_prefix(stem));
    suffixes.any(|suffix| suffix.starts_with(".so") || suffix.starts_with('-'))
}

fn is_mpi_symbol(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SYMBOLS.iter().any(|start| name.starts_with(start))
}

/// `None` if the name does not tell, or it is none of ours.
fn abi_of(library: &str) -> Option<&'static str> {
    let (stem, version) = file_name(library).split_once(".so.")?;
    match version.split('.').next()? {
        _ if !stem.starts_with("libmpi") => None,
        _ if stem.contains("_abi") => Some("the standard ABI of MPI 5.0"),
        "40" => Some("Open MPI's ABI"),
        "12" | "0" => Some("MPICH's ABI, which is also Intel MPI's and MVAPICH's"),
        _ => None,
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
