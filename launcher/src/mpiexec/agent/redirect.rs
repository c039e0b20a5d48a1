//! Making a program load Ferrule in place of the MPI that it was built with.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH};
use elf::endian::AnyEndian;
use ferrule_base::settings::launch::REDIRECT;
use ferrule_base::settings::{Described, Value};

use super::process::Environment;

/// Built from `redirect.c`.
const AUDITOR: &str = "libferrule-redirect.so";

/// With an auditor, glibc fixes the size of static thread-local storage before it has seen the
/// program's libraries. This leaves room for the likes of jemalloc.
const SPARE_THREAD_STORAGE: &str = "glibc.rtld.optional_static_tls=8192";
/// How far into a command the program is looked for, behind a wrapper such as `numactl`.
const WORDS_SEARCHED: usize = 16;

/// The `lib` of the tree that this program is installed in.
static LIBRARIES: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::current_exe().ok()?.parent()?.parent()?.join("lib");
    folder.is_dir().then_some(folder)
});

/// `command` is the program and its arguments, as paths.
pub fn to_ferrule(command: impl Iterator<Item = PathBuf>, env: &mut Environment) {
    // The job's setting counts, which `-genv` may have given, not the agent's own.
    let setting = env.get(OsStr::new(REDIRECT.name())).and_then(|text| text.to_str());
    let is_wanted = setting.map(bool::parse) != Some(Ok(false));
    let Some(folder) = LIBRARIES.as_ref().filter(|_| is_wanted) else { return };
    put_first(env, "LD_LIBRARY_PATH", folder);
    // Valgrind and ThreadSanitizer do not get on with an auditor, so it is left out where the
    // program is seen not to need one. A script or an interpreter may come to load anything.
    let has_rpath = command.take(WORDS_SEARCHED).find_map(|path| mpi_program_has_rpath(&path));
    if has_rpath != Some(false) && folder.join(AUDITOR).exists() {
        put_first(env, "LD_AUDIT", &folder.join(AUDITOR));
        put_first(env, "GLIBC_TUNABLES", Path::new(SPARE_THREAD_STORAGE));
    }
}

/// `None` unless `path` is a binary that itself needs an MPI.
fn mpi_program_has_rpath(path: &Path) -> Option<bool> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut file = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let entries = Vec::from_iter(file.dynamic().ok()??.iter());
    let (_, names) = file.dynamic_symbol_table().ok()??;
    let needed = entries.iter().filter(|entry| entry.d_tag == DT_NEEDED);
    let mut needed = needed.filter_map(|entry| names.get(entry.d_val() as usize).ok());
    let has_rpath = entries.iter().any(|entry| entry.d_tag == DT_RPATH);
    needed.any(|name| name.starts_with("libmpi")).then_some(has_rpath)
}

fn put_first(env: &mut Environment, name: &str, item: &Path) {
    let list = env.entry(name.into()).or_default();
    let others = std::env::split_paths(list).filter(|other| other != item && !list.is_empty());
    if let Ok(joined) = std::env::join_paths([item.to_owned()].into_iter().chain(others)) {
        *list = joined;
    }
}
