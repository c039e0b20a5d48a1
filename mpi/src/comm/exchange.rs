//! Swapping bytes, of a length that the receiver does not know, between two processes.

use ferrule_datatype::Buffer;
use ferrule_engine::{ContextId, Pattern, SendMode};

use super::Comm;
use crate::error::Result;
use crate::runtime::engine;

impl Comm {
    /// Sends `bytes` to `peer`, and returns what it sends with the same tag.
    pub(crate) fn swap_bytes(&self, peer: u32, tag: i32, bytes: &[u8]) -> Result<Vec<u8>> {
        self.shift_bytes(bytes, peer, (self.context(), peer), tag)
    }

    /// Sends `bytes` to `dest`, and receives from `source` in the context `inbox`.
    pub(super) fn shift_bytes(
        &self,
        bytes: &[u8],
        dest: u32,
        (inbox, source): (ContextId, u32),
        tag: i32,
    ) -> Result<Vec<u8>> {
        let (engine, pattern) = (engine(), Pattern { source: Some(source), tag: Some(tag) });
        // SAFETY: the send only reads `bytes`, and is waited for on every path.
        let outgoing = unsafe { Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()) };
        let send = engine.start_send(self.context(), dest, tag, outgoing, SendMode::Standard);
        let arrival = engine.wait_until(|| match engine.claim(inbox, pattern) {
            // After the loss of any member, a live peer may have given up.
            Ok(None) => engine.loss(self.context()).map(Err),
            arrival => arrival.transpose(),
        });
        let received = arrival.and_then(|(message, envelope)| {
            let mut received = vec![0; envelope.len];
            // SAFETY: `received` is left alone until the receive has been waited for.
            let room = unsafe { Buffer::contiguous(received.as_mut_ptr(), received.len()) };
            engine.wait(engine.start_receive_claimed(message, room)).into_result()?;
            Ok(received)
        });
        let is_over = || engine.is_done(&send) || engine.loss(self.context()).is_some();
        engine.wait_until(|| is_over().then_some(()));
        engine.cancel(&send);
        let sent = engine.wait(send);
        if let (true, Some(loss)) = (sent.cancelled, engine.loss(self.context())) {
            return Err(loss.into());
        }
        sent.into_result()?;
        Ok(received?)
    }
}
