//! Which of two processes' ports talk to each other, and by which addresses. It does no I/O.

use std::cmp::Reverse;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// What a peer needs to know about an active port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// As in `mlx5_0:1`.
    pub name: String,
    pub network: Network,
    pub gids: Vec<Gid>,
    pub mtu: u16,
    pub gigabits: u32,
    pub max_message: u32,
    /// Reads that a queue pair can have under way, in each direction.
    pub max_reads: u8,
    /// On the same socket as the process, as far as we know.
    pub near: bool,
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

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// Only if they happen to share an Ethernet segment.
    Segment,
    /// Only if there is a router.
    Routed,
    Subnet,
}

impl Gid {
    fn is_ipv4(&self) -> bool {
        self.address.to_ipv4_mapped().is_some()
    }

    fn common_bits(&self, other: &Self) -> u32 {
        (self.address.to_bits() ^ other.address.to_bits()).leading_zeros()
    }

    fn shares_subnet(&self, other: &Self) -> bool {
        self.common_bits(other) >= self.subnet_bits.max(other.subnet_bits).into()
    }

    fn reach_on_ethernet(&self, other: &Self) -> Option<Reach> {
        let kind = |gid: &Self| (gid.routable, gid.is_ipv4(), gid.address.is_unicast_link_local());
        (kind(self) == kind(other)).then(|| match kind(self) {
            (false, ..) | (.., true) => Reach::Segment,
            _ if self.shares_subnet(other) => Reach::Subnet,
            _ => Reach::Routed,
        })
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
        self.gids.iter().try_for_each(|gid| write!(f, ", {gid}"))
    }
}

impl Port {
    /// The port with only the address that `end` uses.
    #[must_use]
    pub fn narrowed_to(&self, end: End) -> Self {
        Self { gids: vec![self.gids[end.gid]], ..self.clone() }
    }
}

/// One end of a route: indices into a process's ports, and into that port's `gids`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub port: usize,
    pub gid: usize,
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
    /// The index of our GID, and the peer's GID, where packets carry them.
    pub global: Option<(u8, Ipv6Addr)>,
    pub mtu: u16,
    pub max_reads: u8,
}

impl PathRecord {
    /// `None` if an index is out of range.
    pub(super) fn between(
        [(ours, our_gid), (theirs, their_gid)]: [(&Port, usize); 2],
        queue: u32,
        [first_sent, first_received]: [u32; 2],
    ) -> Option<Self> {
        let gids = (ours.gids.get(our_gid)?.index, theirs.gids.get(their_gid)?.address);
        let (lid, global) = match (ours.network, theirs.network) {
            (Network::InfiniBand { global: here, .. }, Network::InfiniBand { lid, global }) => {
                (lid, (here || global).then_some(gids))
            }
            _ => (0, Some(gids)),
        };
        let (mtu, max_reads) = (ours.mtu.min(theirs.mtu), ours.max_reads.min(theirs.max_reads));
        Some(Self { queue, first_sent, first_received, lid, global, mtu, max_reads })
    }
}

struct Candidate {
    route: Route,
    reach: Reach,
    infiniband: bool,
    gigabits: u32,
    common_bits: u32,
}

/// The best way between two ports.
fn candidate(ports: [&[Port]; 2], indices: [usize; 2]) -> Option<Candidate> {
    let [a, b] = [0, 1].map(|end| &ports[end][indices[end]]);
    let pairs = (0..a.gids.len()).flat_map(|i| (0..b.gids.len()).map(move |j| (i, j)));
    let found = pairs.filter_map(|(i, j)| {
        let (ours, theirs) = (&a.gids[i], &b.gids[j]);
        let reach = match (a.network, b.network) {
            (Network::Roce, Network::Roce) => ours.reach_on_ethernet(theirs)?,
            (Network::Roce, _) | (_, Network::Roce) => return None,
            _ => ours.shares_subnet(theirs).then_some(Reach::Subnet)?,
        };
        Some((reach, ours.routable, ours.is_ipv4(), ours.common_bits(theirs), Reverse((i, j))))
    });
    let (reach, _, _, common_bits, Reverse((i, j))) = found.max()?;
    Some(Candidate {
        route: [End { port: indices[0], gid: i }, End { port: indices[1], gid: j }],
        reach,
        infiniband: a.network != Network::Roce,
        gigabits: a.gigabits.min(b.gigabits),
        common_bits,
    })
}

