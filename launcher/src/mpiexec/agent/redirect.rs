//! Making a program load Ferrule in place of the MPI that it was built with.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::process::Environment;

/// The `lib` of the tree that this program is installed in.
static LIBRARIES: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::current_exe().ok()?.parent()?.parent()?.join("lib");
    folder.is_dir().then_some(folder)
});

pub fn to_ferrule(_program: &Path, env: &mut Environment) {
    if let Some(folder) = &*LIBRARIES {
        put_first(env, "LD_LIBRARY_PATH", folder);
    }
}

fn put_first(env: &mut Environment, name: &str, item: &Path) {
    let list = env.entry(name.into()).or_default();
    let others = std::env::split_paths(list).filter(|other| other != item && !list.is_empty());
    if let Ok(joined) = std::env::join_paths([item.to_owned()].into_iter().chain(others)) {
        *list = joined;
    }
}
