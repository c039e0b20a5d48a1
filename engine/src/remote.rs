//! What windows need: access by RDMA, in which the target's CPU takes no part, and a way to wait for
//! a rank with which there may be no link.

use std::io;
use std::sync::Arc;

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::Buffer;
use ferrule_transports::verbs::{Published, Remote, RemoteOp, Verbs};

use crate::core::Core;
use crate::error::explain;
use crate::peer::{Connection, MYSELF, PeerId};
use crate::rendezvous::Token;
use crate::request::Stage;
use crate::{ContextId, Doorbell, Engine, Error, Request};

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
    pub unsafe fn publish(&self, base: *mut u8, len: usize) -> Option<Published> {
        let start = base.expose_provenance();
        let published = self.with(|core| {
            // SAFETY: the caller's promise.
            core.allows_verbs.then(|| unsafe { core.wire.verbs.publish(start..start + len) })
        });
        published?.inspect_err(|error| tracing::info!(%error, "memory stays private")).ok()?
    }

    /// Connects to a peer, and says whether every [`RemoteOp`] works on what it has published.
    pub fn reaches(&self, id: ContextId, rank: u32, remote: &Remote) -> Result<bool, Error> {
        let on_verbs = self.connect(id, rank)? == Some(Transport::Verbs);
        Ok(on_verbs
            && remote.has_atomics()
            && self.with(|core| {
                let peer = core.protocol.route(id, rank).peer;
                core.is_on_verbs(peer) && core.wire.verbs.can_do_atomics(peer)
            }))
    }

    /// Starts `op` between `buffer` and as many bytes at `remote`, which `rank` has published. The
    /// request is done when the target's device has answered. An atomic leaves the old value in `buffer`.
    ///
    /// With no rank, it goes through our own device to memory that we have published. That is how
    /// to update a word that others update by RDMA, since the CPU's atomics do not exclude those.
    pub fn start_remote(
        &self,
        id: ContextId,
        rank: Option<u32>,
        remote: Remote,
        op: RemoteOp,
        buffer: Buffer,
    ) -> Request {
        self.when_connected(id, rank, |core, peer| {
            core.start_transfer(peer, op, buffer.clone(), |verbs, token| {
                verbs.start(peer, op, (buffer.clone(), 0..buffer.len()), remote, token);
            })
        })
    }

    /// The request is done when the writes and atomics that were started before are in the target's
    /// memory. `published` is any byte that it has published.
    pub fn start_flush(&self, id: ContextId, rank: Option<u32>, published: Remote) -> Request {
        self.when_connected(id, rank, |core, peer| {
            core.start_transfer(peer, RemoteOp::Read, Buffer::EMPTY, |verbs, token| {
                verbs.start_flush(peer, published, token);
            })
        })
    }

    /// Runs `start` once the link is open or has failed.
    fn when_connected(
        &self,
        id: ContextId,
        rank: Option<u32>,
        start: impl Fn(&mut Core, PeerId) -> Request,
    ) -> Request {
        loop {
            let started = self.with(|core| {
                let peer = rank.map_or(MYSELF, |rank| core.protocol.route(id, rank).peer);
                let is_settled = match &core.protocol.peers[peer].connection {
                    Connection::Open(link) => !link.farewell.is_unused(),
                    other => peer == MYSELF || matches!(other, Connection::Failed(_)),
                };
                is_settled.then(|| start(core, peer))
            });
            match (started, rank) {
                (Some(request), _) => return request,
                // If it fails, the next round finds the connection failed.
                (None, rank) => drop(rank.map(|rank| self.connect(id, rank))),
            }
        }
    }
}

impl Core {
    /// `post` is given the token by which the transport reports the transfer.
    fn start_transfer(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        buffer: Buffer,
        post: impl FnOnce(&mut Verbs, u64),
    ) -> Request {
        let request = self.protocol.requests.add(buffer);
        match self.prepare_remote(peer, op) {
            Ok(()) => {
                self.protocol.requests[request].stage = Stage::Fetching(peer);
                self.protocol.peers[peer].offers += 1;
                post(&mut self.wire.verbs, Token(request, None).to_bits());
                self.protocol.stirred = true;
            }
            Err(error) => self.protocol.fail(request, error),
        }
        Request(request)
    }

    fn prepare_remote(&mut self, peer: PeerId, op: RemoteOp) -> Result<(), Error> {
        if let Connection::Failed(loss) = &self.protocol.peers[peer].connection {
            return Err(loss.clone());
        }
        if peer == MYSELF && !self.has_loopback {
            let connection = self.wire.verbs.connector().loopback().map_err(Error::system)?;
            self.wire.verbs.attach(MYSELF, connection);
            self.has_loopback = true;
        }
        let on_verbs = peer == MYSELF || self.is_on_verbs(peer);
        if on_verbs && (!op.is_atomic() || self.wire.verbs.can_do_atomics(peer)) {
            return Ok(());
        }
        let peer = self.protocol.peers[peer].id;
        Err(Error::system(format!("{peer} cannot be reached by RDMA for {op:?}")))
    }

    pub fn end_loopback(&mut self, cause: &io::Error) {
        self.wire.verbs.detach(MYSELF);
        self.has_loopback = false;
        let is_remote = |stage| matches!(stage, Stage::Fetching(MYSELF));
        for request in self.protocol.requests.find_all(|operation| is_remote(operation.stage)) {
            self.protocol.fail(request, Error::system(cause));
        }
    }
}
