//! What the nodes have found, as plain data.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use ferrule_transports::diagnostics::{Facts, Rail};
use serde::{Deserialize, Serialize};

use super::schedule;

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub host: String,
    pub facts: Facts,
    /// What the library would have printed during the measurements.
    pub warnings: Vec<String>,
}

/// In one direction.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Speed {
    /// The time of the first message of 1 MiB.
    pub first: Duration,
    pub latency: Duration,
    /// In bytes per second.
    pub bandwidth: f64,
}

/// Whatever has two ends has them in the order of the pair's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub transport: String,
    pub rails: Vec<Rail>,
    /// How many rails the two nodes' ports promise, or why none.
    pub possible_rails: Result<usize, String>,
    /// From each end.
    pub speeds: [Speed; 2],
    pub is_intact: bool,
}

impl Link {
    pub fn latency(&self) -> Duration {
        self.speeds[0].latency.min(self.speeds[1].latency)
    }

    /// In the slower direction.
    pub fn bandwidth(&self) -> f64 {
        self.speeds[0].bandwidth.min(self.speeds[1].bandwidth)
    }

    /// Links of one kind should be equally fast.
    pub fn kind(&self) -> String {
        let mut rails = Vec::from_iter(self.rails.iter().map(|rail| {
            let Rail { names: [here, there], network, gigabits, mtu, .. } = rail;
            let [low, high] = [here.min(there), here.max(there)];
            let ports = if low == high { low.clone() } else { format!("{low} with {high}") };
            format!("{ports} ({network}, {gigabits} Gb/s, MTU {mtu})")
        }));
        rails.sort();
        match rails.is_empty() {
            true => self.title().to_owned(),
            false => format!("{} on {}", self.title(), rails.join(" and ")),
        }
    }

    pub fn title(&self) -> &str {
        if self.transport == "tcp" { "TCP" } else { &self.transport }
    }
}

/// One end's account of a pair.
#[derive(Serialize, Deserialize)]
pub struct Pair {
    pub ends: [usize; 2],
    /// The other end, whose own report may not arrive.
    pub peer: Option<Node>,
    pub link: Result<Link, String>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeReport {
    pub place: usize,
    pub node: Node,
    pub pairs: Vec<Pair>,
    pub took_detour: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Usual,
    Detour,
    Missing,
}

/// A link, with the places of its ends.
pub type Placed<'a> = ([usize; 2], &'a Link);

/// The whole ring. Its lists of nodes go by place.
pub struct Survey {
    /// A host's name, or else its rank.
    pub names: Vec<String>,
    pub nodes: Vec<Option<Node>>,
    pub deliveries: Vec<Delivery>,
    pub links: Vec<([usize; 2], Result<Link, String>)>,
}

impl Survey {
    pub fn new(ranks: &[u32], reports: Vec<NodeReport>) -> Self {
        let (mut nodes, mut deliveries) =
            (vec![None; ranks.len()], vec![Delivery::Missing; ranks.len()]);
        let mut links = HashMap::<_, Result<Link, String>>::new();
        for NodeReport { place, node, pairs, took_detour } in reports {
            nodes[place] = Some(node);
            deliveries[place] = if took_detour { Delivery::Detour } else { Delivery::Usual };
            for Pair { ends, peer, link } in pairs {
                let other = &mut nodes[ends[usize::from(ends[0] == place)]];
                *other = other.take().or(peer);
                // A link has failed if either end says so.
                if links.get(&ends).is_none_or(|known| known.is_ok() && link.is_err()) {
                    links.insert(ends, link);
                }
            }
        }
        let names = nodes.iter().zip(ranks).map(|(node, rank)| match node {
            Some(Node { host, .. }) => host.clone(),
            None => format!("the node of rank {rank}"),
        });
        let links = schedule::pairs(ranks.len()).map(|ends| {
            (
                ends,
                links.remove(&ends).unwrap_or_else(|| Err("neither end has reported".to_owned())),
            )
        });
        Self { names: names.collect(), links: links.collect(), nodes, deliveries }
    }

    /// Whether every exchange has ended well, so that the job can end as usual.
    pub fn is_whole(&self) -> bool {
        self.deliveries.iter().all(|&delivery| delivery == Delivery::Usual)
            && self.links.iter().all(|(_, link)| link.is_ok())
    }

    pub fn known_nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(place, node)| Some((place, node.as_ref()?)))
    }

    pub fn working_links(&self) -> impl Iterator<Item = Placed<'_>> {
        self.links.iter().filter_map(|(ends, link)| Some((*ends, link.as_ref().ok()?)))
    }

    /// The working links by their kinds, the commonest first.
    pub fn kinds(&self) -> Vec<(String, Vec<Placed<'_>>)> {
        group(self.working_links().map(|(ends, link)| (link.kind(), (ends, link))))
    }

    pub fn pair_name(&self, ends: [usize; 2]) -> String {
        format!("{} <-> {}", self.names[ends[0]], self.names[ends[1]])
    }
}

/// The values of each key. The largest group is first, and equal ones keep their order.
pub fn group<K: Clone + Eq + Hash, V>(items: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let (mut groups, mut indices) = (Vec::new(), HashMap::new());
    for (key, value) in items {
        let index = *indices.entry(key.clone()).or_insert(groups.len());
        if index == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[index].1.push(value);
    }
    groups.sort_by_key(|(_, values)| Reverse(values.len()));
    groups
}

pub fn rate(bytes_per_second: f64) -> String {
    match bytes_per_second {
        1e9.. => format!("{:.1} GB/s", bytes_per_second / 1e9),
        _ => format!("{:.1} MB/s", bytes_per_second / 1e6),
    }
}
