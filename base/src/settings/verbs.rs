//! Settings for the verbs transport.

use super::value::choose;
use super::{Bytes, Value};

settings! {
    /// The RDMA devices or ports that may be used, such as `mlx5_0,mlx5_1:1`. Empty means all.
    VERBS_DEVICES: Vec<String> = "";
    /// The GID index to use on every port. Empty picks one that reaches the peer.
    VERBS_GID_INDEX: Option<u8> = "";
    /// The partition key, such as `0x8001`. Empty takes the first that both ports are full members of.
    VERBS_PKEY: Option<u16> = "";
    /// The service level, from 0 to 15. Empty means 0.
    VERBS_SERVICE_LEVEL: Option<AtMost<15>> = "";
    /// The traffic class: four times the DSCP, plus the ECN bits. Empty means the port's own or 106 on RoCE v2, and else 0.
    VERBS_TRAFFIC_CLASS: Option<u8> = "";
    /// How many routers a packet may pass. Empty means 255.
    VERBS_HOP_LIMIT: Option<u8> = "";
    /// The most bytes of payload in a packet, a power of two from 256 to 4096. Empty means the port's MTU.
    VERBS_MTU: Option<Mtu> = "";
    /// A packet is sent again after 4.096 µs times two to this power. Empty means 18, about a second.
    VERBS_ACK_TIMEOUT: Option<AtMost<31>> = "";
    /// How often a packet is sent again before its link fails, from 0 to 7. Empty means 6.
    VERBS_RETRY_COUNT: Option<AtMost<7>> = "";
    /// Over how many pairs of ports a large message is spread, from 1 to 8. Empty means 2.
    VERBS_RAILS: Option<Within<1, 8>> = "";
    /// Queue pairs to a peer on each port, from 1 to 8. Empty means 2 on an NDR port, one for each member of a bond, and else 1.
    VERBS_QUEUE_PAIRS: Option<Within<1, 8>> = "";
    /// The most queue pairs of reliable connections that a rank holds. Further peers get datagrams. Empty means 24,576 shared among the node's ranks, and at most 512 for each.
    VERBS_RC_BUDGET: Option<u16> = "";
    /// Whether the device may reorder its accesses to the buffers of large messages. Empty means on.
    VERBS_RELAXED_ORDERING: Option<bool> = "";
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

/// A number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within<const MIN: u8, const MAX: u8>(pub u8);

/// A number for a field of a few bits.
pub type AtMost<const MAX: u8> = Within<0, MAX>;

impl<const MIN: u8, const MAX: u8> Value for Within<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let number = u8::parse(text).ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mtu(pub u16);

impl Value for Mtu {
    fn parse(text: &str) -> Result<Self, String> {
        match Bytes::parse(text) {
            Ok(Bytes(bytes @ (256 | 512 | 1024 | 2048 | 4096))) => Ok(Self(bytes as u16)),
            _ => Err("expected 256, 512, 1024, 2048 or 4096".to_owned()),
        }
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
