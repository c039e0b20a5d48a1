//! Measures a thread's waiting, and finds whom it was for.
//!
//! The library tells of moments at which the thread is idle. Time between two moments of one
//! stretch is waiting. It is charged to whatever was awaited at the start of the stretch and is no
//! longer awaited after it, so a receive that stays posted through a barrier is charged nothing.

/// A moment in a stretch of waiting in which nothing moves. The end of the stretch is not told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The first, after one round of spins.
    Begins,
    /// After another round.
    Spins,
    /// Before or after a yield or a sleep.
    Pauses,
}

/// Whom a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Rank(u32),
    /// The call does not name it.
    Any,
    /// A process of another job, or the system.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// Tells those with the same peer apart.
    pub id: u32,
    pub peer: Peer,
    /// Its data is under way, and needs nothing more of the peer.
    pub is_moving: bool,
}

/// Times are in ticks.
#[derive(Default)]
pub struct Waits {
    /// The last moment of this call.
    last: Option<u64>,
    /// How long the last round of spins took. A stretch starts and ends with one that is not told.
    round: u64,
    longest_round: u64,
    /// Waiting that is not charged to anybody yet.
    open: u64,
    awaited: Vec<Awaited>,
    /// What is awaited now. Between calls it is kept only for its memory.
    next: Vec<Awaited>,
}

impl Waits {
    /// A round of spins is taken to last `round` until one is measured, and never longer than
    /// `longest_round`.
    pub fn new(round: u64, longest_round: u64) -> Self {
        Self { round, longest_round, ..Self::default() }
    }

    /// `look` adds what is awaited now, and `charge` takes waiting that has found its cause.
    pub fn note(
        &mut self,
        (moment, now): (Moment, u64),
        call_start: u64,
        look: impl FnOnce(&mut Vec<Awaited>),
        charge: impl FnMut(Awaited, u64),
    ) {
        let last = self.last.replace(now);
        let elapsed = now.saturating_sub(last.unwrap_or(call_start));
        if moment == Moment::Begins || last.is_none() {
            self.settle(look, charge);
            self.open += elapsed.min(self.round * if last.is_some() { 2 } else { 1 });
        } else {
            self.open += elapsed;
            if moment == Moment::Spins {
                self.round = elapsed.min(self.longest_round);
            }
        }
    }

    /// Ends a call that has waited.
    pub fn finish(
        &mut self,
        now: u64,
        look: impl FnOnce(&mut Vec<Awaited>),
        charge: impl FnMut(Awaited, u64) + Copy,
    ) {
        self.open += now.saturating_sub(self.last.take().unwrap_or(now)).min(self.round);
        self.settle(look, charge);
        if self.open > 0 {
            // Nothing has ended, so all of it is still awaited.
            self.share_open(charge);
        }
        self.open = 0;
        self.awaited.clear();
    }

    /// Charges the time of calls that have tested in vain to all that is awaited.
    pub fn charge_tests(
        &mut self,
        time: u64,
        look: impl FnOnce(&mut Vec<Awaited>),
        charge: impl FnMut(Awaited, u64),
    ) {
        self.next.clear();
        look(&mut self.next);
        share(time, &self.next, charge);
    }

    /// Shares out the waiting of a call that has not ended, and changes nothing.
    pub fn share_open(&self, charge: impl FnMut(Awaited, u64)) {
        share(self.open, &self.awaited, charge);
    }

    /// Charges the open time to those that have ended, if any have.
    fn settle(&mut self, look: impl FnOnce(&mut Vec<Awaited>), charge: impl FnMut(Awaited, u64)) {
        self.next.clear();
        look(&mut self.next);
        // Both lists are in the order of their ids.
        let next = &self.next;
        let stays = |it: &Awaited| {
            next.binary_search_by_key(&it.id, |other| other.id).is_ok_and(|at| next[at] == *it)
        };
        self.awaited.retain(|it| !stays(it));
        if !self.awaited.is_empty() {
            share(std::mem::take(&mut self.open), &self.awaited, charge);
        }
        std::mem::swap(&mut self.awaited, &mut self.next);
    }
}

fn share(time: u64, among: &[Awaited], mut charge: impl FnMut(Awaited, u64)) {
    match among {
        [] => charge(Awaited { id: 0, peer: Peer::Other, is_moving: false }, time),
        _ => among.iter().for_each(|&it| charge(it, time / among.len() as u64)),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::Moment::*;
    use super::*;

    /// Each step is a moment, its time, and the ranks that are awaited then. The last ends the call.
    fn charges(steps: &[(Moment, u64, &[u32])]) -> Vec<(Peer, u64)> {
        let (mut waits, charges) = (Waits::new(1, 10), RefCell::new(Vec::new()));
        let charge = |it: Awaited, time| charges.borrow_mut().push((it.peer, time));
        for (index, &(moment, now, ranks)) in steps.iter().enumerate() {
            let awaited = |&id| Awaited { id, peer: Peer::Rank(id), is_moving: false };
            let look = |found: &mut Vec<_>| found.extend(ranks.iter().map(awaited));
            match index + 1 < steps.len() {
                true => waits.note((moment, now), 0, look, charge),
                false => waits.finish(now, look, charge),
            }
        }
        charges.into_inner()
    }

    #[test]
    fn a_receive_that_stays_posted_is_charged_nothing() {
        let steps = [(Begins, 1, &[1, 2][..]), (Pauses, 500, &[]), (Pauses, 501, &[1])];
        assert_eq!(charges(&steps), [(Peer::Rank(2), 501)]);
    }

    #[test]
    fn each_stretch_goes_to_the_peer_that_ends_it_and_copying_to_nobody() {
        let first = [(Begins, 1, &[1, 2][..]), (Pauses, 100, &[])];
        let second = [(Begins, 9000, &[2][..]), (Pauses, 9700, &[]), (Pauses, 50_000, &[])];
        let expected = [(Peer::Rank(1), 100), (Peer::Rank(2), 703)];
        assert_eq!(charges(&[&first[..], &second].concat()), expected);
    }

    #[test]
    fn waiting_for_no_request_is_still_waiting() {
        let steps = [(Begins, 1, &[][..]), (Pauses, 40, &[]), (Pauses, 40, &[])];
        assert_eq!(charges(&steps), [(Peer::Other, 40)]);
    }
}
