//! Memory that peers may get and put.

use std::io;

use ferrule_transports::Key;

use super::{Engine, Worker};
use crate::endpoint::Trouble;
use crate::request::Stage;

/// Peers may get and put the memory until this is dropped, which takes the engine's lock.
pub struct Registration {
    engine: &'static Engine,
    index: usize,
    key: Key,
}

impl Registration {
    /// Of `len` bytes at `base`. `None` where no transport has RDMA.
    ///
    /// # Safety
    ///
    /// While the result lives, the memory must stay mapped and may change at any time.
    pub unsafe fn new(engine: &'static Engine, base: *mut u8, len: usize) -> Option<Self> {
        let start = base.expose_provenance();
        engine.with(|Worker { transports, protocols, .. }| {
            // SAFETY: the caller's promise.
            let registration = unsafe { transports.register(start..start + len) }?;
            let key = registration.key();
            Some(Self { engine, index: protocols.registered.add(registration), key })
        })
    }

    pub fn key(&self) -> Key {
        self.key
    }
}

impl Drop for Registration {
    /// A peer that is still at it by frames loses its link, as it would to the adapter.
    fn drop(&mut self) {
        let names_it = |stage| matches!(stage, Stage::Serving(_, it) if it as usize == self.index);
        let _ended_without_the_lock = self.engine.update(|worker| {
            let requests = &worker.protocols.requests;
            let late = requests.find_all(names_it).into_iter().map(|it| requests.stage(it));
            let registration = worker.protocols.registered.remove(self.index);
            for id in Vec::from_iter(late.filter_map(Stage::endpoint)) {
                let cause = io::Error::other("it has accessed a window that is being freed");
                worker.protocols.endpoints.add_to_backlog(id).note(Trouble::Violation, cause);
                worker.advance(id, &mut false);
            }
            registration
        });
    }
}
