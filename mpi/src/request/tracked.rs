//! The state of a request that stands for an [`Operation`].
//!
//! At first the calls that are given the request poll the operation. Once it is spawned, or freed
//! while it runs, the engine polls it instead, and those calls only look for its result.

use std::any::Any;
use std::sync::Arc;

use ferrule_engine::Lock;

use super::{Cause, Completion, Operation, Waker, poll_on_each_pass};
use crate::bail;
use crate::error::Result;
use crate::runtime::engine;

type Boxed = Box<dyn Operation<Output = Completion>>;

/// A copy of the program's memory, which an operation uses in its place.
#[doc(hidden)]
pub trait Shadow: Send {
    /// A round of a persistent operation is about to begin.
    fn load(&mut self);
    /// A round has ended.
    fn store(&mut self);
}

enum Phase {
    Inactive,
    Running,
    /// Over, but the program has not been told.
    Done(Completion),
}

struct State {
    phase: Phase,
    /// A spawned one is taken out while it is polled, since it may run the program's callbacks.
    operation: Option<Boxed>,
    /// Set if the engine polls the operation.
    waker: Option<Waker>,
    /// No round will follow this one, so the engine can drop the operation after it.
    is_last_round: bool,
    /// Why this round is aborted.
    aborted: Option<Cause>,
    /// The operation has yet to be told of that.
    must_abort: bool,
    on_report: Option<Box<dyn FnOnce() + Send>>,
    shadows: Vec<Box<dyn Shadow>>,
}

struct Shared {
    is_persistent: bool,
    state: Lock<State>,
}

impl State {
    fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    fn abort(&mut self, cause: Cause) {
        if self.is_running() && self.aborted.is_none() {
            (self.aborted, self.must_abort) = (Some(cause), true);
        }
    }

    #[inline]
    fn take_abort(&mut self) -> Option<Cause> {
        std::mem::take(&mut self.must_abort).then(|| self.aborted.clone()).flatten()
    }

    #[inline]
    fn end_round(&mut self, mut completion: Completion) {
        if let Some(cause) = self.aborted.take() {
            completion.error.get_or_insert_with(|| cause.into());
            self.must_abort = false;
        }
        self.shadows.iter_mut().for_each(|shadow| shadow.store());
        self.phase = Phase::Done(completion);
    }
}

#[inline]
fn poll(operation: &mut Boxed, abort: Option<Cause>, waker: Option<Waker>) -> Option<Completion> {
    if let Some(cause) = abort {
        operation.abort(cause);
    }
    operation.poll(waker)
}

/// Polls a spawned operation with no lock held, and returns whether the engine can drop it.
fn poll_spawned(shared: &Lock<State>, waker: Option<Waker>) -> bool {
    let mut state = shared.lock();
    if !state.is_running() {
        return state.is_last_round;
    }
    let Some(mut operation) = state.operation.take() else {
        // The call that starts it is still polling it.
        waker.inspect(|&waker| engine().wake(waker));
        return false;
    };
    let abort = state.take_abort();
    drop(state);
    let completion = poll(&mut operation, abort, waker);
    let mut state = shared.lock();
    state.operation = Some(operation);
    completion.is_some_and(|completion| {
        state.end_round(completion);
        state.is_last_round
    })
}

/// The engine's hold on the operation. A persistent one stays with the engine between its rounds.
struct Spawned(Arc<Shared>);

impl Operation for Spawned {
    type Output = ();

    fn poll(&mut self, waker: Option<Waker>) -> Option<()> {
        poll_spawned(&self.0.state, waker).then_some(())
    }

    fn abort(&mut self, cause: Cause) {
        self.0.state.lock().abort(cause);
    }
}

/// The request's hold on the operation. One thread may cancel it, or mark a partition, while
/// another waits. It is one pointer, so that telling the kinds of request apart takes one comparison.
pub(super) struct Tracked(Arc<Shared>);

impl Tracked {
    pub fn new(operation: Boxed, is_persistent: bool) -> Self {
        let state = State {
            phase: if is_persistent { Phase::Inactive } else { Phase::Running },
            operation: Some(operation),
            waker: None,
            is_last_round: !is_persistent,
            aborted: None,
            must_abort: false,
            on_report: None,
            shadows: Vec::new(),
        };
        Self(Arc::new(Shared { is_persistent, state: Lock::new(state) }))
    }

