//! Moves a message once its receive is known, from buffer to buffer where a path allows it.
//!
//! Both ends count bytes. The receiver gets a part itself and sends FIN, or asks for it by CTS; the
//! sender then puts it and sends FIN, or sends it in fragments. A CTS always works, so whatever
//! fails on the way falls back to it.
//!
//! The RTS has the key of the message's first *segment*. The receiver asks for the other keys as it
//! starts to read, so both ends register later segments while earlier ones are on the wire.
//!
//! Between the GPUs of one node, `gpu` takes the place of a path.

mod gpu;
mod timing;

use std::ops::Range;

use ferrule_transports::{
    Access, Exposure, Key, Link, Path, Transfer, TransferKind, Transports, UnfinishedTransfer,
};
use smallvec::SmallVec;

use self::gpu::GpuCopies;
use self::timing::{Role, Timings};
use crate::endpoint::{Endpoint, Message, Outgoing};
use crate::ids::{EndpointId, RequestId};
use crate::packet::{Control, Offer, Part, Rts};
use crate::request::{Requests, Stage};
use crate::rma::{self, Token};

/// Where two processes share a copy, they divide it at a multiple of this.
const HALF_ALIGNMENT: usize = 4096;

/// A shorter message that the receiver maps is copied before the sender could join in.
const WORTH_HALVING: usize = 128 << 10;

/// A receiver looks whether the sender can help after it has copied this much, and then less often.
const UNAIDED_STEP: usize = 128 << 10;

/// The memory of one request that its peer may touch.
#[derive(Default)]
struct Exposed {
    exposures: SmallVec<[Exposure; 1]>,
    moved: usize,
    /// Its peer's [`Timings`] count it.
    timed_as: Option<Role>,
}

#[derive(Default)]
pub struct Rendezvous {
    /// By request.
    exposed: Vec<Exposed>,
    /// By endpoint.
    timings: Vec<Option<Box<Timings>>>,
    gpu: GpuCopies,
}

impl Rendezvous {
    #[inline(always)]
    pub fn gpu(&self) -> &GpuCopies {
        &self.gpu
    }

    /// For a peer that is lost. It waits until no GPU touches the buffers of its requests.
    pub fn forget(&mut self, peer: EndpointId) {
        self.gpu.forget(peer);
    }

    /// The steps of the protocol with one peer. Its endpoint must be in the backlog.
    pub fn with<'a>(
        &'a mut self,
        (id, endpoint): (EndpointId, &'a mut Endpoint),
        requests: &'a mut Requests,
        transports: &'a mut Transports,
    ) -> Steps<'a> {
        Steps { state: self, id, endpoint, requests, transports }
    }

    /// Of the receives from a neighbour since none was under way.
    pub fn bytes_in_row(&self, peer: EndpointId) -> usize {
        self.timings.get(peer.index()).and_then(Option::as_deref).map_or(0, Timings::bytes_in_row)
    }

    pub fn receive_fin(&mut self, request: RequestId, len: usize, requests: &mut Requests) {
        if let Some(exposed) = self.exposed.get_mut(request.index()) {
            exposed.moved += len;
        }
        requests.settle(request, len);
    }

    /// For a request that has completed.
    pub fn release(&mut self, request: RequestId, peer: EndpointId, transports: &mut Transports) {
        if let Some(exposed) = self.exposed.get_mut(request.index()) {
            let Exposed { exposures, mut moved, timed_as } = std::mem::take(exposed);
            if let (Some(role), Some(Some(timings))) =
                (timed_as, self.timings.get_mut(peer.index()))
            {
                timings.finished(request, role);
            }
            for exposure in exposures {
                transports.retire(exposure, std::mem::take(&mut moved));
            }
        }
    }
}

/// Tells the peer that a get or put of ours is over.
pub fn send_fin(endpoint: &mut Endpoint, ours: RequestId, theirs: RequestId, len: usize) {
    endpoint.reply(Control::Fin(theirs, len), Some((ours, len)));
}

pub struct Steps<'a> {
    state: &'a mut Rendezvous,
    id: EndpointId,
    endpoint: &'a mut Endpoint,
    requests: &'a mut Requests,
    transports: &'a mut Transports,
}

