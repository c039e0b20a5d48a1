//! The stacks of ranks that crash, gathered so that equal ones are printed once.

use std::time::Duration;

use ferrule_stack::{Crash, Stack};

use super::hang::name_all;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::RankId;
use crate::mpiexec::stack::describe_crash;

/// A job that goes on after a crash has the stack printed after this long.
const TIME_TO_GATHER: Duration = Duration::from_secs(2);
const MOST_STACKS_SHOWN: usize = 8;
const MOST_HOSTS_SHOWN: usize = 4;

#[derive(Default)]
pub struct Crashes {
    /// In the order of their first crash.
    groups: Vec<Group>,
    deadline: Option<Time>,
}

/// Ranks of one job that have crashed alike.
struct Group {
    ranks: Vec<RankId>,
    hosts: Vec<String>,
    crash: Crash,
    stack: Stack,
}

impl Crashes {
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn note(&mut self, rank: RankId, host: &str, crash: Crash, stack: Stack) {
        self.deadline.get_or_insert_with(|| clock::now() + TIME_TO_GATHER);
        let is_alike = |it: &&mut Group| {
            (it.ranks[0].job, it.crash.signal, &it.stack) == (rank.job, crash.signal, &stack)
        };
        let Some(group) = self.groups.iter_mut().find(is_alike) else {
            return self.groups.push(Group {
                ranks: vec![rank],
                hosts: vec![host.into()],
                crash,
                stack,
            });
        };
        group.ranks.push(rank);
        group.crash.address.take_if(|address| Some(*address) != crash.address);
        if !group.hosts.iter().any(|known| known == host) {
            group.hosts.push(host.into());
        }
    }

    /// A message for each stack so far.
    pub fn take_messages(&mut self) -> Vec<String> {
        let mut groups = std::mem::take(self).groups;
        let others = groups.split_off(groups.len().min(MOST_STACKS_SHOWN));
        let others: usize = others.iter().map(|group| group.ranks.len()).sum();
        let others = (others > 0).then(|| format!("ranks that crashed in other places: {others}"));
        groups.into_iter().map(Group::message).chain(others).collect()
    }
}

impl Group {
    fn message(mut self) -> String {
        self.ranks.sort_unstable();
        self.ranks.dedup();
        self.hosts.sort_unstable();
        let more = self.hosts.split_off(self.hosts.len().min(MOST_HOSTS_SHOWN)).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let (ranks, hosts) = (name_all(&self.ranks), self.hosts.join(","));
        format!("{ranks} on {hosts}{more}: {}", describe_crash(self.crash, &self.stack))
    }
}
