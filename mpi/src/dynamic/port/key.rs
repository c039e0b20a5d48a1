//! The secret by which one user's jobs know each other from node to node.
//!
//! A port's name often shows in `ps`, so its token does not tell who calls. The key is a private
//! file in the home folder, which whoever needs it first creates.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ferrule_base::settings::launch::NAME_DIR;
use ferrule_base::{Secret, host_name};
use nix::unistd::geteuid;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// No more of a file is read.
const LONGEST: u64 = 4096;

/// Where the key may be, in order of preference.
pub struct KeyFile(Vec<PathBuf>);

impl KeyFile {
    /// It reads the environment, so it is for the program's own threads.
    pub fn locate() -> Self {
        let in_home = std::env::home_dir().map(|home| home.join(".ferrule/key"));
        // Some sites mount homes read-only on their nodes, and run jobs in a shared scratch folder.
        let elsewhere = match NAME_DIR.get() {
            Some(folder) => Some(folder.join(format!("key-{}", geteuid()))),
            None => std::path::absolute(format!(".ferrule-key-{}", geteuid())).ok(),
        };
        Self(in_home.into_iter().chain(elsewhere).collect())
    }

    /// The key and its file, or why there is none.
    pub fn load(&self) -> Result<(Secret, &Path), String> {
        let mut causes = Vec::new();
        for path in &self.0 {
            match read_or_create(path) {
                Ok(key) => return Ok((key, path)),
                Err(cause) => causes.push(format!("{}: {cause}", path.display())),
            }
            // Other nodes may be using this one, so it must be mended.
            if path.exists() {
                break;
            }
        }
        let causes = if causes.is_empty() { "no home folder".into() } else { causes.join("; ") };
        Err(format!("cannot use this user's key on {} ({causes})", host_name()))
    }
}

fn read_or_create(path: &Path) -> io::Result<Secret> {
    match read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(path).and_then(|()| read(path)),
        key => key,
    }
}

fn read(path: &Path) -> io::Result<Secret> {
    let (file, mut text) = (File::open(path)?, Vec::new());
    let status = file.metadata()?;
    if status.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it; run `chmod 600` on it"));
    }
    // In a folder that others can write, a link could lead to a file of ours that they know.
    let entry = path.symlink_metadata()?;
    if entry.is_symlink() && entry.uid() != status.uid() {
        return Err(io::Error::other("it is a link that another user made"));
    }
    // Only root can open another user's private file. For others, NFS may show a wrong owner.
    if geteuid().is_root() && status.uid() != 0 {
        return Err(io::Error::other("it belongs to another user"));
    }
    file.take(LONGEST).read_to_end(&mut text)?;
    if text.trim_ascii().len() < size_of::<Secret>() {
        return Err(io::Error::other("it is too short; remove it, and a new one is made"));
    }
    let digest = Sha256::digest(text.trim_ascii());
    Ok(Secret(std::array::from_fn(|index| digest[index])))
}

/// The file gets its name only when it is complete, and only if it has none yet. On NFS the server
/// decides that, and its answer also ends this node's cached belief that there is no such file.
fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().expect("the key is in a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(format!("{}\n", hex::encode(Secret::random().0)).as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn all_who_race_to_create_the_key_get_the_same() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(".ferrule/key");
        let keys = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(|| read_or_create(&path))).map(|it| it.join().unwrap())
        });
        assert_eq!(keys.map(Result::unwrap), [read(&path).unwrap(); 8]);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_copy_may_have_other_line_ends_but_must_be_whole_and_private() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("key");
        let key = read_or_create(&path).unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap().replace('\n', "\r\n\r\n")).unwrap();
        assert_eq!(read(&path).unwrap(), key);
        fs::write(&path, "\n").unwrap();
        assert!(read(&path).unwrap_err().to_string().contains("too short"));
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        assert!(read(&path).unwrap_err().to_string().contains("chmod 600"));
    }
}
