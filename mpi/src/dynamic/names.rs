//! Published names: one private file each, in a folder that all of the user's nodes share.
//!
//! A file outlives a publisher that is killed, so it also names a *beacon*: a port that the
//! publisher keeps open. A name counts only while its beacon answers.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ferrule_base::settings::launch::NAME_DIR;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::port::{self, Port, PortName};
use crate::error::{Class, Error, Result};
use crate::info::Info;
use crate::runtime::at_finalize;
use crate::{bail, error};

/// The first line of a file. The beacon's name and the published text follow.
const FORMAT: &str = "ferrule published name 1";

struct Publisher {
    beacon: Port,
    entries: Vec<(PathBuf, Entry)>,
}

static PUBLISHER: Mutex<Option<Publisher>> = Mutex::new(None);

#[derive(Debug, PartialEq, Eq)]
struct Entry {
    beacon: PortName,
    port: String,
}

impl Entry {
    fn encode(&self) -> String {
        format!("{FORMAT}\n{}\n{}", self.beacon, self.port)
    }

    fn decode(text: &str) -> Option<Self> {
        let (beacon, port) = text.strip_prefix(FORMAT)?.strip_prefix('\n')?.split_once('\n')?;
        Some(Self { beacon: beacon.parse().ok()?, port: port.to_owned() })
    }

    fn read(path: &Path) -> io::Result<Option<Self>> {
        match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => Self::decode(&text?)
                .map(Some)
                .ok_or_else(|| io::Error::other("it is damaged, or from a later Ferrule")),
        }
    }

    fn is_alive(&self) -> bool {
        port::is_open(&self.beacon)
    }

    /// False if the name is taken.
    fn create(&self, path: &Path) -> io::Result<bool> {
        let folder = folder_of(path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(self.encode().as_bytes())?;
        match draft.persist_noclobber(path) {
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            persisted => Ok(persisted.map(|_| true)?),
        }
    }

    /// Removes the file unless somebody has replaced it meanwhile.
    fn remove(&self, path: &Path) -> io::Result<()> {
        let guard = File::create(folder_of(path).join("lock"))?;
        // Some cluster file systems have no locks, and the race is narrow.
        _ = guard.lock();
        if Self::read(path)?.as_ref() == Some(self) { fs::remove_file(path) } else { Ok(()) }
    }
}

/// Makes `port`, which may be any text, known as `service` while this process lives.
pub fn publish(service: &str, port: &str) -> Result<()> {
    let path = path_of(service, Class::Service)?;
    let failed = |cause| trouble(Class::Service, &path, cause);
    let mut publisher = PUBLISHER.lock();
    let publisher = match &mut *publisher {
        Some(publisher) => publisher,
        None => {
            at_finalize(withdraw_all);
            publisher
                .insert(Publisher { beacon: Port::open(&Info::default())?, entries: Vec::new() })
        }
    };
    let entry = Entry { beacon: publisher.beacon.name().clone(), port: port.to_owned() };
    while !entry.create(&path).map_err(failed)? {
        match Entry::read(&path).map_err(failed)? {
            Some(old) if old.is_alive() => {
                bail!(Service, "{service:?} is published already, by a process that still runs")
            }
            Some(old) => old.remove(&path).map_err(failed)?,
            None => {}
        }
    }
    publisher.entries.retain(|(other, _)| *other != path);
    publisher.entries.push((path, entry));
    Ok(())
}

/// What was published as `service`.
pub fn lookup(service: &str) -> Result<String> {
    let path = path_of(service, Class::Name)?;
    match Entry::read(&path).map_err(|cause| trouble(Class::Name, &path, cause))? {
        Some(entry) if entry.is_alive() => Ok(entry.port),
        Some(_) => bail!(Name, "the process that published {service:?} has ended"),
        None => bail!(
            Name,
            "{service:?} is not published in {}; if its publisher does not see that folder, set \
             FERRULE_NAME_DIR to one that both do",
            folder_of(&path).display()
        ),
    }
}

pub fn unpublish(service: &str, port: &str) -> Result<()> {
    let path = path_of(service, Class::Service)?;
    let failed = |cause| trouble(Class::Service, &path, cause);
    match Entry::read(&path).map_err(failed)? {
        Some(entry) if entry.port == port => entry.remove(&path).map_err(failed)?,
        Some(_) => bail!(Service, "{service:?} is published for another port"),
        None => bail!(Service, "{service:?} is not published"),
    }
    if let Some(publisher) = &mut *PUBLISHER.lock() {
        publisher.entries.retain(|(other, _)| *other != path);
    }
    Ok(())
}

fn withdraw_all() -> Result<()> {
    for (path, entry) in PUBLISHER.lock().take().into_iter().flat_map(|it| it.entries) {
        // What stays behind is dead, and the next publisher replaces it.
        _ = entry.remove(&path);
    }
    Ok(())
}

/// Hashed, so that a service's name may have any length and any characters.
fn path_of(service: &str, class: Class) -> Result<PathBuf> {
    if service.is_empty() {
        return Err(Error::new(class, "the service name is empty"));
    }
    let in_home = || Some(std::env::home_dir()?.join(".ferrule/names"));
    let folder = NAME_DIR.get().clone().or_else(in_home).ok_or_else(|| {
        error!(Other, "this user has no home folder for published names; set FERRULE_NAME_DIR")
    })?;
    Ok(folder.join(hex::encode(Sha256::digest(service))))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().expect("a name's file is in a folder")
}

fn trouble(class: Class, path: &Path, cause: io::Error) -> Error {
    let fix = "remove it, or set FERRULE_NAME_DIR to a folder that all nodes can write";
    Error::new(class, format_args!("cannot use {}: {cause}; {fix}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_reads_back() {
        let text = "ferrule published name 1\n\
                    ferrule_000102030405060708090a0b0c0d0e0f_4711_10.0.0.1\nany\ntext ";
        let entry = Entry::decode(text).unwrap();
        assert_eq!((&*entry.port, &*entry.encode()), ("any\ntext ", text));
        assert_eq!(Entry::decode(&text.replace("name 1", "name 12")), None);
    }
}
