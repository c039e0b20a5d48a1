//! What windows need: access by RDMA, in which the target's CPU takes no part, and a way to wait for
//! a rank with which there may be no link.

use std::sync::Arc;

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::Buffer;
use ferrule_transports::verbs::{Published, RemoteOp, Verbs};

use crate::core::Core;
use crate::error::explain;
use crate::peer::{Connection, MYSELF, PeerId};
use crate::rendezvous::Token;
use crate::request::Stage;
use crate::{ContextId, Doorbell, Engine, Error, Key, Request};

/// Memory that peers may reach by RDMA, until this is dropped.
pub struct Registration(Published);

impl Registration {
    pub fn key(&self) -> Key {
        self.0.remote()
    }
}

impl Engine {
    /// Neighbours can end this process's sleep by it.
    pub fn doorbell(&self) -> Result<Arc<Doorbell>, Error> {
        let refused = |error| Error::system(format!("cannot open a socket: {}", explain(&error)));
        self.with(|core| core.wire.shm.doorbell()).map_err(refused)
    }

    /// The loss of a rank or of its job, as far as we have heard.
    pub fn loss_of(&self, id: ContextId, rank: u32) -> Option<Error> {
        self.with(|core| {
            let protocol = &mut core.protocol;
            protocol.contexts[id].broken.as_ref()?;
            let peer = protocol.route(id, rank).peer;
            match &protocol.peers[peer].connection {
                Connection::Failed(loss) => Some(loss.clone()),
                // Where there is a link, the rank lives until that breaks.
                Connection::Open(_) => None,
                _ => protocol.jobs.loss(protocol.peers[peer].id.job),
            }
        })
    }

    /// Lets peers on verbs use `len` bytes at `base`. `None` where that is not possible.
    ///
    /// # Safety
    ///
    /// While the result lives, the memory must stay mapped and may change at any time.
    pub unsafe fn register(&self, base: *mut u8, len: usize) -> Option<Registration> {
        let start = base.expose_provenance();
        let published = self.with(|core| {
            // SAFETY: the caller's promise.
            core.allows_verbs.then(|| unsafe { core.wire.verbs.publish(start..start + len) })
        });
        published?
            .inspect_err(|error| tracing::info!(%error, "memory stays private"))
            .ok()?
            .map(Registration)
    }

    /// Connects to a peer, and says whether put and get work on a key of its.
    pub fn reaches(&self, id: ContextId, rank: u32, _: &Key) -> Result<bool, Error> {
        Ok(self.connect(id, rank)? == Some(Transport::Verbs))
    }

    /// The request is done when `data` may be used again.
    pub fn start_put(&self, id: ContextId, rank: u32, key: Key, data: Buffer) -> Request {
        self.start_transfer(id, rank, data.clone(), |verbs, peer, token| {
            verbs.start(peer, RemoteOp::Write, (data.clone(), 0..data.len()), key, token);
        })
    }

    pub fn start_get(&self, id: ContextId, rank: u32, key: Key, room: Buffer) -> Request {
        self.start_transfer(id, rank, room.clone(), |verbs, peer, token| {
            verbs.start(peer, RemoteOp::Read, (room.clone(), 0..room.len()), key, token);
        })
    }

    /// The request is done when the puts that were started before are in the target's memory. `key`
    /// names any byte that it has registered.
    pub fn start_flush(&self, id: ContextId, rank: u32, key: Key) -> Request {
        self.start_transfer(id, rank, Buffer::EMPTY, |verbs, peer, token| {
            verbs.start_flush(peer, key, token);
        })
    }

    /// Waits until the link is open or has failed. `post` is given the token by which the transport
    /// reports the transfer.
    fn start_transfer(
        &self,
        id: ContextId,
        rank: u32,
        buffer: Buffer,
        post: impl Fn(&mut Verbs, PeerId, u64),
    ) -> Request {
        loop {
            let started = self.with(|core| {
                let peer = core.protocol.route(id, rank).peer;
                let is_settled = match &core.protocol.peers[peer].connection {
                    Connection::Open(link) => !link.farewell.is_unused(),
                    other => peer == MYSELF || matches!(other, Connection::Failed(_)),
                };
                is_settled.then(|| core.start_transfer(peer, buffer.clone(), &post))
            });
            match started {
                Some(request) => return request,
                // If it fails, the next round finds the connection failed.
                None => drop(self.connect(id, rank)),
            }
        }
    }
}

impl Core {
    fn start_transfer(
        &mut self,
        peer: PeerId,
        buffer: Buffer,
        post: impl FnOnce(&mut Verbs, PeerId, u64),
    ) -> Request {
        let request = self.protocol.requests.add(buffer);
        if let Connection::Failed(loss) = &self.protocol.peers[peer].connection {
            self.protocol.fail(request, loss.clone());
        } else if self.is_on_verbs(peer) {
            self.protocol.requests[request].stage = Stage::Fetching(peer);
            self.protocol.peers[peer].offers += 1;
            post(&mut self.wire.verbs, peer, Token(request, None).to_bits());
            self.protocol.stirred = true;
        } else {
            let peer = self.protocol.peers[peer].id;
            self.protocol.fail(request, Error::system(format!("{peer} cannot be reached by RDMA")));
        }
        Request(request)
    }
}
