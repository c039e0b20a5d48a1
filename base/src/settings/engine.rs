//! Settings for connections and point-to-point protocols.

use std::ops::RangeInclusive;

use tracing::level_filters::LevelFilter;

use super::{Bytes, Value};

settings! {
    /// The transports that may be used. Each peer gets the fastest one that reaches it.
    TRANSPORTS: Vec<String> = "shm,verbs,tcp";
    /// Print each rank's bytes per transport, bytes copied and cache hits at `MPI_Finalize`.
    STATS: bool = "0";
    /// Trace connections and protocol choices on standard error: `off`, `info` or `debug`.
    LOG: LevelFilter = "off";
    /// The network interfaces whose addresses are offered to peers. Empty means all.
    INTERFACES: Vec<String> = "";
    /// The TCP ports to listen on, such as `50000-50100`. Empty lets the kernel choose.
    PORT_RANGE: Option<RangeInclusive<u16>> = "";
    /// Seconds until a node that does not answer counts as lost. A stopped process is waited for.
    PEER_TIMEOUT: u32 = "60";
    /// Memory for messages that arrive before their receive. Beyond it, senders wait. If it is not set, the ranks of a node also keep to a quarter of its memory.
    UNEXPECTED_LIMIT: Bytes = "256M";
    /// Let the kernel copy large messages, and accesses to windows, between processes on one node.
    KERNEL_COPY: bool = "1";
    /// Have a sleeping rank look for work now and then, as a guard against a lost wake-up.
    SECOND_LOOK: bool = "1";
}

impl Value for RangeInclusive<u16> {
    fn parse(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once(['-', ':']).unwrap_or((text, text));
        match (u16::parse(low.trim())?, u16::parse(high.trim())?) {
            (low, high) if low <= high => Ok(low..=high),
            _ => Err("expected the lower port first, as in 50000-50100".to_owned()),
        }
    }
}
