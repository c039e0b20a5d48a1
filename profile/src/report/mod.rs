//! Judges a job by its records, and says the result as text, JSON and HTML.

mod charts;
mod finding;
mod late;
mod links;
mod page;
mod ranks;
mod setup;
mod summary;
#[cfg(test)]
mod tests;
mod text;
pub mod words;

use self::ranks::Records;
use self::summary::Summary;
use self::words::plain;
use crate::record::Record;

pub struct Report(Summary);

impl Report {
    /// `None` without a record. It reads the programs' files, for the names of their functions.
    pub fn new(records: Vec<Record>) -> Option<Self> {
        let records = Records::from_iter(records.into_iter().map(|record| {
            let (host, program) = (plain(&record.host), plain(&record.program));
            (record.rank, Record { host, program, ..record })
        }));
        (!records.is_empty()).then(|| {
            let culprits = late::find(&records).into_iter().chain(links::find(&records));
            Self(Summary::new(&records, culprits.chain(setup::find(&records)).collect()))
        })
    }

    pub fn text(&self) -> String {
        text::write(&self.0)
    }

    pub fn json(&self) -> String {
        serde_json::to_string(&self.0).expect("all keys are strings") + "\n"
    }

    pub fn page(&self) -> String {
        page::write(&self.0)
    }
}
