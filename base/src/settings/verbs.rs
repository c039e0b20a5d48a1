//! Settings for the verbs transport.

use super::value::choose;
use super::{Bytes, Value};

settings! {
    /// The RDMA devices or ports that may be used, such as `mlx5_0,mlx5_1:1`. Empty means all.
    VERBS_DEVICES: Vec<String> = "";
    /// The GID index to use on every port. Empty picks one that reaches the peer.
    VERBS_GID_INDEX: Option<u8> = "";
    /// The partition key, such as `0x8001`. Empty takes the first one of the port.
    VERBS_PKEY: Option<u16> = "";
    /// The service level, from 0 to 15.
    VERBS_SERVICE_LEVEL: AtMost<15> = "0";
    /// The traffic class of routed packets. On RoCE it is four times the DSCP, plus the ECN bits.
    VERBS_TRAFFIC_CLASS: u8 = "0";
    /// A packet is sent again after 4.096 µs times two to this power, up to six times.
    VERBS_ACK_TIMEOUT: AtMost<31> = "18";
    /// How many busy peers may send small messages by RDMA write, to a ring of 32 KiB each.
    VERBS_RINGS: u8 = "16";
    /// What keeps cached registrations true: `userfaultfd`, `odp` (on-demand paging), or `off`.
    VERBS_CACHE: CacheMode = "userfaultfd";
    /// The most memory that stays registered between transfers.
    VERBS_CACHE_LIMIT: Bytes = "4G";
    /// How long messages leave and reach memory that cannot be cached: `copy` through registered
    /// buffers, or `register` it for each transfer.
    VERBS_UNCACHED: Uncached = "copy";
}

/// A number for a field of a few bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtMost<const MAX: u8>(pub u8);

impl<const MAX: u8> Value for AtMost<MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let number = u8::parse(text).ok().filter(|&number| number <= MAX);
        number.map(Self).ok_or_else(|| format!("expected a whole number from 0 to {MAX}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMode {
    Userfaultfd,
    OnDemand,
    Off,
}

impl Value for CacheMode {
    fn parse(text: &str) -> Result<Self, String> {
        choose(
            text,
            &[("userfaultfd", Self::Userfaultfd), ("odp", Self::OnDemand), ("off", Self::Off)],
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncached {
    Copy,
    Register,
}

impl Value for Uncached {
    fn parse(text: &str) -> Result<Self, String> {
        choose(text, &[("copy", Self::Copy), ("register", Self::Register)])
    }
}
