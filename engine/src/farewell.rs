//! Agrees on closing a link, even if either end changes its mind meanwhile.
//!
//! An end that has no use for the link says `Unused`, and may take that back with `InUse`. Once
//! both are unused, each says `Goodbye`, naming the `Unused` that it answers, and sends nothing
//! more unless that is taken back. So when both goodbyes stand, no frame is on its way.
//!
//! `Unused` is no notice of an exit: the peer may not have made its communicator yet, or may be our
//! only sign of life from its job. A process that finalizes says `Exiting` first.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Word {
    Unused(u32),
    InUse,
    Goodbye(u32),
    Exiting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Farewell {
    /// How often we took `Unused` back.
    round: u32,
    said_unused: bool,
    /// The peer's round, while it is unused.
    heard_unused: Option<u32>,
    said_goodbye: bool,
    heard_goodbye: bool,
    said_exiting: bool,
    heard_exiting: bool,
}

impl Farewell {
    /// What to say now, if anything. Call it until there is nothing.
    pub fn next_word(&mut self, wanted: bool) -> Option<Word> {
        match (self.said_unused, self.heard_unused) {
            _ if self.said_goodbye => None,
            (true, _) if wanted && !self.heard_goodbye => {
                (self.said_unused, self.round) = (false, self.round.wrapping_add(1));
                self.said_exiting = false;
                Some(Word::InUse)
            }
            (true, Some(their_round)) => {
                self.said_goodbye = true;
                Some(Word::Goodbye(their_round))
            }
            (false, _) if !wanted => {
                self.said_unused = true;
                Some(Word::Unused(self.round))
            }
            _ => None,
        }
    }

    /// What a process that finalizes has to say before any next word.
    pub fn announce_exit(&mut self) -> Option<Word> {
        (!self.said_goodbye && !std::mem::replace(&mut self.said_exiting, true))
            .then_some(Word::Exiting)
    }

    pub fn hear(&mut self, word: Word) {
        match word {
            Word::Unused(round) => self.heard_unused = Some(round),
            Word::InUse => {
                (self.heard_unused, self.said_goodbye, self.heard_exiting) = (None, false, false);
            }
            Word::Goodbye(round) => self.heard_goodbye = round == self.round,
            Word::Exiting => self.heard_exiting = true,
        }
    }

    /// Messages wait while this holds, for this link to revive or for the next.
    pub fn is_unused(&self) -> bool {
        self.said_unused
    }

    /// If the peer goes away now, that is no failure. `job_is_used` says that a context names its
    /// job.
    pub fn peer_may_leave(&self, job_is_used: bool) -> bool {
        self.heard_unused.is_some() && (self.heard_exiting || self.said_unused || !job_is_used)
    }

    /// Whether we have said all that the peer needs to hear before we exit.
    pub fn is_ready_to_exit(&self) -> bool {
        self.said_unused && (self.said_exiting || self.said_goodbye)
    }

    pub fn is_complete(&self) -> bool {
        self.said_goodbye && self.heard_goodbye
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[derive(Clone, Default, PartialEq, Eq, Hash)]
    struct End {
        farewell: Farewell,
        /// It wants the link after an even number of changes of mind.
        changes: u32,
        incoming: Vec<Word>,
    }

    const CHANGES: u32 = 5;

    /// Every state that one step of `me` leads to.
    fn steps(ends: &[End; 2], me: usize) -> Vec<[End; 2]> {
        let mut next = [ends.clone(), ends.clone(), ends.clone()];
        next[0][me].changes = (ends[me].changes + 1).min(CHANGES);
        let word = next[1][me].farewell.next_word(ends[me].changes.is_multiple_of(2));
        next[1][1 - me].incoming.extend(word);
        if !ends[me].incoming.is_empty() {
            let word = next[2][me].incoming.remove(0);
            next[2][me].farewell.hear(word);
        }
        next.into_iter().filter(|next| next != ends).collect()
    }

    #[test]
    fn in_every_race_an_end_closes_only_when_the_other_is_silent_for_good() {
        let mut pending = vec![<[End; 2]>::default()];
        let mut seen = HashSet::new();
        while let Some(ends) = pending.pop() {
            for (me, other) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                if me.farewell.is_complete() {
                    assert!(other.farewell.said_goodbye && me.incoming.is_empty());
                }
            }
            let next = [steps(&ends, 0), steps(&ends, 1)].concat();
            if next.is_empty() {
                assert!(ends.iter().all(|end| end.farewell.is_complete()));
            }
            pending.extend(next.into_iter().filter(|next| seen.insert(next.clone())));
        }
    }
}
