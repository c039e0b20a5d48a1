//! The variables that make a program load Ferrule in place of the MPI that it was built with.
//!
//! They do not depend on the command. Any process may come to open a library with an RPATH, or to
//! execute a program that does.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ferrule_base::settings::launch::REDIRECT;
use ferrule_base::settings::{Described, Value};

/// Built from `launcher/redirect`.
const AUDITOR: &str = "libferrule-redirect.so";

/// The `lib` of the tree that this program is installed in.
static LIBRARIES: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::current_exe().ok()?.parent()?.parent()?.join("lib");
    folder.is_dir().then_some(folder)
});

pub fn to_ferrule(env: &mut BTreeMap<OsString, OsString>) {
    // The job's setting counts, which `-genv` may have given, not the agent's own.
    let setting = env.get(OsStr::new(REDIRECT.name())).and_then(|text| text.to_str());
    let is_wanted = setting.map(bool::parse) != Some(Ok(false));
    let Some(folder) = LIBRARIES.as_ref().filter(|_| is_wanted) else { return };
    put_first(env, "LD_LIBRARY_PATH", folder);
    if folder.join(AUDITOR).exists() {
        put_first(env, "LD_AUDIT", &folder.join(AUDITOR));
    }
    suppress_false_races(env, &folder.join("ferrule/tsan.supp"));
}

/// ThreadSanitizer takes only one file of suppressions, so the user's own is left in place.
fn suppress_false_races(env: &mut BTreeMap<OsString, OsString>, file: &Path) {
    let Some(path) = file.to_str().filter(|path| !path.contains('"') && file.exists()) else {
        return;
    };
    let options = env.entry("TSAN_OPTIONS".into()).or_default();
    if !options.to_string_lossy().contains("suppressions=") {
        options.push(format!(" suppressions=\"{path}\""));
    }
}

fn put_first(env: &mut BTreeMap<OsString, OsString>, name: &str, item: &Path) {
    let list = env.entry(name.into()).or_default();
    // The auditor of another install would have the last word.
    let is_replaced = |other: &Path| other == item || other.ends_with(AUDITOR);
    let others = std::env::split_paths(list).filter(|it| !is_replaced(it) && !list.is_empty());
    if let Ok(joined) = std::env::join_paths([item.to_owned()].into_iter().chain(others)) {
        *list = joined;
    }
}
