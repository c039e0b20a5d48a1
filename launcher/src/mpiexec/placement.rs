//! Which host each rank runs on.

use std::collections::{HashMap, VecDeque};

use super::hosts::Host;

/// How ranks are distributed over hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// Overrides every host's slots.
    pub per_node: Option<u32>,
    /// So many ranks to each host in turn, not one host's slots after the other.
    pub turn: Option<u32>,
    /// Open MPI's way: a host's entries count as one, and ranks beyond the slots go one to each host.
    pub evens_out: bool,
}

impl Distribution {
    /// The host of each slot, in the order in which ranks take them.
    pub fn slots<'a>(self, hosts: &'a [Host]) -> Box<dyn Iterator<Item = &'a str> + 'a> {
        let mut runs = runs(hosts);
        if self.turn.is_some() || self.per_node.is_some() || self.evens_out {
            runs = merge(runs);
            runs.iter_mut().for_each(|(_, slots)| *slots = self.per_node.unwrap_or(*slots));
        }
        Box::new(deal(runs, self.turn.unwrap_or(u32::MAX)))
    }

    /// The same, and then hosts for further ranks without end.
    pub fn endless(self, hosts: &[Host]) -> impl Iterator<Item = &str> {
        let rest = if self.evens_out { Self { per_node: Some(1), ..self } } else { self };
        self.slots(hosts).chain(std::iter::repeat(rest).flat_map(|rest| rest.slots(hosts)))
    }
}

/// The same hosts as often as before, but with `turn` ranks in a row on each.
pub fn renumber<'a>(hosts: &[&'a str], turn: u32) -> Vec<&'a str> {
    deal(merge(hosts.iter().map(|&name| (name, 1)).collect()), turn).collect()
}

/// Each host's name once, in order.
pub fn names(hosts: &[Host]) -> Vec<&str> {
    merge(runs(hosts)).into_iter().map(|(name, _)| name).collect()
}

fn runs(hosts: &[Host]) -> Vec<(&str, u32)> {
    hosts.iter().map(|host| (host.name.as_str(), host.slots)).collect()
}

/// Goes round the entries, and takes up to `turn` of each one's slots, until none is left.
fn deal(runs: Vec<(&str, u32)>, turn: u32) -> impl Iterator<Item = &str> {
    let mut runs = VecDeque::from(runs);
    let turns = std::iter::from_fn(move || {
        let (name, slots) = runs.pop_front()?;
        runs.extend((slots > turn).then(|| (name, slots - turn)));
        Some(std::iter::repeat_n(name, slots.min(turn) as usize))
    });
    turns.flatten()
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
    let free = merge(runs(hosts)).into_iter().flat_map(move |(name, slots)| {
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
        let deal = |per_node, turn| {
            String::from_iter(Distribution { per_node, turn, evens_out: false }.slots(&hosts))
        };
        assert_eq!(deal(None, None), "aaba");
        assert_eq!(deal(None, Some(1)), "abaa");
        assert_eq!(deal(Some(2), None), "aabb");
        assert_eq!(deal(Some(3), Some(2)), "aabbab");
    }

    #[test]
    fn spawned_ranks_take_free_slots_first() {
        let hosts = parse_list("a:2,b:2").unwrap();
        let load = |name: &str| if name == "a" { 2 } else { 1 };
        assert_eq!(String::from_iter(around_load(&hosts, load).take(3)), "baa");
    }
}
