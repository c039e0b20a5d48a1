//! Sums that one thread adds to with plain stores, and that any thread may read.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Number(AtomicU64);

impl Number {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, value: u64) {
        self.set(self.get().wrapping_add(value));
    }
}

/// Of one function. Times are in ticks.
#[derive(Default)]
pub struct CallTally {
    /// The timed calls since the last one that took long without waiting.
    pub quick_calls: Number,
    /// A moving mean of the time of quick calls on short messages.
    pub typical: Number,
    pub count: Number,
    pub time: Number,
    pub waiting: Number,
    pub bytes: Number,
    pub largest: Number,
    /// When `time` reaches this, the caller is looked up.
    pub next_sample: Number,
}

#[derive(Default)]
pub struct PeerTally {
    /// One more than its rank, or zero if the entry is free.
    key: Number,
    pub messages: Number,
    pub sent: Number,
    pub fetched: Number,
    pub waited: Number,
    pub transferring: Number,
}

/// A hash table whose entries never move. A peer that finds no room goes to the next, larger table.
pub struct PeerTable {
    entries: Box<[PeerTally]>,
    next: OnceLock<Box<PeerTable>>,
}

impl PeerTable {
    const FIRST_LEN: usize = 32;
    const GROWTH: usize = 4;
    /// A peer may be in so many entries of each table.
    const PROBES: usize = 4;

    fn with_len(len: usize) -> Self {
        Self { entries: (0..len).map(|_| PeerTally::default()).collect(), next: OnceLock::new() }
    }

    /// Only the thread that owns the table calls it.
    #[inline]
    pub fn entry(&self, rank: u32) -> &PeerTally {
        let key = u64::from(rank) + 1;
        let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        let mut table = self;
        loop {
            let len = table.entries.len();
            for step in 0..Self::PROBES {
                let entry = &table.entries[(hash + step) & (len - 1)];
                if entry.key.get() == 0 {
                    entry.key.set(key);
                }
                if entry.key.get() == key {
                    return entry;
                }
            }
            table = table.next.get_or_init(|| Box::new(Self::with_len(Self::GROWTH * len)));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &PeerTally)> {
        let tables = std::iter::successors(Some(self), |table| table.next.get().map(Box::as_ref));
        let entries = tables.flat_map(|table| &table.entries);
        entries.filter_map(|entry| Some((entry.key.get().checked_sub(1)? as u32, entry)))
    }
}

impl Default for PeerTable {
    fn default() -> Self {
        Self::with_len(Self::FIRST_LEN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_peer_keeps_its_entry_as_the_table_grows() {
        let (table, ranks) = (PeerTable::default(), (0..3000).map(|step| step * 64));
        for rank in ranks.clone().chain(ranks.clone()) {
            table.entry(rank).sent.add(rank.into());
        }
        let mut found = Vec::from_iter(table.iter().map(|(rank, it)| (rank, it.sent.get())));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(ranks.map(|rank| (rank, 2 * u64::from(rank)))));
    }
}