impl Steps<'_> {
    /// Sender: puts an RTS in the message's place.
    pub fn send_rts(&mut self, link: Link, Message { send, address, .. }: Message) {
        let len = self.requests.buffer(send).len();
        self.requests.expect(send, Stage::RtsSent(self.id, address.context, address.tag), len);
        self.endpoint.hold();
        let key = self.path_for(send).and_then(|path| {
            if path.capabilities().uses_cpu {
                self.start_timing(send, Role::Send);
            }
            self.expose(path, send, 0..len.min(path.capabilities().segment), Access::Read)
        });
        let offer = match self.requests.buffer(send).on_gpu() {
            Some(data) if self.transports.capabilities(link).shares_memory => gpu::offer(data, len),
            _ => key.map_or(Offer::Nothing, Offer::Key),
        };
        self.endpoint.push_front(Control::Rts(address, Rts { send, len, offer }));
    }

    /// Receiver: starts on a message that `receive` has matched.
    pub fn fetch(&mut self, receive: RequestId, Rts { send, len, offer }: Rts) {
        let whole = Part { send, receive, offset: 0, len: self.requests.remaining(receive) };
        if whole.len < len || len == 0 {
            let settles = (whole.len == 0).then_some((receive, 0));
            self.endpoint.reply(Control::Fin(send, len - whole.len), settles);
        }
        if whole.len == 0 {
            return;
        }
        let Offer::Key(key) = offer else { return self.fetch_between_gpus(whole, offer) };
        let Some(path) = rma::path_to(self.endpoint, &key, self.transports) else {
            return self.send_cts(whole, None);
        };
        if path.capabilities().uses_cpu {
            return self.copy(path, key, whole);
        }
        let size = path.capabilities().segment;
        let segment = |offset| Part { offset, len: size.min(whole.len - offset), ..whole };
        for offset in (size..whole.len).step_by(size) {
            self.endpoint.reply(Control::KeyRequest(segment(offset)), None);
        }
        // The sender should register the next segment while we read the first.
        self.endpoint.flush(self.transports, self.requests);
        self.get(segment(0), key);
    }

    /// Receiver: divides a copy by the CPU between the two ends.
    fn copy(&mut self, path: Path, key: Key, whole: Part) {
        let is_scattered = self.requests.buffer(whole.receive).as_contiguous().is_none();
        if whole.len < path.capabilities().min_len || is_scattered {
            return self.send_cts(whole, None);
        }
        let is_mapped = self.transports.maps(path, &key, whole.len);
        let is_exchange = self.start_timing(whole.receive, Role::Receive).is_exchange();
        if is_mapped && (whole.len < WORTH_HALVING || is_exchange) {
            return self.get(whole, key);
        }
        let rest = self.get_while_unaided(path, key, whole);
        if rest.len == 0 {
            return;
        }
        if !is_mapped && !self.timings().prefers_path(rest) {
            return self.send_cts(rest, None);
        }
        // In an exchange, the sender has a copy of its own to make.
        let mut ours = rest;
        if !is_exchange && rest.len >= WORTH_HALVING.min(whole.len) {
            ours.len = (rest.len / 2).next_multiple_of(HALF_ALIGNMENT);
            let theirs = Part { offset: ours.range().end, len: rest.len - ours.len, ..rest };
            let key = self.expose(path, rest.receive, theirs.range(), Access::Write);
            self.send_cts(theirs, key);
            // The sender should start on its share before we start on ours.
            self.endpoint.flush(self.transports, self.requests);
        }
        self.get(ours, key.at(ours.offset));
    }

    /// Receiver: copies for as long as the sender is busy elsewhere. Returns what is left.
    fn get_while_unaided(&mut self, path: Path, key: Key, whole: Part) -> Part {
        let (buffer, mut done) = (self.requests.buffer(whole.receive), 0);
        while done < whole.len && !self.transports.peer_is_polling(path) {
            let end = whole.len.min(done + UNAIDED_STEP.max(done / 2));
            match self.transports.get(path, key.at(done), (buffer.clone(), done..end), 0) {
                Transfer::Done => done = end,
                _ => break,
            }
        }
        if done > 0 {
            send_fin(self.endpoint, whole.receive, whole.send, done);
        }
        Part { offset: done, len: whole.len - done, ..whole }
    }

    fn timings(&mut self) -> &mut Timings {
        entry(&mut self.state.timings, self.id.index()).get_or_insert_default()
    }

    fn start_timing(&mut self, request: RequestId, role: Role) -> &mut Timings {
        entry(&mut self.state.exposed, request.index()).timed_as = Some(role);
        let address = self.requests.buffer(request).first_address();
        let len = self.requests.remaining(request);
        let timings = self.timings();
        timings.started(role, address, len);
        timings
    }

    fn send_cts(&mut self, part: Part, key: Option<Key>) {
        self.endpoint.reply(Control::Cts(part, key), None);
    }

    /// Receiver: reads a part, or else asks for it.
    pub fn get(&mut self, part: Part, key: Key) {
        if !self.transfer(part, key, Access::Read) {
            self.send_cts(part, None);
        }
    }

    /// Sender: puts a part, or else sends it.
    pub fn answer_cts(&mut self, part: Part, key: Option<Key>) {
        self.state.gpu.release(self.id, part);
        if !key.is_some_and(|key| self.transfer(part, key, Access::Write)) {
            let (send, range) = (part.send, part.range());
            self.endpoint.push_back(Control::Data(part));
            self.endpoint.push_back(Outgoing::Fragments { send, range, copy: None });
        }
    }

    /// Sender: lets the receiver read a part, or else sends it.
    pub fn answer_key_request(&mut self, part: Part) {
        let path = self.path_for(part.send);
        match path.and_then(|path| self.expose(path, part.send, part.range(), Access::Read)) {
            Some(key) => self.endpoint.reply(Control::Key(part, key), None),
            None => self.answer_cts(part, None),
        }
        // The receiver should start on this part before we register the next.
        self.endpoint.flush(self.transports, self.requests);
    }

    /// Moves by frames what a link that was cut has left unfinished.
    pub fn restart(&mut self, UnfinishedTransfer { token, kind, range, .. }: UnfinishedTransfer) {
        let (Token { ours, theirs }, offset, len) =
            (Token::from_bits(token), range.start, range.len());
        match kind {
            TransferKind::Get => {
                self.send_cts(Part { send: theirs, receive: ours, offset, len }, None)
            }
            _ => self.answer_cts(Part { send: ours, receive: theirs, offset, len }, None),
        }
    }

    /// Gets or puts a part. False if no path can.
    fn transfer(&mut self, part: Part, key: Key, access: Access) -> bool {
        let Some(path) = rma::path_to(self.endpoint, &key, self.transports) else { return false };
        let (ours, theirs, start): (_, _, fn(&mut Transports, _, _, _, _) -> _) = match access {
            Access::Read => (part.receive, part.send, Transports::get),
            Access::Write => (part.send, part.receive, Transports::put),
        };
        let local = (self.requests.buffer(ours).clone(), part.range());
        match start(self.transports, path, key, local, Token { ours, theirs }.to_bits()) {
            Transfer::Done => send_fin(self.endpoint, ours, theirs, part.len),
            Transfer::Started => {}
            Transfer::Refused => return false,
        }
        true
    }

    /// The best path for a message's length and kind of memory.
    fn path_for(&self, send: RequestId) -> Option<Path> {
        let buffer = self.requests.buffer(send);
        self.endpoint.paths().iter().copied().find(|path| {
            let can = path.capabilities();
            can.memory.contains(&buffer.memory_kind()) && buffer.len() >= can.min_len
        })
    }

    fn expose(
        &mut self,
        path: Path,
        request: RequestId,
        range: Range<usize>,
        access: Access,
    ) -> Option<Key> {
        let exposure =
            self.transports.expose(path, self.requests.buffer(request), range, access)?;
        let key = exposure.key();
        entry(&mut self.state.exposed, request.index()).exposures.push(exposure);
        Some(key)
    }
}

fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    table.resize_with(table.len().max(index + 1), T::default);
    &mut table[index]
}
