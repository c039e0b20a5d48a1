//! A file's nonblocking accesses, from their start until the program has learnt their results.
//!
//! A program may free a request, or never complete it. A failure then stays here, and the next sync
//! or close reports it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::File;
use crate::error::{Error, Result};
use crate::request::{Request, Status, future, wait_until};
use crate::runtime::engine;

#[derive(Clone, Default)]
pub(super) struct Outstanding(Arc<Mutex<Accesses>>);

#[derive(Default)]
struct Accesses {
    started: u64,
    /// By the order of their starts: `None` while one runs, and then its failure if it has one.
    unreported: BTreeMap<u64, Option<Error>>,
}

impl Outstanding {
    /// Waits for the accesses that have been started, and returns [`Self::take_failure`].
    pub fn settle(&self) -> Result<()> {
        let started = self.0.lock().started;
        let have_ended = || self.0.lock().unreported.range(..started).all(|(_, it)| it.is_some());
        wait_until(|| have_ended().then_some(()));
        self.take_failure()
    }

    /// Returns the first failure that the program has not learnt of, and forgets them all.
    pub fn take_failure(&self) -> Result<()> {
        let mut first = None;
        self.0.lock().unreported.retain(|_, failure| {
            first = first.take().or(failure.clone());
            failure.is_none()
        });
        first.map_or(Ok(()), |error| {
            let message = format_args!("an earlier nonblocking access failed: {error}");
            Err(Error::new(error.class(), message))
        })
    }
}

impl File {
    /// Starts `access`, and has it advance inside every call that waits or tests.
    pub(super) fn start(
        &self,
        access: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Request {
        let outstanding = self.0.outstanding.clone();
        let number = {
            let Accesses { started, unreported } = &mut *outstanding.0.lock();
            *started += 1;
            unreported.insert(*started - 1, None);
            *started - 1
        };
        let file = self.0.clone();
        let request = future::spawn(async move {
            let ended = access.await;
            match &ended {
                Ok(_) => file.outstanding.0.lock().unreported.remove(&number),
                Err(error) => {
                    file.outstanding.0.lock().unreported.insert(number, Some(error.clone()))
                }
            };
            // Another thread may be waiting in `settle`.
            engine().notify();
            ended
        });
        request.on_report(move || drop(outstanding.0.lock().unreported.remove(&number)))
    }
}
