//! The indices by which the engine's modules name each other's entries.

use serde::{Deserialize, Serialize};

/// An endpoint and its link share one index.
pub type EndpointId = ferrule_transports::LinkId;

/// This process's own endpoint, which never has a link.
pub const SELF: EndpointId = ferrule_transports::LinkId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u32);

impl RequestId {
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A slot, and in the top bits how often it was reused, which keeps a message that was never
/// received from turning up in a later communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContextId(pub u32);

impl ContextId {
    const SLOT_BITS: u32 = 24;

    pub(crate) fn first_in(slot: usize) -> Self {
        assert!(slot < 1 << Self::SLOT_BITS, "more than 16 million communicators are alive");
        Self(slot as u32)
    }

    /// The id of the next context in the same slot.
    pub(crate) fn successor(self) -> Self {
        Self(self.0.wrapping_add(1 << Self::SLOT_BITS))
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        (self.0 & ((1 << Self::SLOT_BITS) - 1)) as usize
    }
}
