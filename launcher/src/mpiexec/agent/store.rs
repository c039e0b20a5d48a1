//! One job's PMI keys and values, as far as this node has them.

use std::collections::HashMap;

use crate::mpiexec::protocol::Entries;

#[derive(Default)]
pub struct Store {
    known: HashMap<String, String>,
    /// What was put here since the last fence.
    fresh: Entries,
    /// Below a relay, the keys that have come from there since the last fence.
    fetched: Option<Vec<String>>,
    /// The ranks that wait for each key that has been asked for.
    awaited: HashMap<String, Vec<u32>>,
}

pub enum Get<'a> {
    Known(Option<&'a str>),
    /// The relay has to be asked, if nobody has done so.
    Awaited {
        is_first: bool,
    },
}

impl Store {
    /// With an entry that every node has.
    pub fn with(key: &str, value: &str) -> Self {
        Self { known: [(key.to_owned(), value.to_owned())].into(), ..Self::default() }
    }

    pub fn put(&mut self, entry: (String, String)) {
        self.fresh.push(entry.clone());
        self.known.insert(entry.0, entry.1);
    }

    pub fn take_fresh(&mut self) -> Entries {
        std::mem::take(&mut self.fresh)
    }

    /// `None` says that the relay has kept the entries.
    pub fn complete_fence(&mut self, blocks: Option<Vec<Entries>>) {
        self.fetched.take().into_iter().flatten().for_each(|key| _ = self.known.remove(&key));
        self.fetched = blocks.is_none().then(Vec::new);
        self.known.extend(blocks.into_iter().flatten().flatten());
    }

    pub fn get(&mut self, rank: u32, key: &str) -> Get<'_> {
        if self.fetched.is_none() || self.known.contains_key(key) {
            return Get::Known(self.known.get(key).map(String::as_str));
        }
        let ranks = self.awaited.entry(key.to_owned()).or_default();
        ranks.push(rank);
        Get::Awaited { is_first: ranks.len() == 1 }
    }

    /// Returns the ranks that have waited for `key`, and its value.
    pub fn add_fetched(&mut self, key: &str, entries: Entries) -> (Vec<u32>, Option<&str>) {
        self.fetched
            .iter_mut()
            .for_each(|it| it.extend(entries.iter().map(|(key, _)| key.clone())));
        self.known.extend(entries);
        (self.awaited.remove(key).unwrap_or_default(), self.known.get(key).map(String::as_str))
    }
}
