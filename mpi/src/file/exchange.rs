//! Messages between the processes of one file.
//!
//! Collective calls are written once, as `async` functions. [`block_on`] makes the blocking form of
//! one, and [`spawn`] the nonblocking form. Nothing is ever woken: the engine polls.
//!
//! All messages have the same tag. That is enough because they never overtake each other, and
//! [`Turns`] runs a file's collective calls one at a time, in the same order everywhere.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Waker};

use ferrule_datatype::Buffer;
use ferrule_engine::{Engine, Outcome, Pattern, Progress, SendMode, Task};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::comm::Comm;
use crate::error::Result;
use crate::runtime::engine;
use crate::staging::Staging;

const TAG: i32 = 0;

/// Makes progress until `work` is done.
pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    engine().wait_until(|| poll(work.as_mut()))
}

/// Starts `work`, and has it advance inside every call that waits or tests.
pub(super) fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    let mut task = Spawned(Box::pin(work));
    if task.advance(engine()) != Progress::Done {
        engine().spawn(Box::new(task));
    }
}

struct Spawned(Pin<Box<dyn Future<Output = ()> + Send>>);

impl Task for Spawned {
    fn advance(&mut self, _: &Engine) -> Progress {
        poll(self.0.as_mut()).map_or(Progress::Idle, |()| Progress::Done)
    }
}

fn poll<F: Future + ?Sized>(work: Pin<&mut F>) -> Option<F::Output> {
    match work.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Waits for `ready` to have a result.
pub(super) async fn until<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    poll_fn(|_| ready().map_or(Poll::Pending, Poll::Ready)).await
}

/// A queue of collective calls, as at a counter with numbered tickets.
#[derive(Default)]
pub(super) struct Turns {
    issued: AtomicUsize,
    served: AtomicUsize,
}

impl Turns {
    /// It must be passed to [`Turns::take`].
    pub fn ticket(&self) -> usize {
        self.issued.fetch_add(1, Relaxed)
    }

    /// Does `work` once that of all earlier tickets is done.
    pub async fn take<T>(&self, ticket: usize, work: impl Future<Output = T>) -> T {
        until(|| (self.served.load(Acquire) == ticket).then_some(())).await;
        let output = work.await;
        self.served.store(ticket + 1, Release);
        output
    }
}

/// Sends that are under way, with those of their bytes that are the library's own.
pub(super) struct Outbox<'a> {
    comm: &'a Comm,
    sends: Vec<(ferrule_engine::Request, Staging)>,
}

impl<'a> Outbox<'a> {
    /// It must be [flushed](Self::flush) before it is dropped.
    pub fn new(comm: &'a Comm) -> Self {
        Self { comm, sends: Vec::new() }
    }

    pub fn send(&mut self, rank: u32, buffer: Buffer) {
        self.start(rank, buffer, Staging::default());
    }

    pub fn send_own(&mut self, rank: u32, bytes: Staging) {
        // SAFETY: the bytes are kept unchanged until the send is done.
        self.start(rank, unsafe { bytes.buffer() }, bytes);
    }

    fn start(&mut self, rank: u32, buffer: Buffer, kept: Staging) {
        let send = engine().start_send(self.comm.context(), rank, TAG, buffer, SendMode::Standard);
        self.sends.push((send, kept));
    }

    /// Waits for all sends. If the exchange has failed `so_far`, the receivers may have given up
    /// too, so the sends are cancelled.
    pub async fn flush(&mut self, mut so_far: Result<()>) -> Result<()> {
        while let Some((send, _kept)) = self.sends.pop() {
            if so_far.is_err() {
                engine().cancel(&send);
            }
            let sent = finish(send).await.into_result();
            so_far = so_far.and(sent.map(drop).map_err(Into::into));
        }
        so_far
    }
}

/// The next message from `rank`, however long.
pub(super) async fn receive(comm: &Comm, rank: u32) -> Result<Staging> {
    let claim = || engine().claim(comm.context(), from(rank)).transpose();
    let (message, envelope) = until(claim).await?;
    let bytes = Staging::zeroed(envelope.len)?;
    // SAFETY: this module's futures are polled to their end, so the bytes outlive the receive.
    let request = engine().start_receive_claimed(message, unsafe { bytes.buffer() });
    finish(request).await.into_result()?;
    Ok(bytes)
}

/// Returns the length of the message.
pub(super) async fn receive_into(comm: &Comm, rank: u32, buffer: Buffer) -> Result<usize> {
    let request = engine().start_receive(comm.context(), from(rank), buffer);
    Ok(finish(request).await.into_result()?.len)
}

fn from(rank: u32) -> Pattern {
    Pattern { source: Some(rank), tag: Some(TAG) }
}

async fn finish(request: ferrule_engine::Request) -> Outcome {
    until(|| engine().is_done(&request).then_some(())).await;
    engine().finish(request)
}

/// Every process's value by rank, or the failure of the first that has one. A process that fails
/// need not know the type of the others' values.
pub(super) async fn agree<T>(comm: &Comm, mine: Result<T>) -> Result<Vec<T>>
where
    T: Serialize + DeserializeOwned,
{
    let all = allgather(comm, postcard::to_stdvec(&mine)?).await?;
    all.iter().map(|bytes| postcard::from_bytes(bytes)?).collect()
}

/// Bruck's algorithm, which needs no sizes in advance.
async fn allgather(comm: &Comm, mine: Vec<u8>) -> Result<Vec<Vec<u8>>> {
    let (rank, size) = (comm.rank(), comm.size());
    // Those of this rank and the ones after it, going round.
    let mut known = vec![mine];
    let mut outbox = Outbox::new(comm);
    let steps = async {
        while let distance = known.len() as u32
            && distance < size
        {
            let lacking = postcard::to_stdvec(&known[..distance.min(size - distance) as usize])?;
            outbox.send_own((rank + size - distance) % size, lacking.into());
            let bytes = receive(comm, (rank + distance) % size).await?;
            known.extend(postcard::from_bytes::<Vec<Vec<u8>>>(&bytes)?);
        }
        Ok(())
    };
    let received = steps.await;
    outbox.flush(received).await?;
    known.rotate_right(rank as usize);
    Ok(known)
}
