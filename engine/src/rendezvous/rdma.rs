//! Rendezvous over verbs: the receiver reads the sender's buffer by RDMA.

use crate::core::{Core, Protocol};
use crate::packet::{Access, Part};
use crate::peer::PeerId;
use crate::request::RequestId;

/// Below this, registering costs more than copying.
const WORTH_REGISTERING: usize = 8 << 10;

impl Core {
    pub(super) fn rdma_access(&mut self, peer: PeerId, send: RequestId) -> Option<Access> {
        let bytes = self.protocol.requests[send]
            .buffer
            .bytes()
            .filter(|it| it.len() >= WORTH_REGISTERING)?;
        let exposure = self.wire.verbs.expose(peer, bytes.as_ptr(), bytes.len()).ok()?;
        let access = Access::Rdma(exposure.descriptor().to_vec());
        self.protocol.exposures.insert(send, exposure);
        Some(access)
    }

    /// Returns what is left to ask for.
    pub(super) fn fetch_by_rdma(
        &mut self,
        peer: PeerId,
        send: RequestId,
        whole: Part,
        descriptor: &[u8],
    ) -> Option<Part> {
        let token = u64::from(send.0) << 32 | u64::from(whole.receive.0);
        let target = self.protocol.requests[whole.receive].buffer.as_contiguous();
        // SAFETY: the buffer has room for `whole`, and is ours until the receive completes, which
        // takes the end of this read or the detaching of its link.
        let read =
            |target| unsafe { self.wire.verbs.read(peer, target, whole.len, descriptor, token) };
        target.map(read).is_none_or(|started| started.is_err()).then_some(whole)
    }
}

impl Protocol {
    pub fn read_done(&mut self, peer: PeerId, token: u64) {
        let (send, receive) = (RequestId((token >> 32) as u32), RequestId(token as u32));
        self.taken(peer, send, Part { receive, offset: 0, len: self.requests[receive].unsettled });
    }
}
