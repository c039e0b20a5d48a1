//! The records of a job, by rank.

use std::collections::BTreeMap;

use crate::record::Record;

/// It is not empty. Ranks that have left no record are missing.
pub type Records = BTreeMap<u32, Record>;

/// "rank 2 on node1"
pub fn name(record: &Record) -> String {
    format!("rank {} on {}", record.rank, record.host)
}

pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let len = values.len().max(1);
    values.fold(0.0, |sum, value| sum + value) / len as f64
}

pub fn by_host(records: &Records) -> BTreeMap<&str, Vec<&Record>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    records.values().for_each(|record| hosts.entry(record.host.as_str()).or_default().push(record));
    hosts
}
