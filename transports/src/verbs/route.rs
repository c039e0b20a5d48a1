//! Ports and their addresses, as two processes describe them to each other. It does no I/O.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// What a peer needs to know about an active port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// As in `mlx5_0:1`.
    pub name: String,
    pub network: Network,
    /// On InfiniBand, the LID of the subnet manager.
    pub subnet_manager: u16,
    pub gids: Vec<Gid>,
    /// The most wanted comes first.
    pub partitions: Vec<Partition>,
    pub mtu: u16,
    pub gigabits: u32,
    pub max_message: u32,
    /// Reads that a queue pair can have under way, in each direction.
    pub max_reads: u8,
    /// On the same socket as the process, as far as we know.
    pub near: bool,
    /// How many it takes to fill the port.
    pub queue_pairs: u8,
}

impl Default for Port {
    /// It has no address yet.
    fn default() -> Self {
        Self {
            name: String::new(),
            network: Network::Roce,
            subnet_manager: 0,
            gids: Vec::new(),
            partitions: vec![Partition::DEFAULT],
            mtu: 4096,
            gigabits: 100,
            max_message: 1 << 30,
            max_reads: 16,
            near: true,
            queue_pairs: 1,
        }
    }
}

/// An entry of a port's table of partition keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub index: u16,
    pub key: u16,
}

impl Partition {
    pub const DEFAULT: Self = Self { index: 0, key: 0xffff };

    const FULL_MEMBER: u16 = 0x8000;

    /// Keeps the description of all ports within one message of the handshake.
    const MOST: usize = 8;

    /// The valid entries of a table, or those for the key `wanted`. Full memberships come first.
    pub fn usable(table: impl Iterator<Item = Self>, wanted: Option<u16>) -> Vec<Self> {
        let is_wanted = |it: &Self| wanted.is_none_or(|key| it.is_named_by(key));
        let mut found = Vec::from_iter(table.filter(|it| !it.is_named_by(0)).filter(is_wanted));
        found.sort_by_key(|it| !it.is_full());
        found.truncate(Self::MOST);
        found
    }

    pub fn is_full(self) -> bool {
        self.key & Self::FULL_MEMBER != 0
    }

    pub fn is_named_by(self, key: u16) -> bool {
        (self.key ^ key) & !Self::FULL_MEMBER == 0
    }

    /// Two limited members cannot talk to each other.
    pub fn reaches(self, other: Self) -> bool {
        self.is_named_by(other.key) && (self.is_full() || other.is_full())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// `global` says that packets must carry GIDs too, as on a virtual function.
    InfiniBand {
        lid: u16,
        global: bool,
    },
    Roce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    /// An IPv4 address is mapped.
    pub address: Ipv6Addr,
    /// The leading bits, of 128, that name its subnet.
    pub subnet_bits: u8,
    /// RoCE v2, which runs over IP and cannot talk to v1.
    pub routable: bool,
}

impl Gid {
    pub fn is_ipv4(&self) -> bool {
        self.address.to_ipv4_mapped().is_some()
    }

    pub fn common_bits(&self, other: &Self) -> u32 {
        (self.address.to_bits() ^ other.address.to_bits()).leading_zeros()
    }

    pub fn shares_subnet(&self, other: &Self) -> bool {
        self.common_bits(other) >= self.subnet_bits.max(other.subnet_bits).into()
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.subnet_bits.saturating_sub(if self.is_ipv4() { 96 } else { 0 });
        write!(f, "GID {} ({}/{bits})", self.index, IpAddr::V6(self.address).to_canonical())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.network {
            Network::InfiniBand { lid, .. } => write!(f, "{}, InfiniBand, LID {lid}", self.name)?,
            Network::Roce => write!(f, "{}, RoCE", self.name)?,
        }
        if self.partitions != [Partition::DEFAULT] {
            self.partitions.iter().try_for_each(|it| write!(f, ", partition {:#06x}", it.key))?;
        }
        self.gids.iter().try_for_each(|gid| write!(f, ", {gid}"))
    }
}

impl Port {
    /// The port with only the address and the partition that `end` uses.
    #[must_use]
    pub fn narrowed_to(&self, end: End) -> Self {
        let (gids, partitions) = (vec![self.gids[end.gid]], vec![self.partitions[end.partition]]);
        Self { gids, partitions, ..self.clone() }
    }
}

/// One end of a route: indices into a process's ports, and into that port's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub port: usize,
    pub gid: usize,
    pub partition: usize,
    /// With how many of the other process's ports this one could be paired.
    pub partners: u8,
}

impl End {
    /// `None` if an index is out of range.
    pub fn port_among(self, ports: &[Port]) -> Option<&Port> {
        let is_valid =
            |it: &&Port| self.gid < it.gids.len() && self.partition < it.partitions.len();
        ports.get(self.port).filter(is_valid)
    }
}

/// Joins two ports.
pub type Route = [End; 2];

/// What a queue pair is connected with.
#[derive(Clone, Copy, Debug)]
pub struct PathRecord {
    pub queue: u32,
    /// The first packet's sequence number, outward and inward.
    pub first_sent: u32,
    pub first_received: u32,
    pub lid: u16,
    /// The index of our partition key.
    pub partition: u16,
    /// The index of our GID, and the peer's GID, where packets carry them.
    pub global: Option<(u8, Ipv6Addr)>,
    pub mtu: u16,
    pub max_reads: u8,
}

impl PathRecord {
    pub(super) fn between(
        [(ours, our_end), (theirs, their_end)]: [(&Port, End); 2],
        queue: u32,
        [first_sent, first_received]: [u32; 2],
    ) -> Self {
        let gids = (ours.gids[our_end.gid].index, theirs.gids[their_end.gid].address);
        let (lid, global) = match (ours.network, theirs.network) {
            (Network::InfiniBand { global: here, .. }, Network::InfiniBand { lid, global }) => {
                (lid, (here || global).then_some(gids))
            }
            _ => (0, Some(gids)),
        };
        let partition = ours.partitions[our_end.partition].index;
        let (mtu, max_reads) = (ours.mtu.min(theirs.mtu), ours.max_reads.min(theirs.max_reads));
        Self { queue, first_sent, first_received, lid, partition, global, mtu, max_reads }
    }
}
