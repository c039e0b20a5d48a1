//! Runs a file's collective calls one at a time, in the order in which they were made.

use std::collections::BTreeMap;

use ferrule_engine::Lock;

use crate::error::Result;
use crate::request::future::{Polling, until};
use crate::request::{Cause, Waker};
use crate::runtime::engine;

#[derive(Default)]
pub(super) struct CallQueue(Lock<State>);

#[derive(Default)]
struct State {
    issued: usize,
    /// The ticket whose call may run.
    current: usize,
    /// By ticket.
    waiting: BTreeMap<usize, Waker>,
    /// A later call could match the messages that were meant for an aborted one, so it fails too.
    aborted: Option<Cause>,
}

impl CallQueue {
    /// It must be passed to [`Self::run`].
    pub fn ticket(&self) -> usize {
        let issued = &mut self.0.lock().issued;
        std::mem::replace(issued, *issued + 1)
    }

    /// Does `work` once that of all earlier tickets is done.
    pub async fn run<T>(&self, ticket: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
        until(|polling| self.0.lock().admit(ticket, polling)).await?;
        let result = work.await;
        let aborted = until(|polling| Some(polling.aborted.clone())).await;
        let state = &mut *self.0.lock();
        state.current += 1;
        if let Some(cause) = aborted {
            state.abort(cause);
        }
        match state.waiting.remove(&state.current) {
            Some(next) => engine().wake(next),
            // A blocking call in another thread has no waker.
            None => engine().notify(),
        }
        result
    }
}

impl State {
    fn admit(&mut self, ticket: usize, polling: &Polling) -> Option<Result<(), Cause>> {
        if let Some(cause) = &polling.aborted {
            self.abort(cause.clone());
        }
        if self.aborted.is_none() && self.current != ticket {
            self.waiting.extend(polling.waker.map(|waker| (ticket, waker)));
            return None;
        }
        Some(self.aborted.clone().map_or(Ok(()), Err))
    }

    fn abort(&mut self, cause: Cause) {
        self.aborted.get_or_insert(cause);
        std::mem::take(&mut self.waiting).into_values().for_each(|waker| engine().wake(waker));
    }
}
