//! The files that take the ranks' output. The printer's thread writes them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lines::Lines;
use crate::mpiexec::pattern::{OutputFormat, Source};
use crate::mpiexec::protocol::{RankId, Stream};
use crate::mpiexec::stdio;

#[derive(Default)]
pub struct Files {
    paths: HashMap<(RankId, Stream), PathBuf>,
    /// Every file that this run has made. Ranks and streams may share one.
    files: HashMap<PathBuf, Shared>,
}

struct Shared {
    /// It is open only from its first output until its last writer ends, to spare descriptors.
    file: Option<File>,
    writers: u32,
    lines: Lines,
}

impl Files {
    /// Makes the rank's files, so that a bad name shows before the job has run for long.
    pub fn create(&mut self, format: &OutputFormat, source: &Source) -> io::Result<()> {
        for stream in [Stream::Out, Stream::Err] {
            let Some(pattern) = &format.files[stream as usize] else { continue };
            let path = PathBuf::from(OsString::from_vec(pattern.expand(source, stream)));
            let shared = match self.files.entry(path.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let folder = path.parent().filter(|_| format.makes_folders);
                    let created = folder
                        .map_or(Ok(()), fs::create_dir_all)
                        .and_then(|()| File::create(&path));
                    let created = created.map_err(|error| named(&path, error))?;
                    // The reader of a pipe would take a close for the end.
                    let file =
                        Some(created).filter(|file| !file.metadata().is_ok_and(|it| it.is_file()));
                    let is_direct = format.is_raw || pattern.has_rank() || source.job_size == 1;
                    let hold = if is_direct { Duration::ZERO } else { Duration::MAX };
                    entry.insert(Shared { file, writers: 0, lines: Lines::new(hold) })
                }
            };
            shared.writers += 1;
            self.paths.insert((source.id, stream), path);
        }
        Ok(())
    }

    /// Empty `bytes` end the rank's stream.
    pub fn write(
        &mut self,
        rank: RankId,
        stream: Stream,
        label: &[u8],
        bytes: &[u8],
    ) -> io::Result<()> {
        let Some(path) = self.paths.get(&(rank, stream)) else { return Ok(()) };
        let shared = self.files.get_mut(path).expect("it was created");
        shared.lines.add((rank, stream), label, bytes);
        shared.writers -= u32::from(bytes.is_empty());
        shared.write(path, shared.writers == 0)
    }

    /// Writes what ranks on a lost node have left unfinished.
    pub fn flush(&mut self) -> io::Result<()> {
        self.files.iter_mut().try_for_each(|(path, shared)| shared.write(path, true))
    }
}

impl Shared {
    fn write(&mut self, path: &Path, is_last: bool) -> io::Result<()> {
        let bytes = self.lines.take(is_last);
        let mut write = || {
            if !bytes.is_empty() {
                let file =
                    self.file.take().map_or_else(|| File::options().append(true).open(path), Ok)?;
                self.file.insert(file).write_all(&bytes)?;
            }
            self.file
                .take_if(|_| is_last)
                .map_or(Ok(()), |file| stdio::confirm_writes(file.as_fd()))
        };
        write().map_err(|error| named(path, error))
    }
}

fn named(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("{path:?}: {error}"))
}
