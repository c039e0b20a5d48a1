//! Copies to and from a neighbour's memory, in which the neighbour takes no part.

use ferrule_datatype::Buffer;
use ferrule_transports::{Key, Path, Transfer};

use super::{Engine, Worker};
use crate::ids::ContextId;
use crate::rma;

impl Engine {
    /// Lets neighbours copy what is at `address` with no system call, if that is from the arena.
    pub fn publish_arena(&self, address: usize) {
        self.worker.lock().transports.publish_arena(address);
    }

    /// Whether this process maps `len` bytes at a neighbour's `address`.
    pub fn maps(&self, id: ContextId, rank: u32, address: usize, len: usize) -> bool {
        self.on_path(id, rank, address, |worker, path, key| worker.transports.maps(path, &key, len))
    }

    /// Whether a neighbour can be copied from, and would not answer a message at once.
    pub fn is_away(&self, id: ContextId, rank: u32) -> bool {
        self.on_path(id, rank, 0, |worker, path, _| !worker.transports.peer_is_polling(path))
    }

    /// False if the neighbour is lost, or the copy is refused.
    pub fn read_neighbour(&self, id: ContextId, rank: u32, address: usize, room: &Buffer) -> bool {
        self.on_path(id, rank, address, |worker, path, key| {
            worker.transports.get(path, key, (room.clone(), 0..room.len()), 0) == Transfer::Done
        })
    }

    /// As [`Self::read_neighbour`].
    pub fn write_neighbour(&self, id: ContextId, rank: u32, address: usize, data: &Buffer) -> bool {
        self.on_path(id, rank, address, |worker, path, key| {
            worker.transports.put(path, key, (data.clone(), 0..data.len()), 0) == Transfer::Done
        })
    }

    /// False if there is no path on which this CPU copies. It never waits for a link.
    fn on_path(
        &self,
        id: ContextId,
        rank: u32,
        address: usize,
        action: impl FnOnce(&mut Worker, Path, Key) -> bool,
    ) -> bool {
        let (worker, key) = (&mut *self.worker.lock(), Key::of_address(address));
        let endpoint = worker.protocols.route(id, rank).endpoint;
        let path =
            rma::path_to(&worker.protocols.endpoints[endpoint], &key, &mut worker.transports);
        path.is_some_and(|path| path.capabilities().uses_cpu && action(worker, path, key))
    }
}
