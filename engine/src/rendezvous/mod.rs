//! Moves a message once its receive is known, from buffer to buffer where the transport can.
//!
//! Both ends count bytes. The receiver reads a part itself and reports it `Taken`, or `Ask`s for
//! it; the sender then writes it and reports it `Placed`, or sends it as a `Range`. Asking always
//! works, so whatever fails on the way falls back to it.

mod kernel;
mod rdma;

use ferrule_base::settings::engine::Transport;

pub use self::kernel::Fetches;
pub use self::rdma::Token;
use crate::core::{Core, Protocol};
use crate::packet::{Access, Address, Control, Offer, Part};
use crate::peer::PeerId;
use crate::request::{RequestId, Stage};
use crate::send::Outgoing;

impl Core {
    pub fn offer(
        &mut self,
        transport: Transport,
        peer: PeerId,
        send: RequestId,
        address: Address,
    ) -> Offer {
        self.protocol.requests[send].stage = Stage::Offered(peer, address.context, address.tag);
        self.protocol.peers[peer].offers += 1;
        let access = match transport {
            Transport::Shm => self.kernel_access(send),
            Transport::Verbs => self.rdma_access(peer, send),
            Transport::Tcp => None,
        };
        Offer { send, access: access.unwrap_or(Access::None) }
    }

    pub fn fetch(&mut self, receive: RequestId, offered: usize, Offer { send, access }: Offer) {
        let operation = &self.protocol.requests[receive];
        let Stage::Fetching(peer) = operation.stage else {
            unreachable!("chores precede failures")
        };
        let part = Part { receive, offset: 0, len: operation.unsettled };
        if part.len == 0 {
            return self.protocol.notify(peer, Control::Taken(send, offered), Some((receive, 0)));
        }
        if part.len < offered {
            self.protocol.notify(peer, Control::Taken(send, offered - part.len), None);
        }
        let left = match access {
            Access::Memory(address) => self.fetch_by_kernel(peer, send, part, address),
            Access::Rdma(first) => return self.fetch_by_rdma(peer, send, part, *first),
            Access::None => Some(part),
        };
        if let Some(part) = left {
            self.protocol.notify(peer, Control::Ask { send, part, address: None }, None);
        }
    }

    pub fn give(&mut self, send: RequestId, part: Part, address: Option<u64>) {
        let Stage::Offered(peer, ..) = self.protocol.requests[send].stage else { return };
        if address.is_some_and(|address| self.place_by_kernel(peer, send, part, address)) {
            return self.protocol.notify(peer, Control::Placed(part), Some((send, part.len)));
        }
        let queue = &mut self.protocol.peers.add_to_backlog(peer).messages;
        queue.push_back(Outgoing::control(Control::Range(part)));
        queue.push_back(Outgoing::Bytes { send, range: part.range() });
    }
}

impl Protocol {
    /// We have read a part from the sender's buffer.
    fn taken(&mut self, peer: PeerId, send: RequestId, part: Part) {
        self.notify(peer, Control::Taken(send, part.len), Some((part.receive, part.len)));
    }
}
