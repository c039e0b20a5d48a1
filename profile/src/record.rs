//! What one rank has measured. Times are in seconds, and ranks are those of `MPI_COMM_WORLD`.

use std::collections::BTreeMap;

use ferrule_stack::Site;
use serde::{Deserialize, Serialize};

/// The ranks of a job are cut into at most so many blocks, for the maps.
const MOST_BLOCKS: u32 = 128;

/// A record names so many peers by their bytes, and as many by the time spent on them.
const MOST_PEERS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub rank: u32,
    pub size: u32,
    pub host: String,
    pub program: String,
    /// Those that the thread which started MPI may run on.
    pub processors: Vec<u32>,
    /// For how long that thread was ready to run and had no processor.
    pub run_delay: f64,
    /// The rank has ended its use of MPI.
    pub is_complete: bool,
    pub activity: Activity,
    pub library: Library,
    pub probes: Vec<Probe>,
}

/// What the recorder has seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub seconds: f64,
    pub calls: Vec<Calls>,
    /// The most important ones.
    pub peers: BTreeMap<u32, Traffic>,
    /// All peers, summed by [`block_len`].
    pub blocks: BTreeMap<u32, Traffic>,
    /// Waiting for a rank that the call does not name, as with a wildcard.
    pub waited_for_any: f64,
}

/// The calls of one function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calls {
    pub name: String,
    pub count: u64,
    pub seconds: f64,
    /// The part of `seconds` in which nothing arrived or left.
    pub waiting: f64,
    pub bytes: u64,
    pub largest: u64,
    /// The callers that cost most, each with its sampled time.
    pub sites: Vec<(Site, f64)>,
}

/// Between this rank and a peer, or a block of peers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub messages: u64,
    pub sent: u64,
    /// Bytes read from the peer's windows.
    pub fetched: u64,
    pub waited: f64,
    /// Time in which this rank had nothing to do while their data was under way.
    pub transferring: f64,
}

/// What the library knows of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Library {
    /// Those that `FERRULE_TRANSPORTS` allows.
    pub transports: Vec<String>,
    pub has_rdma_device: bool,
    /// For each transport, some of the peers that it reaches: those nearest in rank.
    pub links: BTreeMap<String, Vec<u32>>,
    pub registrations: u64,
    pub registration_hits: u64,
    /// At least so many unexpected messages were held at once.
    pub unexpected_peak: u64,
}

/// A link, as timed at the end of the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub peer: u32,
    pub transport: String,
    /// A message of a few bytes, there and back.
    pub round_trip: Timing,
    /// The time for each byte of a long message.
    pub per_byte: Timing,
}

/// Bounds on the true time, which are far apart on a busy machine.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// Without the time in which either end had no processor, or served another rank.
    pub at_least: f64,
    /// The quickest round.
    pub at_most: f64,
}

/// How many ranks a block has in a job of `size`.
pub fn block_len(size: u32) -> u32 {
    size.div_ceil(MOST_BLOCKS).max(1)
}

impl Record {
    /// The time inside MPI. Threads that are inside it at once do not make that more than all.
    pub fn in_mpi(&self) -> f64 {
        self.sum(|calls| calls.seconds).min(self.activity.seconds)
    }

    pub fn outside_mpi(&self) -> f64 {
        self.activity.seconds - self.in_mpi()
    }

    pub fn waiting(&self) -> f64 {
        self.in_mpi() * share(self.sum(|calls| calls.waiting), self.sum(|calls| calls.seconds))
    }

    /// `seconds` as a share of this rank's whole time.
    pub fn share(&self, seconds: f64) -> f64 {
        share(seconds, self.activity.seconds)
    }

    fn sum(&self, value: impl Fn(&Calls) -> f64) -> f64 {
        self.activity.calls.iter().map(value).fold(0.0, |sum, value| sum + value)
    }
}

impl Activity {
    /// Fills in `blocks` and `peers` from all peers of a rank in a job of `size`.
    pub fn set_peers(&mut self, all: &BTreeMap<u32, Traffic>, size: u32) {
        for (rank, traffic) in all {
            self.blocks.entry(rank / block_len(size)).or_default().add(traffic);
        }
        for weight in [Traffic::stalled, |traffic: &Traffic| traffic.bytes() as f64] {
            let mut peers = Vec::from_iter(all.iter().map(|(&rank, &traffic)| (rank, traffic)));
            keep_greatest(&mut peers, MOST_PEERS, |(_, traffic)| weight(traffic));
            self.peers.extend(peers);
        }
    }
}

impl Traffic {
    pub fn bytes(&self) -> u64 {
        self.sent + self.fetched
    }

    /// The time in which this rank could do nothing for want of the peer or of their link.
    pub fn stalled(&self) -> f64 {
        self.waited + self.transferring
    }

    pub fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.sent += other.sent;
        self.fetched += other.fetched;
        self.waited += other.waited;
        self.transferring += other.transferring;
    }
}

/// From 0 to 1, and 0 of nothing.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 }
}

/// Leaves the `count` greatest, the greatest first. Equal ones keep their order.
pub fn keep_greatest<T>(items: &mut Vec<T>, count: usize, weight: impl Fn(&T) -> f64) {
    items.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    items.truncate(count);
}
