//! Agrees on closing a link, even if either end changes its mind meanwhile.
//!
//! An end that has no use for the link sends `Propose`, and may take that back with `Withdraw`. Once
//! both have proposed, each sends `Agree`, naming the proposal that it answers, and sends nothing
//! more unless that is withdrawn. So when both agreements stand, no frame is on its way.
//!
//! A proposal is no notice of an exit: the peer may not have made its communicator yet, or may be our
//! only sign of life from its job. A process that finalizes sends `Exiting` first.

use crate::packet::Close;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Closing {
    /// How often we have withdrawn a proposal.
    round: u32,
    proposed: bool,
    /// The peer's round, while its proposal stands.
    peer_proposal: Option<u32>,
    agreed: bool,
    peer_agreed: bool,
    said_exiting: bool,
    heard_exiting: bool,
}

impl Closing {
    /// What to say now, if anything. Call it until there is nothing.
    pub fn next_message(&mut self, wanted: bool) -> Option<Close> {
        match (self.proposed, self.peer_proposal) {
            _ if self.agreed => None,
            (true, _) if wanted && !self.peer_agreed => {
                (self.proposed, self.round) = (false, self.round.wrapping_add(1));
                self.said_exiting = false;
                Some(Close::Withdraw)
            }
            (true, Some(their_round)) => {
                self.agreed = true;
                Some(Close::Agree(their_round))
            }
            (false, _) if !wanted => {
                self.proposed = true;
                Some(Close::Propose(self.round))
            }
            _ => None,
        }
    }

    /// What a process that finalizes has to say before any next message.
    pub fn announce_exit(&mut self) -> Option<Close> {
        (!self.agreed && !std::mem::replace(&mut self.said_exiting, true)).then_some(Close::Exiting)
    }

    pub fn receive(&mut self, message: Close) {
        match message {
            Close::Propose(round) => self.peer_proposal = Some(round),
            Close::Withdraw => {
                (self.peer_proposal, self.agreed, self.heard_exiting) = (None, false, false);
            }
            Close::Agree(round) => self.peer_agreed = round == self.round,
            Close::Exiting => self.heard_exiting = true,
        }
    }

    /// Messages wait while this holds, until the proposal is withdrawn or a new link opens.
    pub fn has_proposed(&self) -> bool {
        self.proposed
    }

    pub fn has_agreed(&self) -> bool {
        self.agreed
    }

    /// If the peer goes away now, that is no failure. `job_is_used` says that a context names its
    /// job.
    pub fn peer_may_leave(&self, job_is_used: bool) -> bool {
        self.peer_proposal.is_some() && (self.heard_exiting || self.proposed || !job_is_used)
    }

    /// Whether we have said all that the peer needs to hear before we exit.
    pub fn is_ready_to_exit(&self) -> bool {
        self.proposed && (self.said_exiting || self.agreed)
    }

    pub fn peer_is_exiting(&self) -> bool {
        self.heard_exiting
    }

    /// Whether either end has said that it may exit.
    pub fn has_notice_of_exit(&self) -> bool {
        self.said_exiting || self.heard_exiting
    }

    pub fn is_complete(&self) -> bool {
        self.agreed && self.peer_agreed
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[derive(Clone, Default, PartialEq, Eq, Hash)]
    struct End {
        closing: Closing,
        /// It wants the link after an even number of changes of mind.
        changes: u32,
        incoming: Vec<Close>,
    }

    const CHANGES: u32 = 5;

    /// Every state that one step of `me` leads to.
    fn steps(ends: &[End; 2], me: usize) -> Vec<[End; 2]> {
        let mut next = [ends.clone(), ends.clone(), ends.clone()];
        next[0][me].changes = (ends[me].changes + 1).min(CHANGES);
        let message = next[1][me].closing.next_message(ends[me].changes.is_multiple_of(2));
        next[1][1 - me].incoming.extend(message);
        if !ends[me].incoming.is_empty() {
            let message = next[2][me].incoming.remove(0);
            next[2][me].closing.receive(message);
        }
        next.into_iter().filter(|next| next != ends).collect()
    }

    #[test]
    fn in_every_race_an_end_closes_only_when_the_other_is_silent_for_good() {
        let mut pending = vec![<[End; 2]>::default()];
        let mut seen = HashSet::new();
        while let Some(ends) = pending.pop() {
            for (me, other) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                if me.closing.is_complete() {
                    assert!(other.closing.agreed && me.incoming.is_empty());
                }
            }
            let next = [steps(&ends, 0), steps(&ends, 1)].concat();
            if next.is_empty() {
                assert!(ends.iter().all(|end| end.closing.is_complete()));
            }
            pending.extend(next.into_iter().filter(|next| seen.insert(next.clone())));
        }
    }
}