/// Pairs up ports, using each once. The first route is for messages: it is the nearest, and
/// `turn` picks among equals so that a node's ranks spread out.
pub fn routes(ports: [&[Port]; 2], turn: usize) -> Vec<Route> {
    let pairs = (0..ports[0].len()).flat_map(|i| (0..ports[1].len()).map(move |j| [i, j]));
    let mut found = Vec::from_iter(pairs.filter_map(|indices| candidate(ports, indices)));

    // A slow management network or a doubtful path would only hold the good ones back.
    let certain = found.iter().map(|it| it.reach).max() > Some(Reach::Segment);
    found.retain(|it| !certain || it.reach > Reach::Segment);
    let best = found.iter().map(|it| (it.gigabits, it.reach, it.infiniband)).max();
    let Some((gigabits, reach, infiniband)) = best else { return Vec::new() };
    found.retain(|it| {
        it.gigabits.saturating_mul(2) >= gigabits
            && it.reach >= reach
            && it.infiniband == infiniband
    });

    // Nothing tells two InfiniBand fabrics with the default prefix apart, but nodes are cabled alike.
    found.sort_by_key(|it| {
        let [a, b] = it.route.map(|end| end.port);
        let likeness = if it.reach == Reach::Routed { it.common_bits } else { 0 };
        (Reverse(it.reach), a != b, Reverse(likeness))
    });
    let mut routes: Vec<Route> = Vec::new();
    for Candidate { route, .. } in found {
        if routes.iter().all(|taken| (0..2).all(|end| taken[end].port != route[end].port)) {
            routes.push(route);
        }
    }
    let count = routes.len();
    routes.rotate_left(turn % count);
    routes.sort_by_key(|route| (0..2).filter(|&end| !ports[end][route[end].port].near).count());
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(network: Network, gigabits: u32, gids: &[&str]) -> Port {
        let gid = |(text, index): (&&str, u8)| {
            let (address, subnet_bits) = match text.parse().unwrap() {
                IpAddr::V4(address) => (address.to_ipv6_mapped(), 120),
                IpAddr::V6(address) => (address, 64),
            };
            Gid { index, address, subnet_bits, routable: network == Network::Roce }
        };
        Port {
            name: String::new(),
            network,
            gids: gids.iter().zip(0..).map(gid).collect(),
            mtu: 4096,
            gigabits,
            max_message: 1 << 30,
            max_reads: 16,
            near: true,
        }
    }

    fn roce(gids: &[&str]) -> Port {
        port(Network::Roce, 100, gids)
    }

    fn infiniband(lid: u16, gid: &str) -> Port {
        port(Network::InfiniBand { lid, global: false }, 200, &[gid])
    }

    fn pairs(ours: &[Port], theirs: &[Port]) -> Vec<[(usize, usize); 2]> {
        let routes = routes([ours, theirs], 0).into_iter();
        routes.map(|route| route.map(|end| (end.port, end.gid))).collect()
    }

    #[test]
    fn gids_are_paired_by_subnet_wherever_they_are_in_the_tables() {
        let ours = [roce(&["fe80::1", "172.16.0.1", "10.0.1.1"])];
        let theirs = [roce(&["fe80::2", "10.0.1.2", "192.168.0.2"])];
        assert_eq!(pairs(&ours, &theirs), [[(0, 2), (0, 1)]]);
    }

    #[test]
    fn rails_are_paired_by_subnet_and_else_in_order() {
        let ours = [roce(&["10.0.1.1"]), roce(&["10.0.2.1"])];
        let crossed = [roce(&["10.0.2.2"]), roce(&["10.0.1.2"])];
        assert_eq!(pairs(&ours, &crossed), [[(0, 0), (1, 0)], [(1, 0), (0, 0)]]);
        let routed = [roce(&["10.9.1.2"]), roce(&["10.9.2.2"])];
        assert_eq!(pairs(&ours, &routed), [[(0, 0), (0, 0)], [(1, 0), (1, 0)]]);
    }

    #[test]
    fn a_management_port_is_left_out() {
        let node = |lid, address| [infiniband(lid, "fe80::1"), port(Network::Roce, 25, &[address])];
        assert_eq!(pairs(&node(1, "10.0.0.1"), &node(2, "10.0.0.2")), [[(0, 0), (0, 0)]]);
    }

    #[test]
    fn other_fabrics_are_out_of_reach() {
        let ours = [infiniband(1, "fe80::1")];
        assert!(pairs(&ours, &[infiniband(2, "fec0::2")]).is_empty());
        assert!(pairs(&ours, &[roce(&["fe80::2"])]).is_empty());
    }

    #[test]
    fn messages_take_the_nearest_port() {
        let ours = [Port { near: false, ..infiniband(1, "fe80::1") }, infiniband(2, "fe80::2")];
        assert!((0..2).all(|turn| routes([&ours, &ours], turn)[0][0].port == 1));
    }

    #[test]
    fn a_path_takes_the_smaller_mtu_and_only_the_lid_within_a_subnet() {
        let (ours, theirs) =
            (infiniband(1, "fe80::1"), Port { mtu: 2048, ..infiniband(7, "fe80::2") });
        let path = PathRecord::between([(&ours, 0), (&theirs, 0)], 0, [0, 0]).unwrap();
        assert_eq!((path.mtu, path.lid, path.global), (2048, 7, None));
    }
}
