//! Get, put and flush on a peer's registered memory.
//!
//! They go by whichever of the endpoint's paths takes the key, and then the target's CPU takes no
//! part. With no such path, or after a cut, they go by frames, and the target's engine copies. Both
//! may be repeated, so one whose fate is unknown simply starts again. What may not, such as an
//! accumulate or a lock, is an active message: a tagged message to an operation that runs in the
//! background.

use ferrule_datatype::Buffer;
use ferrule_transports::{Key, Path, Registration, Transfer, TransferKind, Transports};
use slab::Slab;

use crate::endpoint::{Endpoint, Outgoing, Status};
use crate::ids::{EndpointId, RequestId};
use crate::packet::{Control, Part};
use crate::request::{Requests, Stage};

/// What a transport reports a transfer by.
pub struct Token {
    pub ours: RequestId,
    /// The peer's request, if it is a rendezvous.
    pub theirs: RequestId,
}

impl Token {
    pub fn to_bits(&self) -> u64 {
        u64::from(self.theirs.0) << 32 | u64::from(self.ours.0)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { ours: RequestId(bits as u32), theirs: RequestId((bits >> 32) as u32) }
    }
}

pub fn path_to(endpoint: &Endpoint, key: &Key, transports: &mut Transports) -> Option<Path> {
    endpoint.paths().iter().copied().find(|&path| transports.accepts(path, key))
}

/// Starts a transfer between `buffer` and as many bytes at `key`. The endpoint is open or has
/// failed, and the caller puts it in the backlog if it has something queued afterwards.
///
/// The request counts its bytes, and one more for each completion that it waits for.
pub fn start(
    (id, endpoint): (EndpointId, &mut Endpoint),
    (kind, key, buffer): (TransferKind, Key, Buffer),
    requests: &mut Requests,
    transports: &mut Transports,
) -> RequestId {
    let (ours, len) = (requests.add(buffer.clone(), Stage::Rma(id)), buffer.len());
    endpoint.hold();
    if let Status::Failed(loss) = endpoint.status() {
        requests.fail(ours, loss.clone());
        return ours;
    }
    requests.expect(ours, Stage::Rma(id), len + 1);
    let token = Token { ours, theirs: ours }.to_bits();
    let transfer = path_to(endpoint, &key, transports).map(|path| match kind {
        TransferKind::Get => transports.get(path, key, (buffer, 0..len), token),
        TransferKind::Put => transports.put(path, key, (buffer, 0..len), token),
        TransferKind::Flush => transports.flush(path, key, token),
    });
    let transfer = transfer.unwrap_or(Transfer::Refused);
    if transfer == Transfer::Refused {
        start_by_frames(endpoint, ours, (kind, key, len));
    } else if kind == TransferKind::Flush && endpoint.awaits_flush() {
        // A path's flush does not cover the puts that went by frames.
        requests.expect(ours, Stage::Rma(id), 2);
        start_by_frames(endpoint, ours, (kind, key, len));
    }
    if transfer == Transfer::Done {
        transferred(ours, requests);
    }
    ours
}

/// A path has done its share of the request.
pub fn transferred(request: RequestId, requests: &mut Requests) {
    requests.settle(request, requests.buffer(request).len() + 1);
}

/// Does by frames what a path has refused or left unfinished.
pub fn start_by_frames(
    endpoint: &mut Endpoint,
    request: RequestId,
    (kind, key, len): (TransferKind, Key, usize),
) {
    match kind {
        TransferKind::Get if len > 0 => endpoint.push_back(Control::Get(request, key, len)),
        TransferKind::Put if len > 0 => {
            endpoint.push_back(Control::Put(key, len));
            endpoint.push_back(Outgoing::Fragments { send: request, range: 0..len, copy: None });
        }
        _ => {}
    }
    endpoint.push_flush(request);
}

/// Our memory that peers may get and put.
#[derive(Default)]
pub struct Registered(Slab<Registration>);

impl Registered {
    pub fn add(&mut self, registration: Registration) -> usize {
        self.0.insert(registration)
    }

    pub fn remove(&mut self, index: usize) -> Registration {
        self.0.remove(index)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A detached request on the bytes at `key`. `None` unless they are registered.
    fn serve(
        &self,
        from: EndpointId,
        (key, len): (Key, usize),
        requests: &mut Requests,
    ) -> Option<RequestId> {
        let mut all = self.0.iter().filter(|_| len > 0);
        let (index, start) = all.find_map(|(index, it)| Some((index, it.locate(key, len)?)))?;
        // SAFETY: the bytes are registered, and a registration ends the requests that name it.
        let request = requests
            .add(unsafe { Buffer::contiguous(start, len) }, Stage::Serving(from, index as u32));
        requests.detach(request);
        Some(request)
    }

    /// Returns where the fragments of a peer's put belong.
    pub fn serve_put(
        &self,
        from: EndpointId,
        place @ (_, len): (Key, usize),
        requests: &mut Requests,
    ) -> Option<Part> {
        let receive = self.serve(from, place, requests)?;
        Some(Part { send: receive, receive, offset: 0, len })
    }

    pub fn serve_get(
        &self,
        (from, endpoint): (EndpointId, &mut Endpoint),
        receive: RequestId,
        place @ (_, len): (Key, usize),
        requests: &mut Requests,
    ) -> Option<()> {
        let send = self.serve(from, place, requests)?;
        endpoint.push_back(Control::Data(Part { send, receive, offset: 0, len }));
        endpoint.push_back(Outgoing::Fragments { send, range: 0..len, copy: None });
        Some(())
    }
}