    /// Hands the operation to the engine, unless a first poll ends it for good.
    pub fn spawn(&self) {
        if self.0.state.lock().waker.is_none() && !poll_spawned(&self.0.state, None) {
            let mut state = self.0.state.lock();
            state.waker = Some(engine().spawn(Spawned(self.0.clone())));
        }
    }

    pub fn on_report(&self, hook: Box<dyn FnOnce() + Send>) {
        self.0.state.lock().on_report = Some(hook);
    }

    pub fn keep_shadow(&self, mut shadow: Box<dyn Shadow>) {
        let state = &mut *self.0.state.lock();
        if matches!(state.phase, Phase::Done(_)) {
            shadow.store();
        }
        state.shadows.push(shadow);
    }

    #[inline(always)]
    pub fn is_persistent(&self) -> bool {
        self.0.is_persistent
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.0.state.lock().phase, Phase::Inactive)
    }

    /// Whether no round is running.
    pub fn poll(&self, waker: Option<Waker>) -> bool {
        let state = &mut *self.0.state.lock();
        if !state.is_running() {
            return true;
        }
        let completion = match state.waker {
            Some(_) => poll_on_each_pass(waker),
            None => {
                let abort = state.take_abort();
                state.operation.as_mut().and_then(|operation| poll(operation, abort, waker))
            }
        };
        completion.map(|completion| state.end_round(completion)).is_some()
    }

    pub fn suspension(&self) -> Option<Cause> {
        self.0.state.lock().operation.as_ref()?.suspension()
    }

    pub fn peek(&self) -> Completion {
        match &self.0.state.lock().phase {
            Phase::Done(completion) => completion.clone(),
            Phase::Inactive | Phase::Running => Completion::default(),
        }
    }

    pub fn finish(&self) -> Completion {
        let State { phase, on_report, .. } = &mut *self.0.state.lock();
        match std::mem::replace(phase, Phase::Inactive) {
            Phase::Done(completion) => {
                if let Some(hook) = on_report.take() {
                    hook();
                }
                completion
            }
            // A spawned operation must still be polled to its end.
            other => {
                *phase = other;
                Completion::default()
            }
        }
    }

    pub fn start(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        let State { phase: Phase::Inactive, operation: Some(operation), shadows, .. } = &mut *state
        else {
            bail!(Request, "the request is still active; complete it before starting it again");
        };
        shadows.iter_mut().for_each(|shadow| shadow.load());
        match operation.restart() {
            Ok(()) => state.phase = Phase::Running,
            Err(Completion { error: Some(error), .. }) => return Err(error),
            Err(completion) => state.end_round(completion),
        }
        if let waker @ Some(_) = state.waker {
            drop(state);
            poll_spawned(&self.0.state, waker);
        }
        Ok(())
    }

    pub fn cancel(&self) -> Result<()> {
        let State { phase, operation, waker, .. } = &mut *self.0.state.lock();
        match phase {
            Phase::Inactive => bail!(Request, "the persistent request has not been started"),
            Phase::Done(_) if waker.is_none() => Ok(()),
            _ if operation.as_mut().is_some_and(|operation| operation.cancel()) => {
                waker.inspect(|&waker| engine().wake(waker));
                Ok(())
            }
            _ => bail!(Request, "only point-to-point and generalized requests can be cancelled"),
        }
    }

    pub fn abort(&self, cause: Cause) {
        let state = &mut *self.0.state.lock();
        state.abort(cause);
        match state.waker {
            Some(waker) => engine().wake(waker),
            None => engine().notify(),
        }
    }

    /// `None` if the operation is no `O`. The flag says whether it is active.
    pub fn with<O: Operation, T>(&self, action: impl FnOnce(&mut O, bool) -> T) -> Option<T> {
        let State { phase, operation, .. } = &mut *self.0.state.lock();
        let operation: &mut dyn Any = operation.as_deref_mut()?;
        Some(action(operation.downcast_mut()?, !matches!(phase, Phase::Inactive)))
    }

    /// Lets a running operation end unobserved.
    pub fn free(self) {
        self.0.state.lock().is_last_round = true;
        self.spawn();
    }
}

impl Drop for Tracked {
    /// Takes a persistent operation back from the engine, which finishes a running round first.
    fn drop(&mut self) {
        if !self.0.is_persistent {
            return;
        }
        let mut state = self.0.state.lock();
        state.is_last_round = true;
        if let (false, Some(waker)) = (state.is_running(), state.waker) {
            let operation = state.operation.take();
            drop(state);
            engine().wake(waker);
            drop(operation);
        }
    }
}
