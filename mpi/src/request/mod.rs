//! Operations that are under way, and waiting for them.
//!
//! A request for one message is the engine's request and nothing more, so starting and finishing
//! it allocates nothing. Everything else is an [`Operation`].

pub(crate) mod future;
mod generalized;
mod status;
mod tracked;

pub use ferrule_engine::{Error as Cause, Operation, Waker};

pub use self::generalized::{Callbacks, Generalized};
pub use self::status::{Completion, Peer, Status};
pub use self::tracked::Shadow;
use self::tracked::Tracked;
use crate::error::{Error, Result};
use crate::runtime::engine;
use crate::{bail, error};

/// An operation that has been started, or a persistent one that can be.
///
/// It ends in [`wait`](Self::wait), [`finish`](Self::finish) or [`free`](Self::free).
#[must_use = "an operation must be waited for, or freed"]
pub struct Request(Kind);

enum Kind {
    Send(ferrule_engine::Request),
    Receive(ferrule_engine::Request),
    /// A receive from [`Peer::Null`].
    FromNobody,
    Tracked(Tracked),
    Generalized(Box<Generalized>),
}

impl Request {
    /// Complete from the start, with an empty status.
    pub const DONE: Self = Self(Kind::Send(ferrule_engine::Request::DONE));
    pub(crate) const FROM_NOBODY: Self = Self(Kind::FromNobody);

    /// For an operation that is running. Only calls that are given the request poll it.
    pub fn new(operation: impl Operation<Output = Completion>) -> Self {
        Self(Kind::Tracked(Tracked::new(Box::new(operation), false)))
    }

    /// As [`Self::new`], for an operation that runs each time the request is started.
    pub fn persistent(operation: impl Operation<Output = Completion>) -> Self {
        Self(Kind::Tracked(Tracked::new(Box::new(operation), true)))
    }

    /// Has the operation advance inside every call that waits or tests, whenever it is woken.
    /// Other ranks may then depend on it.
    pub fn spawned(self) -> Self {
        if let Kind::Tracked(tracked) = &self.0 {
            tracked.spawn();
        }
        self
    }

    /// Has `hook` run if the program is given the result, which it is not if it frees the request.
    pub(crate) fn on_report(self, hook: impl FnOnce() + Send + 'static) -> Self {
        if let Kind::Tracked(tracked) = &self.0 {
            tracked.on_report(Box::new(hook));
        }
        self
    }

    /// Keeps `shadow` in step with the rounds of a collective that has been given it as a buffer.
    #[doc(hidden)]
    pub fn keep_shadow(&self, mut shadow: impl Shadow + 'static) {
        match &self.0 {
            Kind::Tracked(tracked) => tracked.keep_shadow(Box::new(shadow)),
            _ => {
                assert!(self.is_done(), "a collective that is under way is an operation");
                shadow.store();
            }
        }
    }

    /// For a running operation that is a closure. Once freed, it is polled in every pass.
    pub fn polling(poll: impl FnMut() -> Option<Result<Status>> + Send + 'static) -> Self {
        Self::new(Polled(poll))
    }

    /// For an operation that is over already.
    pub fn ready(result: Result<Status>) -> Self {
        let mut result = Some(result);
        Self::polling(move || result.take())
    }

    /// For an operation that the program carries out. See [`Self::as_generalized`].
    pub fn generalized(callbacks: impl Callbacks + 'static) -> Self {
        Self(Kind::Generalized(Box::new(Generalized::new(Box::new(callbacks)))))
    }

    #[inline(always)]
    pub(crate) fn of_send(request: ferrule_engine::Request) -> Self {
        Self(Kind::Send(request))
    }

    #[inline(always)]
    pub(crate) fn of_receive(request: ferrule_engine::Request) -> Self {
        Self(Kind::Receive(request))
    }

    /// Whether this is [`Self::DONE`], which needs neither storage nor waiting.
    #[inline(always)]
    pub fn is_trivial(&self) -> bool {
        matches!(self.0, Kind::Send(ferrule_engine::Request::DONE))
    }

    /// Whether it outlives its completion.
    #[inline(always)]
    pub fn is_persistent(&self) -> bool {
        matches!(&self.0, Kind::Tracked(tracked) if tracked.is_persistent())
    }

