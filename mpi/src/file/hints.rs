//! The hints that files understand. A value that makes no sense is ignored, as the standard allows.

use serde::{Deserialize, Serialize};

use super::Direction;
use super::striping::Striping;
use crate::info::{Info, memory_kinds};

/// A chunk stays in the aggregator's cache between arriving and being written.
const DEFAULT_BUFFER_BYTES: usize = 512 << 10;
const BUFFER_BYTES: std::ops::RangeInclusive<usize> = 512..=1 << 30;

/// Whether to use an optimisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Choice {
    Enable,
    Disable,
    Automatic,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hints {
    /// The bytes that an aggregator handles in one round.
    pub chunk_bytes: usize,
    pub aggregators: usize,
    /// What the file system says, or else the hint `striping_unit`.
    striping: Option<Striping>,
    knows_striping: bool,
    spans_hosts: bool,
    /// The program has asked for sieving writes, so another open of the file may be doing them.
    pub locks_writes: bool,
    /// By [`Direction`], like the next two.
    aggregate: [Choice; 2],
    sieve: [Choice; 2],
    sieve_bytes: [usize; 2],
}

const AGGREGATE_KEYS: [&str; 2] = ["romio_cb_read", "romio_cb_write"];
const SIEVE_KEYS: [&str; 2] = ["romio_ds_read", "romio_ds_write"];
const SIEVE_BYTES_KEYS: [&str; 2] = ["ind_rd_buffer_size", "ind_wr_buffer_size"];

impl Hints {
    pub fn new(hosts: usize, striping: Option<Striping>) -> Self {
        // Chunks of one stripe then go round the aggregators as they go round the servers, so that
        // each aggregator talks to one server.
        let servers = striping.and_then(|it| it.count).filter(|&count| count <= hosts).unwrap_or(1);
        Self {
            chunk_bytes: DEFAULT_BUFFER_BYTES,
            aggregators: hosts - hosts % servers,
            striping,
            knows_striping: striping.is_some(),
            spans_hosts: hosts > 1,
            locks_writes: false,
            aggregate: [Choice::Automatic; 2],
            sieve: [Choice::Automatic; 2],
            sieve_bytes: [DEFAULT_BUFFER_BYTES; 2],
        }
    }

    /// The length of a stripe, if hosts that write to the same one would fight over its lock.
    pub fn contended_stripe(&self, direction: Direction) -> Option<usize> {
        let is_contended = self.spans_hosts && direction == Direction::Write;
        self.striping.filter(|_| is_contended).map(|striping| striping.unit)
    }

    pub fn aggregate(&self, direction: Direction) -> Choice {
        self.aggregate[direction as usize]
    }

    pub fn sieve(&self, direction: Direction) -> Choice {
        self.sieve[direction as usize]
    }

    pub fn sieve_bytes(&self, direction: Direction) -> usize {
        self.sieve_bytes[direction as usize]
    }

    pub fn forgo_sieving_writes(&mut self) {
        self.sieve[Direction::Write as usize] = Choice::Disable;
    }

    /// These hints, overridden by those in `info`, for a file that `ranks` processes share.
    pub fn with(mut self, info: &Info, ranks: usize) -> Self {
        let number = |key| info.parse::<usize>(key).ok().flatten().filter(|&number| number > 0);
        let bytes = |key| Some(number(key)?.clamp(*BUFFER_BYTES.start(), *BUFFER_BYTES.end()));
        let choice = |key| Choice::parse(&info.get(key)?);

        self.chunk_bytes = bytes("cb_buffer_size").unwrap_or(self.chunk_bytes);
        if let Some(unit) = bytes("striping_unit").filter(|_| !self.knows_striping) {
            self.striping = Some(Striping { unit, count: None });
        }
        // No two aggregators write to one stripe.
        self.chunk_bytes = self.chunk_bytes.next_multiple_of(self.striping.map_or(1, |it| it.unit));
        self.aggregators = number("cb_nodes").unwrap_or(self.aggregators).min(ranks);
        if let Some(on) = info.flag("collective_buffering") {
            self.aggregate = [if on { Choice::Automatic } else { Choice::Disable }; 2];
        }
        for way in 0..2 {
            self.aggregate[way] = choice(AGGREGATE_KEYS[way]).unwrap_or(self.aggregate[way]);
            self.sieve[way] = choice(SIEVE_KEYS[way]).unwrap_or(self.sieve[way]);
            self.sieve_bytes[way] = bytes(SIEVE_BYTES_KEYS[way]).unwrap_or(self.sieve_bytes[way]);
        }
        if let Some(sieve) = choice(SIEVE_KEYS[Direction::Write as usize]) {
            self.locks_writes = sieve == Choice::Enable;
        }
        self
    }

    pub fn to_info(self) -> Info {
        let info = Info::from_iter([memory_kinds()]);
        info.set("collective_buffering", self.aggregate != [Choice::Disable; 2]);
        info.set("cb_buffer_size", self.chunk_bytes);
        info.set("cb_nodes", self.aggregators);
        if let Some(Striping { unit, count }) = self.striping {
            info.set("striping_unit", unit);
            count.inspect(|count| info.set("striping_factor", count));
        }
        for way in 0..2 {
            info.set(AGGREGATE_KEYS[way], self.aggregate[way].name());
            info.set(SIEVE_KEYS[way], self.sieve[way].name());
            info.set(SIEVE_BYTES_KEYS[way], self.sieve_bytes[way]);
        }
        info
    }
}

/// The permissions of a new file before the umask: the hint `file_perm`, in octal.
pub(super) fn permissions(info: &Info) -> u32 {
    let hinted = info.get("file_perm").and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
    hinted.filter(|&bits| bits <= 0o777).unwrap_or(0o666)
}

impl Choice {
    fn name(self) -> &'static str {
        match self {
            Self::Enable => "enable",
            Self::Disable => "disable",
            Self::Automatic => "automatic",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut all = [Self::Enable, Self::Disable, Self::Automatic].into_iter();
        all.find(|choice| choice.name().eq_ignore_ascii_case(text.trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_are_read_leniently_and_reported_as_used() {
        let given = Info::from_iter([
            ("romio_cb_write", " Enable\r"),
            ("cb_nodes", "99"),
            ("cb_buffer_size", "5000"),
            ("striping_unit", "4096"),
            ("ind_rd_buffer_size", "-1"),
        ]);
        let used = Hints::new(1, None).with(&given, 4).to_info();
        let value = |key| used.get(key).unwrap();
        assert_eq!(value("romio_cb_write"), "enable");
        assert_eq!(value("cb_nodes"), "4");
        assert_eq!(value("cb_buffer_size"), "8192");
        assert_eq!(value("ind_rd_buffer_size"), DEFAULT_BUFFER_BYTES.to_string());
    }
}
