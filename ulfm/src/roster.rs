//! Which ranks take part, as far as one of them knows, and the two graphs over those.
//!
//! Both join a rank to those a power of two above it, so they share their links. Both close up
//! around a rank that is *absent*: one that has failed, or has answered that it is gone.

use std::collections::BTreeSet;

pub struct Roster {
    me: u32,
    size: u32,
    absent: BTreeSet<u32>,
    /// In the order in which we have heard of them.
    failed: Vec<u32>,
}

impl Roster {
    pub fn new(me: u32, size: u32) -> Self {
        Self { me, size, absent: BTreeSet::new(), failed: Vec::new() }
    }

    pub fn me(&self) -> u32 {
        self.me
    }

    pub fn failed(&self) -> &[u32] {
        &self.failed
    }

    pub fn has_gone(&self) -> bool {
        self.absent.len() > self.failed.len()
    }

    pub fn is_present(&self, rank: u32) -> bool {
        rank < self.size && !self.absent.contains(&rank)
    }

    /// Whether that is new.
    pub fn note_gone(&mut self, rank: u32) -> bool {
        rank != self.me && rank < self.size && self.absent.insert(rank)
    }

    /// Whether that is new.
    pub fn note_failed(&mut self, rank: u32) -> bool {
        self.note_gone(rank);
        let is_new = self.absent.contains(&rank) && !self.failed.contains(&rank);
        self.failed.extend(is_new.then_some(rank));
        is_new
    }

    /// Whom we pass news to. The first is the next rank that is present, so all are reached.
    pub fn neighbours(&self) -> Vec<u32> {
        let at = |distance| (self.me + distance) % self.size;
        let powers = (0..u32::BITS).map(|bit| 1 << bit).take_while(|&it| it < self.size);
        let next = |least| (least..self.size).map(at).find(|&rank| self.is_present(rank));
        let mut neighbours = Vec::from_iter(powers.filter_map(next));
        neighbours.dedup();
        neighbours
    }

    /// The nearest ancestor in the binomial tree, or else the root, which is the lowest rank.
    pub fn parent(&self) -> Option<u32> {
        let ancestors = std::iter::successors(Some(self.me), |&it| (it > 0).then(|| it & (it - 1)));
        ancestors.skip(1).chain(0..self.me).find(|&rank| self.is_present(rank))
    }

    /// Those whose [`Self::parent`] we are.
    pub fn children(&self) -> Vec<u32> {
        let mut children = Vec::new();
        self.add_children(if self.parent().is_some() { self.me } else { 0 }, &mut children);
        children
    }

    fn add_children(&self, of: u32, children: &mut Vec<u32>) {
        let below = (0..of.trailing_zeros()).map(|bit| of + (1 << bit));
        for child in below.take_while(|&child| child < self.size) {
            match self.is_present(child) && child != self.me {
                true => children.push(child),
                false => self.add_children(child, children),
            }
        }
    }
}
