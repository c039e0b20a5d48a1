//! One rank's part in a collective, as a list of steps.
//!
//! Steps are taken in order. A send or a receive only starts its transfer, which a later `Wait`
//! ends. Transfers between two ranks pair up in the order in which they were started.
//!
//! Invariant: no step writes bytes that an open transfer uses, or reads bytes that one writes.
//! [`Builder`] keeps it by inserting the waits, so an algorithm reads as a sequential program.

mod builder;
mod span;

use serde::{Deserialize, Serialize};

pub use self::builder::{Builder, Team};
pub use self::span::{Blocks, Space, Span};

/// A rank of the local group, or the local size plus a rank of the remote group.
pub type Peer = u32;

/// Names a transfer while it is open.
pub type Slot = u32;

/// A cell's first byte is the length of its data, or this.
pub const NOT_IN_CELL: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Send {
        to: Peer,
        data: Span,
        slot: Slot,
    },
    Receive {
        from: Peer,
        data: Span,
        slot: Slot,
    },
    /// Fills a *cell* with the length of `data` and its bytes, if they fit. Otherwise the cell says
    /// that they follow in a message of their own. So only the sender decides a block's way.
    Wrap {
        data: Span,
        cell: Span,
    },
    /// Takes `data` out of a cell, or else starts to receive it.
    Unwrap {
        cell: Span,
        from: Peer,
        data: Span,
        slot: Slot,
    },
    Wait(Slot),
    /// The spans may overlap if `to` starts first.
    Copy {
        from: Span,
        to: Span,
    },
    /// `into` is one of the operands, or apart from both.
    Reduce {
        left: Span,
        right: Span,
        into: Span,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub steps: Vec<Step>,
    /// Bytes of temporary memory.
    pub scratch: usize,
    pub slots: usize,
}

impl Schedule {
    /// An all-to-all has a few steps for each rank. In a very large job it is built anew for each
    /// call, which takes about as long as running it.
    pub fn is_worth_keeping(&self) -> bool {
        const MOST_BYTES: usize = 2 << 20;
        size_of_val(&*self.steps) <= MOST_BYTES
    }
}
