//! Finding a job's programs. A file server may take any time over that, so it has its own thread.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ferrule_base::host_name;
use ferrule_pmi::environment;
use nix::unistd::{AccessFlags, access};

use super::process::Environment;
use crate::mpiexec::protocol::{Launch, Program, RankExit};
use crate::redirect;

/// A program as this node runs it.
pub struct Executable {
    pub path: PathBuf,
    pub wdir: PathBuf,
    pub env: Environment,
}

/// By the program's index.
pub type Executables = BTreeMap<u32, Executable>;

/// Finds the programs of this node's ranks.
pub fn find_all(launch: &Launch) -> Result<Executables, RankExit> {
    let apps = BTreeSet::from_iter(launch.ranks.iter().map(|&(_, app)| app));
    apps.into_iter().map(|app| Ok((app, resolve(&launch.programs[app as usize])?))).collect()
}

pub fn cannot_run(name: &OsStr, status: u8, why: impl Display) -> RankExit {
    RankExit::NotStarted { cause: format!("cannot run {name:?} on {}: {why}", host_name()), status }
}

fn resolve(program: &Program) -> Result<Executable, RankExit> {
    let wdir = program.origin.join(program.wdir.as_deref().unwrap_or(Path::new("")));
    let wdir = PathBuf::from_iter(wdir.components());
    if !wdir.is_dir() {
        let why = format!("there is no working folder {wdir:?}");
        return Err(cannot_run(&program.name, 1, why));
    }
    let inherited = environment::inheritable().filter(|(name, _)| !program.excluded.matches(name));
    let mut env: Environment = inherited.chain(program.env.iter().cloned()).collect();
    env.insert("PWD".into(), wdir.clone().into());
    let path = find(program, &wdir, &env)
        .ok_or_else(|| cannot_run(&program.name, 127, "no such program"))?;
    redirect::to_ferrule(&mut env);
    Ok(Executable { path, wdir, env })
}

/// Looks where a shell would, and then in the working folder and in that of `mpiexec`.
fn find(program: &Program, wdir: &Path, env: &Environment) -> Option<PathBuf> {
    let is_bare = !program.name.as_encoded_bytes().contains(&b'/');
    let lists = [program.path.as_ref(), env.get(OsStr::new("PATH")).filter(|_| is_bare)];
    let listed = lists.into_iter().flatten().flat_map(std::env::split_paths);
    let folders =
        listed.map(|folder| wdir.join(folder)).chain([wdir.into(), program.origin.clone()]);
    let mut files = folders.map(|folder| folder.join(&program.name)).filter(|path| path.is_file());
    let first = files.next()?;
    let can_run = |path: &PathBuf| access(path, AccessFlags::X_OK).is_ok();
    // If none can be run, trying the first says why.
    [first.clone()].into_iter().chain(files).find(can_run).or(Some(first))
}
