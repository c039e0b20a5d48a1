//! Making a program load Ferrule in place of the MPI that it was built with.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH};
use elf::endian::AnyEndian;
use ferrule_base::settings::Value;

use super::process::Environment;

/// Built from `redirect.c`.
const AUDITOR: &str = "libferrule-redirect.so";

/// The `lib` of the tree that this program is installed in.
static LIBRARIES: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::current_exe().ok()?.parent()?.parent()?.join("lib");
    folder.is_dir().then_some(folder)
});

pub fn to_ferrule(program: &Path, env: &mut Environment) {
    // The job's setting counts, which `-genv` may have given, not the agent's own.
    let setting = env.get(std::ffi::OsStr::new("FERRULE_REDIRECT")).and_then(|text| text.to_str());
    let Some(folder) = LIBRARIES.as_ref().filter(|_| setting.map(bool::parse) != Some(Ok(false)))
    else {
        return;
    };
    put_first(env, "LD_LIBRARY_PATH", folder);
    // An auditor slows the start, and leaves libraries less room for thread-local data.
    if obeys_library_path(program) != Some(true) && folder.join(AUDITOR).exists() {
        put_first(env, "LD_AUDIT", &folder.join(AUDITOR));
    }
}

/// Whether `program` itself needs an MPI, and has no RPATH. A script or an interpreter may come to
/// load one by any RPATH.
fn obeys_library_path(program: &Path) -> Option<bool> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let entries = Vec::from_iter(file.dynamic().ok()??.iter());
    let (_, names) = file.dynamic_symbol_table().ok()??;
    let needed = entries.iter().filter(|entry| entry.d_tag == DT_NEEDED);
    let mut needed = needed.filter_map(|entry| names.get(entry.d_val() as usize).ok());
    Some(
        needed.any(|name| name.starts_with("libmpi"))
            && entries.iter().all(|entry| entry.d_tag != DT_RPATH),
    )
}

fn put_first(env: &mut Environment, name: &str, item: &Path) {
    let list = env.entry(name.into()).or_default();
    let others = std::env::split_paths(list).filter(|other| other != item && !list.is_empty());
    if let Ok(joined) = std::env::join_paths([item.to_owned()].into_iter().chain(others)) {
        *list = joined;
    }
}
