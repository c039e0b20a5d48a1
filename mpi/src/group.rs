//! Ordered sets of processes.

use ferrule_engine::Members;

use crate::runtime::engine;

/// An ordered set of processes, of any jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group(pub(crate) Members);

impl Group {
    pub fn size(&self) -> u32 {
        self.0.len()
    }

    /// This process's place in the group.
    pub fn rank(&self) -> Option<u32> {
        if self.0.is_empty() { None } else { self.0.position(engine().id()) }
    }
}
