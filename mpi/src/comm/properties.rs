//! What a program can set on a communicator: name, hints, error handler and attributes.

use super::Comm;
use crate::attribute::{Attributed, Attributes};
use crate::errhandler::{ErrorHandler, Subject};
use crate::error::Result;
use crate::info::{Info, memory_kinds};
use crate::object::Alias;
use crate::session::Session;

/// Promises that a program can make. They are reported back, and nothing here depends on them.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

#[derive(Default)]
pub struct Properties {
    name: Box<str>,
    assertions: [bool; ASSERTIONS.len()],
    error_handler: ErrorHandler,
}

impl Comm {
    /// Empty unless it was set.
    pub fn name(&self) -> String {
        self.0.properties.lock().name.to_string()
    }

    /// Blanks at the end are dropped.
    pub fn set_name(&self, name: &str) {
        self.set_name_in(crate::runtime::engine(), name);
    }

    pub(super) fn set_name_in(&self, engine: &ferrule_engine::Engine, name: &str) {
        let name = name.trim_end_matches(' ');
        engine.name_context(self.context(), name);
        self.0.properties.lock().name = name.into();
    }

    /// The hints in force.
    pub fn info(&self) -> Info {
        let info = Info::from_iter(ASSERTIONS.iter().zip(self.0.properties.lock().assertions));
        let (key, kinds) = memory_kinds();
        info.set(key, kinds);
        info
    }

    /// Changes the hints that `info` has and that we know.
    pub fn set_info(&self, info: &Info) {
        for (key, asserted) in ASSERTIONS.iter().zip(&mut self.0.properties.lock().assertions) {
            *asserted = info.flag(key).unwrap_or(*asserted);
        }
    }

    /// What the bindings do when a call on this communicator fails.
    pub fn error_handler(&self) -> ErrorHandler {
        self.0.properties.lock().error_handler.clone()
    }

    /// Fails for a handler of another kind of object.
    pub fn set_error_handler(&self, handler: ErrorHandler) -> Result<()> {
        handler.check_suits(Subject::Comm)?;
        self.0.properties.lock().error_handler = handler;
        Ok(())
    }

    /// What the bindings know it by.
    pub fn alias(&self) -> &Alias {
        &self.0.alias
    }

    /// Gives a new communicator what all that are made from `parent` get.
    pub(crate) fn heir_of(self, parent: &Self) -> Self {
        self.0.properties.lock().error_handler = parent.error_handler();
        self.in_session(parent.session())
    }

    pub(super) fn in_session(self, session: Option<&Session>) -> Self {
        if let Some(session) = session {
            self.0.session.get_or_init(|| session.clone());
            session.add(&self);
        }
        self
    }
}

impl Attributed for Comm {
    fn attributes(&self) -> &Attributes<Self> {
        &self.0.attributes
    }
}
