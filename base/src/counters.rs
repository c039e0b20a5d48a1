//! What a process has moved, and how. Bytes count payload, the protocols' own few included.

use std::fmt;
use std::ops::{Index, IndexMut};

macro_rules! counters {
    ($($(#[doc = $meaning:literal])+ $counter:ident = $name:literal, $unit:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($(#[doc = $meaning])+ $counter,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$counter),*];

            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub const fn meaning(self) -> &'static str {
                [$(concat!($($meaning),+)),*][self as usize].trim_ascii_start()
            }

            /// Whether it sums sizes. The others count occurrences.
            pub const fn is_bytes(self) -> bool {
                [$($unit),*][self as usize]
            }
        }
    };
}

const BYTES: bool = true;
const TIMES: bool = false;

counters! {
    /// Bytes sent through shared memory.
    ShmSent = "shm_sent", BYTES;
    /// Bytes received through shared memory.
    ShmReceived = "shm_received", BYTES;
    /// Bytes copied into or out of shared-memory rings.
    ShmCopied = "shm_copied", BYTES;
    /// Bytes sent over RDMA.
    VerbsSent = "verbs_sent", BYTES;
    /// Bytes received over RDMA.
    VerbsReceived = "verbs_received", BYTES;
    /// Bytes copied into or out of Ferrule's RDMA buffers.
    VerbsCopied = "verbs_copied", BYTES;
    /// Bytes sent over TCP.
    TcpSent = "tcp_sent", BYTES;
    /// Bytes received over TCP.
    TcpReceived = "tcp_received", BYTES;
    /// Bytes copied through Ferrule's buffers for TCP.
    TcpCopied = "tcp_copied", BYTES;
    /// Messages that arrived before their receive.
    UnexpectedMessages = "unexpected_messages", TIMES;
    /// Work requests posted to send queues.
    VerbsWorkRequests = "verbs_work_requests", TIMES;
    /// Completions of those work requests.
    VerbsSendCompletions = "verbs_send_completions", TIMES;
    /// Packets sent by RDMA write into a peer's ring.
    VerbsRingMessages = "verbs_ring_messages", TIMES;
    /// Queue pairs that were made for reliable connections.
    VerbsQueuePairs = "verbs_queue_pairs", TIMES;
    /// Unreliable datagrams that were sent with data.
    VerbsDatagrams = "verbs_datagrams", TIMES;
    /// Those of them that were sent again for want of an acknowledgement.
    VerbsRetransmissions = "verbs_retransmissions", TIMES;
    /// Links that moved from datagrams to a reliable connection.
    VerbsPromotions = "verbs_promotions", TIMES;
    /// RDMA links that kept a socket: to other jobs, and a few in a fault-tolerant job.
    VerbsSockets = "verbs_sockets", TIMES;
    /// Registrations of the program's memory.
    CacheRegistrations = "cache_registrations", TIMES;
    /// Transfers whose memory was registered already.
    CacheHits = "cache_hits", TIMES;
    /// Registrations that ended because their memory was unmapped.
    CacheInvalidations = "cache_invalidations", TIMES;
    /// Links that were replaced because they had failed.
    Failovers = "failovers", TIMES;
    /// Frames that were sent again after their link was replaced.
    ResentFrames = "resent_frames", TIMES;
    /// TCP links that were closed to stay within the limit on descriptors.
    ParkedLinks = "parked_links", TIMES;
    /// Bytes copied straight from a neighbour's GPU memory.
    CudaIpcReceived = "cuda_ipc_received", BYTES;
    /// Bytes copied to Ferrule's GPU buffer, for a neighbour to take from there.
    CudaStaged = "cuda_staged", BYTES;
}

/// A value for each [`Counter`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Counters {
    /// Each one's name and value.
    pub fn counters(&self) -> [(&'static str, u64); Counter::ALL.len()] {
        std::array::from_fn(|index| (Counter::ALL[index].name(), self.0[index]))
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stats:")?;
        self.counters().iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
