//! What a program can ask of a window, and set on it.

use super::{Flavor, Target, Window};
use crate::attribute::{Attributed, Attributes};
use crate::bail;
use crate::errhandler::{ErrorHandler, Subject};
use crate::error::Result;
use crate::group::Group;
use crate::info::{Info, memory_kinds};
use crate::object::Alias;
use crate::request::Peer;

/// The standard's hints and their defaults. They are reported back; a window always gives the
/// strongest guarantees.
const HINTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];

#[derive(Default)]
pub(super) struct Properties {
    name: String,
    hints: [Option<String>; HINTS.len()],
    error_handler: ErrorHandler,
}

/// One rank's part of a window, in this process's memory.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Null if it is not mapped here, or is empty and need not be contiguous.
    pub base: *mut u8,
    /// In bytes. Zero if it is not mapped here.
    pub size: usize,
    /// The bytes that one unit of displacement stands for.
    pub unit: usize,
}

impl From<&Target> for Part {
    fn from(target: &Target) -> Self {
        let (base, size) = target.mapped().map_or((0, 0), |base| (base, target.size));
        Self { base: std::ptr::with_exposed_provenance_mut(base), size, unit: target.unit }
    }
}

impl Window {
    /// Where its memory comes from.
    pub fn flavor(&self) -> Flavor {
        self.0.flavor
    }

    /// This rank's part.
    pub fn own_part(&self) -> Part {
        self.myself().into()
    }

    /// A rank's part. [`Peer::Null`] stands for the first that is not empty.
    pub fn part(&self, rank: Peer) -> Result<Part> {
        if self.0.flavor == Flavor::Dynamic {
            bail!(RmaFlavor, "a dynamic window has no memory to share");
        }
        let mut all = self.0.targets.iter();
        Ok(match super::access::rank_of(rank)? {
            // Among contiguous parts, even an empty one has a place that programs count from.
            Some(rank) => match Part::from(self.target(rank)?) {
                part if part.size == 0
                    && self.info().flag("alloc_shared_noncontig") == Some(true) =>
                {
                    Part { base: std::ptr::null_mut(), ..part }
                }
                part => part,
            },
            None => all.find(|target| target.size > 0).unwrap_or(self.myself()).into(),
        })
    }

    /// Its ranks.
    pub fn group(&self) -> Group {
        self.0.comm.group()
    }

    /// A target's rank in this process's own world, if it is a target and has one.
    #[doc(hidden)]
    pub fn world_rank_of(&self, target: u32) -> Option<u32> {
        self.0.comm.world_rank_of_peer(target)
    }

    /// Empty unless it was set.
    pub fn name(&self) -> String {
        self.0.properties.lock().name.clone()
    }

    /// Blanks at the end are dropped.
    pub fn set_name(&self, name: &str) {
        self.0.properties.lock().name = name.trim_end_matches(' ').to_owned();
    }

    /// The hints in force.
    pub fn info(&self) -> Info {
        let properties = self.0.properties.lock();
        let hints = HINTS.iter().zip(&properties.hints);
        let hints =
            hints.map(|(&(key, default), value)| (key, value.as_deref().unwrap_or(default)));
        hints.chain([memory_kinds()]).collect()
    }

    /// Changes the hints that `info` has and that we know.
    pub fn set_info(&self, info: &Info) {
        for ((key, _), value) in HINTS.iter().zip(&mut self.0.properties.lock().hints) {
            *value = info.get(key).or(value.take());
        }
    }

    /// What the bindings do when a call on this window fails.
    pub fn error_handler(&self) -> ErrorHandler {
        self.0.properties.lock().error_handler.clone()
    }

    /// Fails for a handler of another kind of object.
    pub fn set_error_handler(&self, handler: ErrorHandler) -> Result<()> {
        handler.check_suits(Subject::Window)?;
        self.0.properties.lock().error_handler = handler;
        Ok(())
    }

    /// What the bindings know it by.
    pub fn alias(&self) -> &Alias {
        &self.0.alias
    }
}

impl Attributed for Window {
    fn attributes(&self) -> &Attributes<Self> {
        &self.0.attributes
    }
}
