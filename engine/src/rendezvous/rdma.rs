//! Rendezvous over verbs: the receiver reads the sender's buffer by RDMA.
//!
//! The offer opens the first *segment* of the message. The receiver asks for the others as it
//! starts to read, so both ends register later segments while earlier ones are on the wire.

use std::ops::Range;

use ferrule_base::settings::engine::Transport;
use ferrule_transports::verbs::{MAX_PAYLOAD, Remote, RemoteOp};

use crate::core::{Core, Protocol};
use crate::packet::{Access, Control, Part};
use crate::peer::PeerId;
use crate::request::{RequestId, Stage};

/// Reading one takes much longer than asking for the next.
const SEGMENT: usize = 8 << 20;

/// What a transfer is known by: our request, and the peer's send if it is a rendezvous.
pub struct Token(pub RequestId, pub Option<RequestId>);

impl Token {
    const NO_SEND: u32 = u32::MAX;

    pub fn to_bits(&self) -> u64 {
        u64::from(self.1.map_or(Self::NO_SEND, |send| send.0)) << 32 | u64::from(self.0.0)
    }

    fn from_bits(bits: u64) -> Self {
        let send = (bits >> 32) as u32;
        Self(RequestId(bits as u32), (send != Self::NO_SEND).then_some(RequestId(send)))
    }
}

impl Core {
    pub fn is_on_verbs(&mut self, peer: PeerId) -> bool {
        self.protocol.peers[peer].link().is_some_and(|link| link.transport == Transport::Verbs)
    }

    pub(super) fn rdma_access(&mut self, peer: PeerId, send: RequestId) -> Option<Access> {
        // One frame is cheaper to copy than to register.
        let len =
            Some(self.protocol.requests[send].buffer.len()).filter(|&len| len > MAX_PAYLOAD)?;
        self.expose(peer, send, 0..len.min(SEGMENT)).map(Access::Rdma)
    }

    fn expose(
        &mut self,
        peer: PeerId,
        send: RequestId,
        range: Range<usize>,
    ) -> Option<Box<Remote>> {
        self.is_on_verbs(peer).then_some(())?;
        let bytes = &self.protocol.requests[send].buffer.bytes()?[range];
        let exposure = self.wire.verbs.expose(peer, bytes)?;
        let remote = Box::new(exposure.remote());
        self.protocol.exposures.entry(send).or_default().push(exposure);
        Some(remote)
    }

    pub(super) fn fetch_by_rdma(
        &mut self,
        peer: PeerId,
        send: RequestId,
        whole: Part,
        first: Remote,
    ) {
        let segment = |offset| Part { offset, len: SEGMENT.min(whole.len - offset), ..whole };
        for offset in (SEGMENT..whole.len).step_by(SEGMENT) {
            self.protocol.notify(peer, Control::Expose(send, segment(offset)), None);
        }
        self.flush(peer);
        self.read(send, segment(0), first);
    }

    /// Lets the receiver read a part, or sends it if it cannot be registered.
    pub fn open_part(&mut self, send: RequestId, part: Part) {
        let Stage::Offered(peer, ..) = self.protocol.requests[send].stage else { return };
        match self.expose(peer, send, part.range()) {
            Some(remote) => self.protocol.notify(peer, Control::Exposed(send, part, remote), None),
            None => self.give(send, part, None),
        }
        // The receiver should start on this part before we register the next.
        self.flush(peer);
    }

    pub fn read(&mut self, send: RequestId, part: Part, remote: Remote) {
        let operation = &self.protocol.requests[part.receive];
        let Stage::Fetching(peer) = operation.stage else { return };
        let (target, token) =
            ((operation.buffer.clone(), part.range()), Token(part.receive, Some(send)));
        if self.is_on_verbs(peer) {
            self.wire.verbs.start(peer, RemoteOp::Read, target, remote, token.to_bits());
        } else {
            self.protocol.notify(peer, Control::Ask { send, part, address: None }, None);
        }
    }
}

impl Protocol {
    pub fn transfer_done(&mut self, peer: PeerId, token: u64, len: usize) {
        match Token::from_bits(token) {
            Token(receive, Some(send)) => self.taken(peer, send, Part { receive, offset: 0, len }),
            Token(request, None) => self.settle(request, len),
        }
    }
}