    /// False for a persistent request between its rounds.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !matches!(&self.0, Kind::Tracked(tracked) if !tracked.is_active())
    }

    /// Whether waiting would return at once. It makes no progress.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        match &self.0 {
            Kind::Send(request) | Kind::Receive(request) => engine().is_done(request),
            Kind::FromNobody => true,
            Kind::Tracked(tracked) => tracked.poll(None),
            Kind::Generalized(generalized) => generalized.is_done(),
        }
    }

    /// As [`Self::is_done`], for an [`Operation`] that waits for this request.
    #[inline]
    pub fn poll(&self, waker: Option<Waker>) -> bool {
        match &self.0 {
            Kind::Send(request) | Kind::Receive(request) => engine().poll_request(request, waker),
            Kind::Tracked(tracked) => tracked.poll(waker),
            _ => self.is_done() || poll_on_each_pass(waker).is_some(),
        }
    }

    /// As [`Self::is_done`], after one pass of progress if that is needed.
    #[inline(always)]
    pub fn test(&self) -> bool {
        test_once(|| self.is_done().then_some(())).is_some()
    }

    /// Set for a receive from any source while a failure is not [acknowledged]. It may still be matched.
    ///
    /// [acknowledged]: crate::Comm::acknowledge_failed
    #[inline]
    pub fn suspension(&self) -> Option<Error> {
        let cause = engine().tolerates_failures().then(|| self.suspended_by())??;
        Some(error!(ProcFailedPending, "{cause}; acknowledge that with MPIX_Comm_ack_failed"))
    }

    #[inline(never)]
    pub(crate) fn suspended_by(&self) -> Option<Cause> {
        match &self.0 {
            Kind::Receive(request) => engine().suspension(request),
            Kind::Tracked(tracked) => tracked.suspension(),
            _ => None,
        }
    }

    /// Returns once the request is done, or with its [suspension](Self::suspension).
    #[inline(always)]
    pub fn wait_unless_suspended(&self) -> Result<()> {
        match &self.0 {
            Kind::Send(ferrule_engine::Request::DONE) => Ok(()),
            Kind::Send(it) | Kind::Receive(it) if engine().wait_unless_suspended(it) => Ok(()),
            _ => self.poll_unless_suspended(),
        }
    }

    #[inline(never)]
    fn poll_unless_suspended(&self) -> Result<()> {
        wait_until(|| match self.is_done() {
            true => Some(Ok(())),
            // Its message may have arrived.
            false => self.suspension().filter(|_| !self.test()).map(Err),
        })
    }

    /// Returns once the request is done. One that is [suspended](Self::suspension) fails.
    #[inline(always)]
    pub fn wait_until_done(&self) {
        match &self.0 {
            Kind::Send(ferrule_engine::Request::DONE) => {}
            Kind::Send(request) | Kind::Receive(request) => engine().wait_for(request),
            _ => self.poll_until_done(),
        }
    }

    #[inline(never)]
    fn poll_until_done(&self) {
        while self.poll_unless_suspended().is_err() {
            self.suspended_by().into_iter().for_each(|cause| self.abort(cause));
        }
    }

    /// How a request that is done has ended. It stays as it is.
    pub fn peek(&self) -> Completion {
        match &self.0 {
            Kind::Send(request) => Completion::of_send(engine().peek(request).unwrap_or_default()),
            Kind::Receive(request) => {
                Completion::of_receive(engine().peek(request).unwrap_or_default())
            }
            Kind::FromNobody => Status::FROM_NOBODY.into(),
            Kind::Tracked(tracked) => tracked.peek(),
            Kind::Generalized(generalized) => generalized.peek(),
        }
    }

    /// Ends a request that is done.
    #[inline(always)]
    pub fn finish(self) -> Completion {
        match self.0 {
            Kind::Send(request) => Completion::of_send(engine().finish(request)),
            Kind::Receive(request) => Completion::of_receive(engine().finish(request)),
            other => Self(other).finish_other(),
        }
    }

    /// [`Self::finish`] for the usual case, a plain receive that has ended well. After `Some`, the
    /// request must be forgotten.
    #[doc(hidden)]
    #[inline(always)]
    pub fn finish_if_received(&self) -> Option<Status> {
        let Kind::Receive(request) = &self.0 else { return None };
        engine().finish_if_received(request).map(Status::from)
    }

    #[inline(never)]
    fn finish_other(self) -> Completion {
        match &self.0 {
            Kind::Generalized(generalized) => generalized.finish(),
            _ => self.finish_round(),
        }
    }

    /// Makes a persistent request that is done inactive.
    pub fn finish_round(&self) -> Completion {
        match &self.0 {
            Kind::Tracked(tracked) => tracked.finish(),
            _ => self.peek(),
        }
    }

    /// Waits for the operation, and ends the request.
    #[inline(always)]
    pub fn wait(self) -> Result<Status> {
        self.complete().into_result()
    }

    /// As [`Self::wait`], with the status even of a failure.
    #[inline(always)]
    pub fn complete(self) -> Completion {
        self.wait_until_done();
        self.finish()
    }

    /// Waits for a persistent request, which can then be started again.
    pub fn wait_round(&self) -> Result<Status> {
        self.wait_until_done();
        self.finish_round().into_result()
    }

    /// Starts a round of a persistent request.
    pub fn start(&self) -> Result<()> {
        match &self.0 {
            Kind::Tracked(tracked) if tracked.is_persistent() => tracked.start(),
            _ => bail!(Request, "the request is not persistent; only an `_init` call makes one"),
        }
    }

    /// Asks the operation to end early. Its status says whether that came in time.
    pub fn cancel(&self) -> Result<()> {
        match &self.0 {
            Kind::Send(request) | Kind::Receive(request) => engine().cancel(request),
            Kind::FromNobody => {}
            Kind::Tracked(tracked) => tracked.cancel()?,
            Kind::Generalized(generalized) => generalized.cancel()?,
        }
        Ok(())
    }

    /// Has an active operation give up as soon as nothing can touch its buffers, and then fail
    /// with `cause`. A single message is cancelled instead, and a generalized request goes on.
    pub fn abort(&self, cause: Cause) {
        match &self.0 {
            Kind::Send(request) | Kind::Receive(request) => engine().cancel(request),
            Kind::FromNobody | Kind::Generalized(_) => {}
            Kind::Tracked(tracked) => tracked.abort(cause),
        }
    }

    /// Lets the operation finish unobserved.
    pub fn free(self) -> Result<()> {
        match self.0 {
            Kind::Send(request) | Kind::Receive(request) => engine().detach(request),
            Kind::FromNobody => {}
            Kind::Tracked(tracked) => tracked.free(),
            Kind::Generalized(generalized) => generalized.free()?,
        }
        Ok(())
    }

    /// As [`Self::free`], and drops `memory` when the operation is over.
    pub(crate) fn free_keeping(self, memory: impl Send + 'static) {
        if self.is_done() {
            return drop(self.finish());
        }
        engine().spawn(Freed(Some((self, memory))));
    }

    /// What completes a generalized request.
    pub fn as_generalized(&self) -> Option<&Generalized> {
        match &self.0 {
            Kind::Generalized(generalized) => Some(generalized),
            _ => None,
        }
    }

    /// Runs `action` on the operation, if it is an `O`, and tells it whether that is active.
    pub fn with_operation<O: Operation, T>(
        &self,
        action: impl FnOnce(&mut O, bool) -> T,
    ) -> Option<T> {
        match &self.0 {
            Kind::Tracked(tracked) => tracked.with(action),
            _ => None,
        }
    }
}

