//! Which of two processes' ports talk to each other, and by which addresses. It does no I/O.

use std::cmp::Reverse;

use super::route::{End, Gid, Network, Port, Route};
use super::site::Site;
use crate::path::MAX_RAILS;

/// What is known of a route, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is left out.
    Failed,
    /// It may be tried again, but has never worked.
    FailedBefore,
    Unknown,
    Worked,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// Only if they happen to share an Ethernet segment, or the subnet manager has just moved.
    Doubtful,
    /// Only if there is a router.
    Routed,
    Subnet,
}

#[derive(Clone, Copy)]
struct Candidate {
    route: Route,
    reach: Reach,
    is_infiniband: bool,
    gigabits: u32,
    /// How alike the addresses of a routed path are.
    likeness: u32,
}

impl Candidate {
    fn ports(&self) -> [usize; 2] {
        self.route.map(|end| end.port)
    }
}

/// All routes between two processes that are worth a try.
pub struct Pairing<'a> {
    ports: [&'a [Port]; 2],
    candidates: Vec<Candidate>,
}

/// The rails that a link gets where nothing has failed.
pub fn routes(ports: [&[Port]; 2]) -> Vec<Route> {
    Pairing::new(ports).rails(Site::get().rails, 0, |_| Standing::Unknown)
}

fn index_pairs(ours: usize, theirs: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..ours).flat_map(move |i| (0..theirs).map(move |j| [i, j]))
}

fn reach([a, b]: [&Port; 2], [ours, theirs]: [&Gid; 2]) -> Option<Reach> {
    let kind = |gid: &Gid| (gid.routable, gid.is_ipv4(), gid.address.is_unicast_link_local());
    match (a.network, b.network) {
        (Network::Roce, Network::Roce) => (kind(ours) == kind(theirs)).then(|| match kind(ours) {
            (false, ..) | (.., true) => Reach::Doubtful,
            _ if ours.shares_subnet(theirs) => Reach::Subnet,
            _ => Reach::Routed,
        }),
        (Network::InfiniBand { lid: here, .. }, Network::InfiniBand { lid: there, .. }) => {
            // Within one fabric, no two ports have the same LID. Virtual functions of one port do.
            let is_global =
                |it: &Port| it.network != Network::InfiniBand { lid: here, global: false };
            let collides = here == there && ours != theirs && !is_global(a) && !is_global(b);
            let has_one_manager = a.subnet_manager == b.subnet_manager;
            let reach = if has_one_manager { Reach::Subnet } else { Reach::Doubtful };
            (ours.shares_subnet(theirs) && !collides).then_some(reach)
        }
        _ => None,
    }
}

/// The best ways between two ports. They differ only in their addresses.
fn candidates(ports: [&[Port]; 2], indices: [usize; 2]) -> Vec<Candidate> {
    let [a, b] = [0, 1].map(|end| &ports[end][indices[end]]);
    let partitions = index_pairs(a.partitions.len(), b.partitions.len())
        .filter(|&[i, j]| a.partitions[i].reaches(b.partitions[j]))
        .min_by_key(|&[i, j]| !(a.partitions[i].is_full() && b.partitions[j].is_full()));
    let Some(partitions) = partitions else { return Vec::new() };

    // Packets to an address that both nodes have never leave the sender. Ports that have all their
    // addresses in common are one port, of two processes on one node.
    let is_shared = |port: &Port, gid: &Gid, others: &[Port]| {
        let has_it = |other: &Port| other.gids.iter().any(|it| it.address == gid.address);
        others.iter().any(has_it) && others.iter().all(|other| other.gids != port.gids)
    };
    let mut found = Vec::from_iter(index_pairs(a.gids.len(), b.gids.len()).filter_map(|gids| {
        let [ours, theirs] = [&a.gids[gids[0]], &b.gids[gids[1]]];
        if is_shared(a, ours, ports[1]) || is_shared(b, theirs, ports[0]) {
            return None;
        }
        let reach = reach([a, b], [ours, theirs])?;
        let end = |end: usize| End {
            port: indices[end],
            gid: gids[end],
            partition: partitions[end],
            partners: 0,
        };
        let candidate = Candidate {
            route: [end(0), end(1)],
            reach,
            is_infiniband: a.network != Network::Roce,
            gigabits: a.gigabits.min(b.gigabits),
            likeness: if reach == Reach::Routed { ours.common_bits(theirs) } else { 0 },
        };
        Some(((reach, ours.routable, ours.is_ipv4()), candidate))
    }));
    let best = found.iter().map(|(merit, _)| *merit).max();
    found.retain(|(merit, _)| Some(*merit) == best);
    found.into_iter().map(|(_, candidate)| candidate).collect()
}

