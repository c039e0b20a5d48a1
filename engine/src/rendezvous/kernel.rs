//! Rendezvous on one node, where the kernel can copy from one process to another.
//!
//! A sender that is busy elsewhere cannot help, so the receiver reads the whole message. One that
//! waits either writes half of it, or feeds the ring while the receiver empties it. A [`Race`]
//! picks between those two.

use std::time::Instant;

use ferrule_base::settings::engine::Transport;
use ferrule_transports::race::{Race, Turn, Way};
use ferrule_transports::shm::Neighbour;

use crate::core::Core;
use crate::packet::{Access, Control, Part};
use crate::peer::PeerId;
use crate::request::RequestId;

/// Below this, a system call costs more than a second copy.
const WORTH_A_CALL: usize = 32 << 10;

const PAGE: usize = 4096;

/// What a receiver has learnt of one neighbour. The ring is the usual way.
#[derive(Default)]
pub struct Fetches {
    /// One for each fourfold length.
    races: [Race; 5],
    heat: Option<Heat>,
}

struct Heat {
    receive: RequestId,
    way: Way,
    len: usize,
    start: Instant,
}

impl Fetches {
    fn race(&mut self, len: usize) -> &mut Race {
        let class = (len / WORTH_A_CALL).ilog(4) as usize;
        &mut self.races[class.min(self.races.len() - 1)]
    }

    /// A fetch that has to queue behind others cannot be timed.
    fn choose(&mut self, Part { receive, len, .. }: Part, alone: bool) -> Way {
        if !alone {
            return self.race(len).winner();
        }
        let turn = self.race(len).next_turn();
        if let Turn::Timed(way) = turn {
            self.heat = Some(Heat { receive, way, len, start: Instant::now() });
        }
        turn.way()
    }

    pub fn finished(&mut self, request: RequestId) {
        if let Some(Heat { way, len, start, .. }) = self.heat.take_if(|it| it.receive == request) {
            self.race(len).record(way, start.elapsed(), len);
        }
    }
}

impl Core {
    pub(super) fn kernel_access(&self, send: RequestId) -> Option<Access> {
        let buffer = &self.protocol.requests[send].buffer;
        let address = buffer.as_contiguous()? as u64;
        (self.kernel_copy && buffer.len() >= WORTH_A_CALL).then_some(Access::Memory(address))
    }

    fn neighbour(&mut self, peer: PeerId) -> Option<Neighbour> {
        let on_shm = self.protocol.peers[peer].link()?.transport == Transport::Shm;
        (self.kernel_copy && on_shm).then(|| self.wire.shm.neighbour(peer))?
    }

    /// Returns what is left to ask for.
    pub(super) fn fetch_by_kernel(
        &mut self,
        peer: PeerId,
        send: RequestId,
        whole: Part,
        source: u64,
    ) -> Option<Part> {
        let target = self.protocol.requests[whole.receive].buffer.as_contiguous();
        let (Some(target), Some(neighbour), WORTH_A_CALL..) =
            (target, self.neighbour(peer), whole.len)
        else {
            return Some(whole);
        };
        let mut ours = whole;
        if self.wire.shm.is_present(peer) {
            let sender = &mut self.protocol.peers[peer];
            // In an exchange, one offer each way is as alone as it gets.
            if sender.fetches.get_or_insert_default().choose(whole, sender.offers <= 2)
                == Way::Usual
            {
                return Some(whole);
            }
            ours.len = (whole.len / 2).next_multiple_of(PAGE);
            let part = Part { offset: ours.len, len: whole.len - ours.len, ..whole };
            let address = Some(target as u64);
            self.protocol.notify(peer, Control::Ask { send, part, address }, None);
            // The sender should start on its half before we start on ours.
            self.flush(peer);
        }
        let into = self.protocol.requests[whole.receive].buffer.bytes_mut()?;
        if neighbour.read(source, &mut into[..ours.len]).is_err() {
            return Some(ours);
        }
        self.protocol.kernel_copied.received += ours.len as u64;
        self.protocol.taken(peer, send, ours);
        None
    }

    /// `target` is the start of the receiver's buffer.
    pub(super) fn place_by_kernel(
        &mut self,
        peer: PeerId,
        send: RequestId,
        part: Part,
        target: u64,
    ) -> bool {
        let neighbour = self.neighbour(peer);
        let placed = neighbour.zip(self.protocol.requests[send].buffer.bytes()).is_some_and(
            |(neighbour, bytes)| {
                neighbour
                    .write(target + part.offset as u64, &bytes[part.offset..][..part.len])
                    .is_ok()
            },
        );
        self.protocol.kernel_copied.sent += if placed { part.len as u64 } else { 0 };
        placed
    }
}
