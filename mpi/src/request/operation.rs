//! Requests for anything that is more than one message.

use std::any::Any;

use ferrule_engine::{Engine, Lock, Progress, Task};

use super::{Completion, Status};
use crate::bail;
use crate::error::Result;
use crate::runtime::engine;

/// The work behind a [`Request`](super::Request).
///
/// It is polled only by calls that are given its request. What must advance inside any MPI call
/// belongs in an engine [`Task`], whose result the operation looks at. No method may wait.
pub trait Operation: Any + Send {
    /// The result, once there is one. After that it is not polled until it is started again.
    fn poll(&mut self) -> Option<Result<Status>>;

    /// As [`poll`](Self::poll), for an operation that has a status even when it fails.
    fn poll_completion(&mut self) -> Option<Completion> {
        self.poll().map(Completion::from)
    }

    /// The program has been given the result, which it is not if it frees the request.
    fn reported(&mut self) {}

    /// Begins a round of a persistent operation.
    fn start(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asks an active operation to end early. It still has to be polled to its end.
    fn cancel(&mut self) -> Result<()> {
        bail!(Request, "only point-to-point and generalized requests can be cancelled")
    }
}

/// An operation that is a closure.
pub(super) struct Polled<F>(pub F);

impl<F: FnMut() -> Option<Result<Status>> + Send + 'static> Operation for Polled<F> {
    fn poll(&mut self) -> Option<Result<Status>> {
        self.0()
    }
}

enum Phase {
    Inactive,
    Running,
    /// Over, but the program has not been told.
    Done(Completion),
}

struct State {
    phase: Phase,
    operation: Box<dyn Operation>,
}

impl State {
    fn is_over(&mut self) -> bool {
        if let Phase::Running = self.phase {
            let Some(completion) = self.operation.poll_completion() else { return false };
            self.phase = Phase::Done(completion);
        }
        true
    }
}

/// Sees an operation to its end after its request was freed.
impl Task for State {
    fn advance(&mut self, _: &Engine) -> Progress {
        if self.is_over() { Progress::Done } else { Progress::Idle }
    }
}

/// An operation, and where it stands. The lock is there because one thread may cancel it, or mark
/// a partition, while another waits.
pub(super) struct Tracked {
    pub persistent: bool,
    state: Lock<State>,
}

impl Tracked {
    pub fn new(operation: Box<dyn Operation>, persistent: bool) -> Self {
        let phase = if persistent { Phase::Inactive } else { Phase::Running };
        Self { persistent, state: Lock::new(State { phase, operation }) }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.state.lock().phase, Phase::Inactive)
    }

    pub fn is_done(&self) -> bool {
        self.state.lock().is_over()
    }

    pub fn peek(&self) -> Completion {
        match &self.state.lock().phase {
            Phase::Done(completion) => completion.clone(),
            Phase::Inactive | Phase::Running => Completion::default(),
        }
    }

    pub fn finish(&self) -> Completion {
        let State { phase, operation } = &mut *self.state.lock();
        match std::mem::replace(phase, Phase::Inactive) {
            Phase::Done(completion) => {
                operation.reported();
                completion
            }
            Phase::Inactive | Phase::Running => Completion::default(),
        }
    }

    pub fn start(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        if !matches!(state.phase, Phase::Inactive) {
            bail!(Request, "the request is still active; complete it before starting it again");
        }
        state.operation.start()?;
        state.phase = Phase::Running;
        Ok(())
    }

    pub fn cancel(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        match state.phase {
            Phase::Inactive => bail!(Request, "the persistent request has not been started"),
            Phase::Running => state.operation.cancel(),
            Phase::Done(_) => Ok(()),
        }
    }

    /// `None` if the operation is no `O`. The flag says whether it is active.
    pub fn with<O: Operation, T>(&self, action: impl FnOnce(&mut O, bool) -> T) -> Option<T> {
        let State { phase, operation } = &mut *self.state.lock();
        let operation: &mut dyn Any = &mut **operation;
        Some(action(operation.downcast_mut()?, !matches!(phase, Phase::Inactive)))
    }

    pub fn detach(self) {
        let mut state = self.state.into_inner();
        if !state.is_over() {
            engine().spawn(Box::new(state));
        }
    }
}
