//! Operations of many steps, written as `async` functions.
//!
//! [`block_on`] makes the blocking form of one, and [`spawn`] the non-blocking form. They wait only
//! in [`until`], which hands them the operation's waker and the cause of its abort. A future is
//! never dropped before its end, so its transfers may use its local variables.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll, RawWakerVTable};

use super::{Cause, Completion, Operation, Request, Status, Waker, wait_until};
use crate::error::Result;

/// What a future is told when it is polled.
#[derive(Default)]
pub(crate) struct Polling {
    pub waker: Option<Waker>,
    /// Set in every poll after an abort.
    pub aborted: Option<Cause>,
}

/// Marks a standard waker whose data is a [`Polling`]. It wakes nothing itself.
static CARRIER: RawWakerVTable =
    RawWakerVTable::new(|_| unreachable!("only `until` waits"), drop, drop, drop);

fn poll<F: Future>(work: Pin<&mut F>, polling: &Polling) -> Option<F::Output> {
    // SAFETY: no function of the table uses the data.
    let carrier = unsafe { task::Waker::new(std::ptr::from_ref(polling).cast(), &CARRIER) };
    match work.poll(&mut task::Context::from_waker(&carrier)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Waits for `ready` to have a result. It has the duties of [`Operation::poll`].
pub(crate) async fn until<T>(mut ready: impl FnMut(&Polling) -> Option<T>) -> T {
    let poll = |context: &mut task::Context| {
        assert!(std::ptr::eq(context.waker().vtable(), &CARRIER));
        // SAFETY: only `poll` makes such a waker, which cannot be cloned, from a borrow that lasts
        // for this call.
        let polling = unsafe { &*context.waker().data().cast::<Polling>() };
        ready(polling).map_or(Poll::Pending, Poll::Ready)
    };
    poll_fn(poll).await
}

/// Polls `operation` to its end, and passes an abort on to it.
pub(crate) async fn run<O: Operation>(mut operation: O) -> O::Output {
    let mut is_aborted = false;
    until(|Polling { waker, aborted }| {
        if let (Some(cause), false) = (aborted, is_aborted) {
            operation.abort(cause.clone());
            is_aborted = true;
        }
        operation.poll(*waker)
    })
    .await
}

/// Makes progress until `work` is done.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let (mut work, polling) = (pin!(work), Polling::default());
    wait_until(|| poll(work.as_mut(), &polling))
}

/// Starts `work`, and has it advance inside every call that waits or tests.
pub(crate) fn spawn(work: impl Future<Output = Result<Status>> + Send + 'static) -> Request {
    Request::new(Async { work: Box::pin(work), polling: Polling::default() }).spawned()
}

struct Async<F> {
    work: Pin<Box<F>>,
    polling: Polling,
}

impl<F: Future<Output = Result<Status>> + Send + 'static> Operation for Async<F> {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        self.polling.waker = waker;
        poll(self.work.as_mut(), &self.polling).map(Completion::from)
    }

    fn abort(&mut self, cause: Cause) {
        self.polling.aborted = Some(cause);
    }
}
