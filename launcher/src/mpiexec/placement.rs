//! Which host each rank runs on.

use std::collections::HashMap;

use super::hosts::Host;

/// How ranks are distributed over hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// Overrides every host's slots.
    pub per_node: Option<u32>,
    /// One rank to each host in turn, not one host's slots after the other.
    pub by_node: bool,
}

impl Distribution {
    /// The host of each slot, in the order in which ranks take them.
    pub fn slots<'a>(self, hosts: &'a [Host]) -> Box<dyn Iterator<Item = &'a str> + 'a> {
        let mut runs = Vec::from_iter(hosts.iter().map(|host| (host.name.as_str(), host.slots)));
        if self.by_node || self.per_node.is_some() {
            runs = merge(runs);
            runs.iter_mut().for_each(|(_, slots)| *slots = self.per_node.unwrap_or(*slots));
        }
        if !self.by_node {
            let repeat = |(name, slots)| std::iter::repeat_n(name, slots as usize);
            return Box::new(runs.into_iter().flat_map(repeat));
        }
        let rounds = (0..).map(move |round| {
            runs.retain(|&(_, slots)| slots > round);
            Vec::from_iter(runs.iter().map(|&(name, _)| name))
        });
        Box::new(rounds.take_while(|round| !round.is_empty()).flatten())
    }

    /// The same slots, repeated without end.
    pub fn endless(self, hosts: &[Host]) -> impl Iterator<Item = &str> {
        std::iter::repeat(self).flat_map(|distribution| distribution.slots(hosts))
    }
}

/// One entry for each name, where it first appears.
fn merge(runs: Vec<(&str, u32)>) -> Vec<(&str, u32)> {
    let (mut merged, mut places) = (Vec::<(&str, u32)>::new(), HashMap::new());
    for (name, slots) in runs {
        let place = *places.entry(name).or_insert_with(|| {
            merged.push((name, 0));
            merged.len() - 1
        });
        merged[place].1 = merged[place].1.saturating_add(slots);
    }
    merged
}

/// Hosts for more ranks, given how many each runs already: free slots first, then all.
pub fn around_load(hosts: &[Host], load: impl Fn(&str) -> u32) -> impl Iterator<Item = &str> {
    let runs = merge(hosts.iter().map(|host| (host.name.as_str(), host.slots)).collect());
    let free = runs.into_iter().flat_map(move |(name, slots)| {
        std::iter::repeat_n(name, slots.saturating_sub(load(name)) as usize)
    });
    free.chain(Distribution::default().endless(hosts))
}

#[cfg(test)]
mod tests {
    use super::super::hosts::parse_list;
    use super::*;

    #[test]
    fn ranks_are_distributed_by_slot_by_node_or_per_node() {
        let hosts = parse_list("a:2,b,a").unwrap();
        let deal =
            |per_node, by_node| String::from_iter(Distribution { per_node, by_node }.slots(&hosts));
        assert_eq!(deal(None, false), "aaba");
        assert_eq!(deal(None, true), "abaa");
        assert_eq!(deal(Some(2), false), "aabb");
        assert_eq!(deal(Some(2), true), "abab");
    }

    #[test]
    fn spawned_ranks_take_free_slots_first() {
        let hosts = parse_list("a:2,b:2").unwrap();
        let load = |name: &str| if name == "a" { 2 } else { 1 };
        assert_eq!(String::from_iter(around_load(&hosts, load).take(3)), "baa");
    }
}
