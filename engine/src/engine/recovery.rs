//! Changes links while the program computes.

use ferrule_base::abort_on_panic;

use super::{Engine, Worker};
use crate::error::Error;
use crate::lock;
use crate::operation::{Operation, Waker};

/// It does nothing itself. While it runs in the background, the service thread makes the passes
/// that the program does not, so the peers of links that are changing need not wait for us.
pub struct Recovery(&'static Engine);

impl Recovery {
    /// Has one run whenever a link gets a successor.
    pub fn enable(engine: &'static Engine) {
        let start = move || {
            if engine.update(|worker| worker.links.start_recovery()) {
                engine.spawn_in_background(Self(engine));
            }
        };
        engine.service.on_successor(Box::new(move || abort_on_panic(|| lock::with_threads(start))));
    }
}

impl Operation for Recovery {
    type Output = ();

    fn poll(&mut self, waker: Option<Waker>) -> Option<()> {
        let Worker { links, protocols, scheduler, .. } = &mut *self.0.worker.lock();
        waker.into_iter().for_each(|waker| scheduler.wake_on_each_pass(waker));
        links.finish_recovery(&protocols.endpoints).then_some(())
    }

    fn abort(&mut self, _: Error) {}
}
