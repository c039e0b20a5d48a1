//! Ordered sets of processes. Everything here is local.

use ferrule_engine::Members;

use crate::error::Result;
use crate::object::Likeness;
use crate::runtime::engine;
use crate::session::Session;
use crate::{bail, error};

/// An ordered set of processes, of any jobs. The default is the empty group.
#[derive(Clone, Default)]
pub struct Group {
    members: Members,
    /// Communicators that are made from the group belong to it.
    session: Option<Session>,
}

/// The ranks from `first`, in steps of `stride`, that do not pass `last`.
#[derive(Clone, Copy, Debug)]
pub struct RankRange {
    pub first: i32,
    pub last: i32,
    pub stride: i32,
}

impl Group {
    pub(crate) fn new(members: Members, session: Option<Session>) -> Self {
        Self { members, session }
    }

    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    pub(crate) fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    /// The number of processes.
    pub fn size(&self) -> u32 {
        self.members.len()
    }

    /// This process's place in the group.
    pub fn rank(&self) -> Option<u32> {
        if self.members.is_empty() { None } else { self.members.position(engine().id()) }
    }

    /// The place in `other` of the process that has `rank` here.
    pub fn translate(&self, rank: u32, other: &Self) -> Result<Option<u32>> {
        self.check_rank(rank.into())?;
        Ok(other.members.position(self.members.get(rank)))
    }

    /// Never [`Likeness::Congruent`].
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.members == other.members {
            Likeness::Identical
        } else if self.size() == other.size() && self.ranks_in(other, false).next().is_none() {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    /// This group, followed by what `other` adds to it.
    pub fn union(&self, other: &Self) -> Self {
        let members = self.members.concat(&other.difference(self).members);
        Self::new(members, self.session().or(other.session()).cloned())
    }

    /// The processes that are in `other` too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        self.select(self.ranks_in(other, true))
    }

    /// The processes that are not in `other`, in this group's order.
    pub fn difference(&self, other: &Self) -> Self {
        self.select(self.ranks_in(other, false))
    }

    /// The processes of `ranks`, in that order.
    pub fn include(&self, ranks: &[u32]) -> Result<Self> {
        self.mark(ranks)?;
        Ok(self.select(ranks.iter().copied()))
    }

    /// All processes but those of `ranks`.
    pub fn exclude(&self, ranks: &[u32]) -> Result<Self> {
        let marked = self.mark(ranks)?;
        Ok(self.select((0..self.size()).filter(|&rank| !marked[rank as usize])))
    }

    /// The ranks that `ranges` stand for, to include or exclude.
    pub fn expand(&self, ranges: &[RankRange]) -> Result<Vec<u32>> {
        let mut ranks = Vec::new();
        for (index, range) in ranges.iter().enumerate() {
            let [first, last, stride] = [range.first, range.last, range.stride].map(i64::from);
            let invalid =
                |why| error!(Arg, "ranges[{index}] is ({first}, {last}, {stride}), {why}");
            if stride == 0 || (last - first) * stride < 0 {
                return Err(invalid("whose stride never leads from the first rank to the last"));
            }
            let steps = (last - first) / stride;
            self.check_rank(first)?;
            self.check_rank(first + steps * stride)?;
            ranks.extend((0..=steps).map(|step| (first + step * stride) as u32));
            if ranks.len() > self.size() as usize {
                return Err(invalid("which repeats a rank of an earlier range"));
            }
        }
        Ok(ranks)
    }

    fn select(&self, ranks: impl Iterator<Item = u32>) -> Self {
        Self::new(self.members.select(ranks), self.session.clone())
    }

    /// Our ranks whose processes are, or are not, in `other`.
    fn ranks_in(&self, other: &Self, wanted: bool) -> impl Iterator<Item = u32> {
        let found = self.members.iter().map(|process| other.members.position(process).is_some());
        (0..).zip(found).filter(move |&(_, found)| found == wanted).map(|(rank, _)| rank)
    }

    /// Says of each rank whether it is in `ranks`, which must be distinct.
    fn mark(&self, ranks: &[u32]) -> Result<Vec<bool>> {
        let mut marked = vec![false; self.size() as usize];
        for &rank in ranks {
            self.check_rank(rank.into())?;
            if std::mem::replace(&mut marked[rank as usize], true) {
                bail!(Rank, "rank {rank} is listed twice");
            }
        }
        Ok(marked)
    }

    fn check_rank(&self, rank: i64) -> Result<()> {
        if !(0..self.size().into()).contains(&rank) {
            bail!(Rank, "rank {rank} is listed, but the group has {} processes", self.size());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use ferrule_base::JobId;
    use ferrule_engine::Job;

    use super::*;
    use crate::error::Class;

    fn launch(size: u32) -> Group {
        Group::new(Members::whole(&Job::new(JobId::random(), size, HashMap::new())), None)
    }

    fn ranks(group: &Group) -> Vec<u32> {
        group.members.iter().map(|process| process.rank).collect()
    }

    #[test]
    fn set_operations_keep_the_order_of_the_first_group() {
        let all = launch(6);
        let (a, b) = (all.include(&[4, 0, 2]).unwrap(), all.include(&[2, 5, 4]).unwrap());
        assert_eq!(ranks(&a.union(&b)), [4, 0, 2, 5]);
        assert_eq!(ranks(&a.intersection(&b)), [4, 2]);
        assert_eq!(ranks(&a.difference(&b)), [0]);
        assert_eq!(a.compare(&all.exclude(&[1, 3, 5]).unwrap()), Likeness::Similar);
    }

    #[test]
    fn equal_ranks_of_two_launches_are_different_processes() {
        let (a, b) = (launch(2), launch(2));
        assert_eq!(a.compare(&b), Likeness::Unequal);
        assert_eq!(b.translate(1, &a.union(&b)), Ok(Some(3)));
    }

    #[test]
    fn a_range_may_end_outside_the_group_if_no_rank_does() {
        let expand = |first, last, stride| {
            launch(8).expand(&[RankRange { first, last, stride }]).map_err(|error| error.class())
        };
        assert_eq!(expand(1, 9, 3), Ok(vec![1, 4, 7]));
        assert_eq!(expand(7, 0, -4), Ok(vec![7, 3]));
        assert_eq!(expand(0, i32::MAX, 1), Err(Class::Rank));
        assert_eq!(expand(3, 1, 1), Err(Class::Arg));
        assert_eq!(expand(1, 1, 0), Err(Class::Arg));
    }
}
