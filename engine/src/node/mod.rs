//! Memory that ranks of one node map together, and waiting for each other's stores to it.
//!
//! Collectives and windows describe what they need in a [`Layout`], and get a [`NodeMemory`]. Its
//! [`WaitTable`] lets a member sleep until another has stored something. This module uses only the
//! engine's public methods, and the rest of the engine does not use it.

mod layout;
mod mapping;
mod memory;
mod wait;

pub use self::layout::{Layout, page_size};
pub use self::memory::{NodeError, NodeGroup, NodeMemory};
pub use self::wait::WaitTable;
