//! The library's own messages between the ranks of a communicator, for `async` functions.
//!
//! Every wait fails once the context is broken or revoked, since a live peer may then have given up.

use ferrule_datatype::Buffer;
use ferrule_engine::{ContextId, Pattern, Request, SendMode};

use super::Comm;
use crate::bail;
use crate::error::Result;
use crate::request::Cause;
use crate::request::future::{Polling, until};
use crate::runtime::engine;
use crate::staging::Staging;

/// Bytes whose length the receiver does not know follow that length. Together they take one
/// message of up to this size, and a second one for the rest.
const FIRST_MESSAGE: usize = 1024;
const LEN_BYTES: usize = size_of::<u64>();

/// Messages with one tag. Its owner keeps the communicator open, and [flushes](Self::flush) it.
pub(crate) struct Channel {
    context: ContextId,
    receive_context: ContextId,
    tag: i32,
    /// Its revoke ends the waits too.
    parent: Option<Comm>,
    /// The sends that are under way, with those of their bytes that are the library's own.
    sends: Vec<(Request, Staging)>,
}

impl Channel {
    pub fn new(comm: &Comm, tag: i32) -> Self {
        Self {
            context: comm.context(),
            receive_context: comm.context(),
            tag,
            parent: None,
            sends: Vec::new(),
        }
    }

    /// For a communicator whose ranks send to a context that is not its own.
    pub fn receiving_in(self, receive_context: ContextId) -> Self {
        Self { receive_context, ..self }
    }

    /// For a blocking call on `parent`, whose messages do not travel in that.
    pub fn revoked_with(self, parent: Option<&Comm>) -> Self {
        Self { parent: parent.cloned(), ..self }
    }

    pub fn send(&mut self, rank: u32, buffer: Buffer) {
        self.start_send(rank, buffer, Staging::default());
    }

    pub fn send_staged(&mut self, rank: u32, bytes: Staging) {
        // SAFETY: the bytes are kept unchanged until the send is done.
        self.start_send(rank, unsafe { bytes.buffer() }, bytes);
    }

    /// Sends a copy of `bytes` to [`Self::receive_sized`].
    pub fn send_sized(&mut self, rank: u32, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(FIRST_MESSAGE - LEN_BYTES));
        self.send_staged(rank, [&(bytes.len() as u64).to_le_bytes(), first].concat().into());
        if !rest.is_empty() {
            self.send_staged(rank, rest.to_vec().into());
        }
    }

    fn start_send(&mut self, rank: u32, buffer: Buffer, kept: Staging) {
        let send = engine().start_send(self.context, rank, self.tag, buffer, SendMode::Standard);
        if send != Request::DONE {
            self.sends.push((send, kept));
        }
    }

    /// Returns the length of the message.
    pub async fn receive_into(&self, rank: u32, buffer: Buffer) -> Result<usize> {
        let pattern = Pattern { source: Some(rank), tag: Some(self.tag) };
        self.finish(engine().start_receive(self.receive_context, pattern, buffer)).await
    }

    pub async fn receive_sized(&self, rank: u32) -> Result<Vec<u8>> {
        let message = Staging::zeroed(FIRST_MESSAGE)?;
        // SAFETY: the bytes outlive the receive, and are read only after it.
        let received = self.receive_into(rank, unsafe { message.buffer() }).await?;
        let (len, first) = match message[..received].split_first_chunk() {
            Some((len, first)) => (u64::from_le_bytes(*len) as usize, first),
            None => (usize::MAX, &[][..]),
        };
        if first.len() != len.min(FIRST_MESSAGE - LEN_BYTES) {
            bail!(NotSame, "the message from rank {rank} is garbled; is it in the same call?");
        }
        let rest = Staging::zeroed(len - first.len())?;
        if !rest.is_empty() {
            // SAFETY: as above.
            self.receive_into(rank, unsafe { rest.buffer() }).await?;
        }
        Ok([first, &rest].concat())
    }

    /// Sends `bytes` to `rank`, and returns those that it sends.
    pub async fn swap(mut self, rank: u32, bytes: &[u8]) -> Result<Vec<u8>> {
        self.send_sized(rank, bytes);
        let received = self.receive_sized(rank).await;
        self.flush(received).await
    }

    /// Waits for all sends. If the exchange has failed `so_far`, the receivers may have given up
    /// too, so the sends are cancelled.
    pub async fn flush<T>(&mut self, mut so_far: Result<T>) -> Result<T> {
        while let Some((send, _kept)) = self.sends.pop() {
            if so_far.is_err() {
                engine().cancel(&send);
            }
            let sent = self.finish(send).await;
            so_far = so_far.and_then(|value| sent.map(|_| value));
        }
        so_far
    }

    /// Waits for a transfer, which a loss or an abort cancels. Returns the length received.
    async fn finish(&self, request: Request) -> Result<usize> {
        let mut cause = None;
        until(|Polling { waker, aborted }| {
            if cause.is_none() && !engine().is_done(&request) {
                let revoked = self.parent.iter().any(Comm::is_revoked).then_some(Cause::Revoked);
                cause = aborted.clone().or(revoked).or_else(|| engine().interruption(self.context));
                cause.as_ref().inspect(|_| engine().cancel(&request));
            }
            engine().poll_request(&request, *waker).then_some(())
        })
        .await;
        let outcome = engine().finish(request);
        match cause {
            Some(cause) if outcome.cancelled => Err(cause.into()),
            _ => Ok(outcome.into_result()?.len),
        }
    }
}
