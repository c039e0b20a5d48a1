//! The files of one job's profile.
//!
//! While the job runs, each rank keeps its latest record in the folder `NAME.ranks`. The report
//! goes to `NAME.json` and `NAME.html`, and then the folder is removed.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::report::words::plain;
use crate::{Record, Report};

/// A saved record starts with this, and only the release that wrote it reads it.
const HEADER: &str = concat!("ferrule profile ", env!("CARGO_PKG_VERSION"), "\n");

const RECORDS: &str = "ranks";

pub struct Files {
    /// The path of each, less its extension.
    stem: PathBuf,
}

impl Files {
    pub fn of_job(folder: &Path, job: impl Display) -> Self {
        Self { stem: folder.join(format!("ferrule-profile-{job}")) }
    }

    /// For the folder that [`Self::records`] names.
    pub fn of_records(folder: &Path) -> io::Result<Self> {
        let folder = fs::canonicalize(folder)?;
        match folder.extension().is_some_and(|extension| extension == RECORDS) {
            true => Ok(Self { stem: folder.with_extension("") }),
            false => {
                Err(io::Error::other("expected a folder such as ferrule-profile-1a2b3c4d.ranks"))
            }
        }
    }

    pub fn records(&self) -> PathBuf {
        self.stem.with_added_extension(RECORDS)
    }

    /// Replaces the rank's record in one step, so that a rank which is killed leaves a whole one.
    pub fn save(&self, record: &Record) -> io::Result<()> {
        let path = self.record(record.rank);
        let bytes = postcard::to_extend(record, Vec::from(HEADER)).map_err(io::Error::other)?;
        fs::create_dir_all(self.records())?;
        fs::write(path.with_extension("new"), bytes)?;
        fs::rename(path.with_extension("new"), path)
    }

    /// The last rank to call it removes the folder too. A file that stays does no harm.
    pub fn remove(&self, rank: u32) {
        let _ = fs::remove_file(self.record(rank));
        let _ = fs::remove_file(self.record(rank).with_extension("new"));
        let _ = fs::remove_dir(self.records());
    }

    /// The records that ranks have saved. Other files in their folder are left alone.
    pub fn load(&self) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(self.records())? {
            let name = entry?.file_name();
            let Some(rank) = name.to_str().and_then(|name| name.parse().ok()) else { continue };
            let bytes = fs::read(self.record(rank))?;
            // A node that went down may have lost the end of a file. Its rank counts as missing.
            let record = bytes.strip_prefix(HEADER.as_bytes()).map(postcard::from_bytes::<Record>);
            records
                .extend(record.and_then(Result::ok).filter(|it| it.rank == rank && rank < it.size));
        }
        Ok(records)
    }

    /// Writes the report's files. Returns the text for the user, and whether they were written.
    pub fn publish(&self, report: &Report) -> (String, bool) {
        let written = self.write(report);
        let last_line = match &written {
            Ok(page) => format!("More is in {}, and in the .json beside it.", page.display()),
            Err(error) => format!(
                "Cannot write {}.html: {error}. Set FERRULE_PROFILE_DIR to a folder that you may write to.",
                self.stem.display()
            ),
        };
        (format!("{}\n{}", report.text(), plain(&last_line)), written.is_ok())
    }

    /// Publishes a report of the saved records, which it then removes. `None` if there are none.
    pub fn publish_saved(&self) -> io::Result<Option<String>> {
        let records = self.load()?;
        let ranks = Vec::from_iter(records.iter().map(|record| record.rank));
        Ok(Report::new(records).map(|report| {
            let (text, is_written) = self.publish(&report);
            ranks.into_iter().filter(|_| is_written).for_each(|rank| self.remove(rank));
            text
        }))
    }

    fn record(&self, rank: u32) -> PathBuf {
        self.records().join(rank.to_string())
    }

    /// Returns the page's path. A job script that runs several programs gets a report for each.
    fn write(&self, report: &Report) -> io::Result<PathBuf> {
        fs::create_dir_all(self.stem.parent().unwrap_or(&self.stem))?;
        let (mut stem, mut number) = (self.stem.clone(), 1);
        let mut json = loop {
            match File::create_new(stem.with_added_extension("json")) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                created => break created?,
            }
            stem = self.stem.with_added_extension(number.to_string());
        };
        json.write_all(report.json().as_bytes())?;
        let page = stem.with_added_extension("html");
        fs::write(&page, report.page()).map(|()| page)
    }
}
