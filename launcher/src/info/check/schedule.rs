//! Which nodes meet in which round, and until when.
//!
//! A node's *place* is its number in the ring. All nodes leave `MPI_Init` at about the same time,
//! so they agree on the deadlines without a message.

use std::time::{Duration, Instant};

pub struct Schedule {
    /// The first rank of each node, by place.
    ranks: Vec<u32>,
    start: Instant,
    round: Duration,
}

/// One node's part in the measurement of a pair.
pub struct Turn {
    /// The places of the pair, in the order of the ring.
    pub ends: [usize; 2],
    /// We are the first of them.
    pub leads: bool,
    pub peer: u32,
    pub deadline: Instant,
}

impl Schedule {
    pub fn new(ranks: Vec<u32>, round: Duration) -> Self {
        Self { ranks, start: Instant::now(), round }
    }

    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }

    pub fn place_of(&self, rank: u32) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    /// In the order of their rounds.
    pub fn turns(&self, place: usize) -> impl Iterator<Item = Turn> {
        let count = self.ranks.len();
        let mut ours = Vec::from_iter(pairs(count).filter(|ends| ends.contains(&place)));
        ours.sort_by_key(|&ends| round_of(ends));
        ours.into_iter().map(move |ends| {
            let leads = ends[0] == place;
            let deadline = self.start + self.round * (round_of(ends) + 1);
            Turn { ends, leads, peer: self.ranks[ends[usize::from(leads)]], deadline }
        })
    }

    /// The time at which so many more rounds would be over, after the last real one.
    pub fn after_rounds(&self, more: f64) -> Instant {
        let rounds = pairs(self.ranks.len()).map(|ends| round_of(ends) + 1).max().unwrap_or(0);
        self.start + self.round.mul_f64(f64::from(rounds) + more)
    }
}

/// Each node with the next one.
pub fn pairs(nodes: usize) -> impl Iterator<Item = [usize; 2]> {
    let count = if nodes > 2 { nodes } else { nodes - 1 };
    (0..count).map(move |place| [place, (place + 1) % nodes])
}

/// A node is in one pair at a time. The pair that closes an odd ring needs a round of its own.
fn round_of([first, second]: [usize; 2]) -> u32 {
    if second == 0 && first % 2 == 0 { 2 } else { (first % 2) as u32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_ring_takes_three_rounds_at_most_and_both_ends_agree() {
        for count in [1, 2, 3, 4, 5, 100, 101] {
            let schedule = Schedule::new((0..count).collect(), Duration::from_secs(1));
            assert!(schedule.after_rounds(0.0) <= schedule.start + Duration::from_secs(3));
            for place in 0..count as usize {
                let turns = Vec::from_iter(schedule.turns(place));
                assert_eq!(turns.len(), 2.min(count as usize - 1));
                assert!(turns.is_sorted_by(|one, next| one.deadline < next.deadline));
                for ours in turns {
                    let mut theirs = schedule.turns(ours.peer as usize);
                    let theirs = theirs.find(|it| it.peer as usize == place).unwrap();
                    assert!(theirs.deadline == ours.deadline && theirs.leads != ours.leads);
                }
            }
        }
    }
}