impl<'a> Pairing<'a> {
    pub fn new(ports: [&'a [Port]; 2]) -> Self {
        let pairs = index_pairs(ports[0].len(), ports[1].len());
        let mut pairs = Vec::from_iter(pairs.map(|indices| candidates(ports, indices)));
        pairs.retain(|pair| !pair.is_empty());

        // Each try that fails is a delay. So a doubtful path is only for want of any other, and
        // two ports that each have a nearer partner are not paired.
        let all = Vec::from_iter(pairs.iter().map(|pair| pair[0]));
        let is_worth_trying = |it: &Candidate| {
            let better = all.iter().filter(|other| other.reach > it.reach);
            let has_better =
                |end: usize| better.clone().any(|other| other.ports()[end] == it.ports()[end]);
            match it.reach {
                Reach::Doubtful => better.clone().next().is_none(),
                _ => !(has_better(0) && has_better(1)),
            }
        };
        pairs.retain(|pair| is_worth_trying(&pair[0]));

        let mut partners = [0, 1].map(|end| vec![0; ports[end].len()]);
        for pair in &pairs {
            (0..2).for_each(|end| partners[end][pair[0].ports()[end]] += 1);
        }
        let mut candidates = pairs.concat();
        for candidate in &mut candidates {
            for (end, partners) in candidate.route.iter_mut().zip(&partners) {
                end.partners = partners[end.port];
            }
        }
        Self { ports, candidates }
    }

    pub fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// One route for each pair of ports.
    pub fn pairs(&self) -> Vec<Route> {
        self.candidates.chunk_by(|a, b| a.ports() == b.ports()).map(|pair| pair[0].route).collect()
    }

    /// Picks the `most` nearest rails, with no port on two of them. The first is for messages, and
    /// `turn` picks among equals so that a node's ranks spread out.
    pub fn rails(
        &self,
        most: usize,
        turn: usize,
        standing: impl Fn(Route) -> Standing,
    ) -> Vec<Route> {
        let mut found = Vec::from_iter(self.candidates.iter().map(|&it| (it, standing(it.route))));
        found.retain(|&(_, standing)| standing != Standing::Failed);
        // While nothing is known to work, all that is left is tried at once, for a single delay.
        let is_search = found.len() < self.candidates.len()
            && found.iter().all(|&(_, standing)| standing != Standing::Worked);

        // A management network would only hold the good rails back. It is a spare.
        let best = found.iter().map(|(it, _)| (it.is_infiniband, it.gigabits, it.reach)).max();
        let Some((is_infiniband, gigabits, reach)) = best else { return Vec::new() };
        found.retain(|(it, _)| {
            it.is_infiniband == is_infiniband
                && it.gigabits.saturating_mul(2) >= gigabits
                && it.reach >= reach
        });

        // Two InfiniBand fabrics may have the same prefix and manager's LID. Nodes are cabled alike,
        // and a port keeps its name when another is down.
        found.sort_by_key(|&(it, standing)| {
            let [a, b] = it.ports();
            let is_alike = self.ports[0][a].name == self.ports[1][b].name;
            Reverse((standing, it.reach, is_alike, a == b, it.likeness))
        });
        let mut rails: Vec<(Route, Standing)> = Vec::new();
        for (Candidate { route, .. }, standing) in found {
            if rails.iter().all(|(taken, _)| (0..2).all(|end| taken[end].port != route[end].port)) {
                rails.push((route, standing));
            }
        }
        let count = rails.len();
        rails.rotate_left(turn % count);
        rails.sort_by_key(|&(route, standing)| {
            let far = self.ends(route).iter().filter(|port| !port.near).count();
            (standing == Standing::FailedBefore, far, Reverse(standing))
        });
        rails.truncate(if is_search { MAX_RAILS } else { most });
        rails.into_iter().map(|(route, _)| route).collect()
    }

    /// The route of each queue pair of a link with these rails.
    pub fn queue_pairs(&self, rails: &[Route]) -> Vec<Route> {
        let wanted = |&route: &Route| self.ends(route).map(|it| it.queue_pairs).into_iter().max();
        let round = |done: u8| rails.iter().filter(move |it| done == 0 || wanted(it) > Some(done));
        (0..MAX_RAILS as u8).flat_map(round).take(MAX_RAILS).copied().collect()
    }

    /// What these rails carry together.
    pub fn gigabits(&self, rails: &[Route]) -> u64 {
        let speed = |[a, b]: [&Port; 2]| u64::from(a.gigabits.min(b.gigabits).max(1));
        rails.iter().map(|&route| speed(self.ends(route))).sum()
    }

    pub fn ends(&self, route: Route) -> [&'a Port; 2] {
        [0, 1].map(|end| &self.ports[end][route[end].port])
    }
}