/// An operation that is a closure.
struct Polled<F>(F);

impl<F: FnMut() -> Option<Result<Status>> + Send + 'static> Operation for Polled<F> {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        self.0().map(Completion::from).or_else(|| poll_on_each_pass(waker))
    }

    /// Only the closure knows when its buffers are safe, so it runs to its end.
    fn abort(&mut self, _: Cause) {}
}

/// A request that nobody waits for, and the memory that it uses.
struct Freed<M>(Option<(Request, M)>);

impl<M: Send + 'static> Operation for Freed<M> {
    type Output = ();

    fn poll(&mut self, waker: Option<Waker>) -> Option<()> {
        let (request, _memory) = self.0.take_if(|(request, _)| request.poll(waker))?;
        drop(request.finish());
        Some(())
    }

    fn abort(&mut self, cause: Cause) {
        if let Some((request, _)) = &self.0 {
            request.abort(cause);
        }
    }
}

/// What an operation returns when it waits for something that cannot take its waker.
pub(crate) fn poll_on_each_pass(waker: Option<Waker>) -> Option<Completion> {
    engine().wake_on_each_pass(waker?);
    None
}

/// One pass of progress.
#[inline]
pub fn progress() {
    engine().progress();
}

/// Progress before a look at so many requests. While messages keep arriving it takes about as long
/// as that look, so that the time for a long list stays linear in its length.
pub fn progress_for(requests: usize) {
    engine().progress_while_busy(requests / 8);
}

/// Asks `ready`, and if it has no result yet asks again after one pass of progress.
#[inline]
pub fn test_once<T>(mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    ready().or_else(|| {
        progress();
        ready()
    })
}

/// Makes progress until `ready` has a result.
#[inline]
pub fn wait_until<T>(ready: impl FnMut() -> Option<T>) -> T {
    engine().wait_until(ready)
}

/// Waits for every request, even after one has failed, and returns their statuses in order.
pub fn wait_all(requests: impl IntoIterator<Item = Request>) -> Result<Vec<Status>> {
    Vec::from_iter(requests.into_iter().map(Request::wait)).into_iter().collect()
}
