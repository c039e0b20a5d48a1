//! What members say to each other.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Counts a communicator's agreements.
pub type Number = u64;

/// The state of a communicator. It only gets worse, and what one survivor knows, all come to know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Sound,
    /// A rank has given up a collective, because of a failure.
    Broken,
    Revoked,
    /// Its processes are to exit with this code.
    Aborted(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message<T> {
    /// With the failed ranks that the sender has not named to this recipient before.
    News(Condition, Vec<u32>),
    /// The sender waits for the recipient's contribution, or for a decision that it knows.
    Ask(Number),
    /// That of the sender's whole subtree.
    Contribution(Number, Value<T>),
    Decision(Number, Value<T>),
    /// The sender has failed to create the communicator, or has no more use for it.
    Gone,
}

/// The contributions of some ranks. Merging one twice changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value<T> {
    /// Combined by bitwise AND. There is one for each group of an intercommunicator.
    pub flags: [i32; 2],
    /// By rank, ascending. A rank need not give one.
    pub parts: Vec<(u32, T)>,
    /// Those that any contributor knew to have failed.
    pub failed: BTreeSet<u32>,
    /// Those whose failure every contributor has acknowledged.
    pub acknowledged: BTreeSet<u32>,
    /// A rank that lives does not have the communicator.
    pub has_gone: bool,
    /// No contributor still needs the decision of an earlier agreement.
    pub(crate) oldest_open: Number,
}

impl<T> Value<T> {
    pub(crate) fn merge(&mut self, other: Self) {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        self.parts.extend(other.parts);
        self.parts.sort_by_key(|&(rank, _)| rank);
        self.parts.dedup_by_key(|&mut (rank, _)| rank);
        self.failed.extend(other.failed);
        self.acknowledged.retain(|rank| other.acknowledged.contains(rank));
        self.has_gone |= other.has_gone;
        self.oldest_open = self.oldest_open.min(other.oldest_open);
    }

    /// The first failure that some contributor has not acknowledged.
    pub fn unacknowledged(&self) -> Option<u32> {
        self.failed.difference(&self.acknowledged).next().copied()
    }
}
