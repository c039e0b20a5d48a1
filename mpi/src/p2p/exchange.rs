//! A send and a receive as one operation.

use ferrule_datatype::Buffer;

use super::Mode;
use crate::comm::Comm;
use crate::error::Result;
use crate::request::{Cause, Completion, Operation, Peer, Request, Waker};
use crate::staging::Staging;

/// A send and a receive that are under way.
#[must_use]
pub struct Exchange {
    send: Request,
    receive: Request,
    /// What is being sent, if the receive overwrites the original.
    _copy: Option<Staging>,
}

impl Exchange {
    /// Waits for both. The status is the receive's.
    #[inline]
    pub fn wait(self) -> Completion {
        self.send.wait_until_done();
        self.receive.wait_until_done();
        let sent = self.send.finish();
        let Completion { status, error } = self.receive.finish();
        Completion { status, error: error.or(sent.error) }
    }

    /// A request that completes with both.
    pub fn into_request(self) -> Request {
        Request::new(Started(Some(self)))
    }
}

/// `None` once it has ended.
struct Started(Option<Exchange>);

impl Operation for Started {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        self.0.take_if(|it| it.send.poll(waker) && it.receive.poll(waker)).map(Exchange::wait)
    }

    fn abort(&mut self, cause: Cause) {
        if let Some(Exchange { send, receive, .. }) = &self.0 {
            send.abort(cause.clone());
            receive.abort(cause);
        }
    }

    fn suspension(&self) -> Option<Cause> {
        self.0.as_ref()?.receive.suspended_by()
    }

    /// Half of it cannot be undone, so it runs to its end and reports that it was not cancelled.
    fn cancel(&mut self) -> bool {
        true
    }
}

impl Comm {
    /// Starts a send of `outgoing` and a receive into `incoming`.
    #[inline]
    pub fn start_exchange(
        &self,
        (outgoing, dest, send_tag): (Buffer, Peer, i32),
        (incoming, source, receive_tag): (Buffer, Peer, Option<i32>),
    ) -> Result<Exchange> {
        // Nothing may start unless both can.
        self.pattern(source, receive_tag)?;
        let send = self.start_send(outgoing, dest, send_tag, Mode::Standard)?;
        let receive = self.start_receive(incoming, source, receive_tag)?;
        Ok(Exchange { send, receive, _copy: None })
    }

    /// Starts to send what `buffer` holds, and to replace it with what is received.
    pub fn start_replace(
        &self,
        buffer: Buffer,
        (dest, send_tag): (Peer, i32),
        (source, receive_tag): (Peer, Option<i32>),
    ) -> Result<Exchange> {
        let copy = Staging::copy_of(&buffer)?;
        // SAFETY: the exchange owns the copy until the send is done.
        let outgoing = unsafe { copy.buffer() };
        let exchange =
            self.start_exchange((outgoing, dest, send_tag), (buffer, source, receive_tag))?;
        Ok(Exchange { _copy: Some(copy), ..exchange })
    }
}
