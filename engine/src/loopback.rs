//! Messages from a process to itself.

use crate::SendMode;
use crate::core::Protocol;
use crate::packet::Address;
use crate::peer::MYSELF;
use crate::request::{RequestId, Stage};
use crate::unexpected::Body;

/// A longer message waits for its receive, to be copied only once.
const EAGER_LIMIT: usize = 128 << 10;

impl Protocol {
    pub fn send_to_myself(&mut self, send: RequestId, address: Address, mode: SendMode) {
        let len = self.requests[send].buffer.len();
        if let Some(receive) = self.match_receive(address, len) {
            self.copy_locally(send, receive);
        } else if mode == SendMode::Standard
            && len <= EAGER_LIMIT
            && self.unexpected.has_room_for(len)
        {
            let mut bytes = self.unexpected.spares.take(len);
            bytes.resize(len, 0);
            self.requests[send].buffer.pack(0, &mut bytes);
            self.keep(MYSELF, address, len, Body::Bytes(bytes));
            self.complete(send);
        } else {
            self.requests[send].stage = Stage::Offered(MYSELF, address.context, address.tag);
            self.peers[MYSELF].offers += 1;
            self.keep(MYSELF, address, len, Body::Local(send));
        }
    }

    pub fn copy_locally(&mut self, send: RequestId, receive: RequestId) {
        self.requests[send].buffer.copy_to(&self.requests[receive].buffer);
        self.complete(send);
        self.complete(receive);
    }
}
