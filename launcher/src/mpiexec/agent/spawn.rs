//! The sockets on which ranks ask for new jobs. `ferrule_pmi::spawn` describes the exchange.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use ferrule_pmi::framed;

use super::incoming::Incoming;
use crate::mpiexec::protocol::{Report, SpawnId};

#[derive(Default)]
pub struct SpawnRequests {
    open: BTreeMap<SpawnId, SpawnRequest>,
    next: SpawnId,
}

struct SpawnRequest {
    socket: Incoming,
    is_read: bool,
}

impl SpawnRequests {
    pub fn add(&mut self, socket: UnixStream) {
        self.open.insert(self.next, SpawnRequest { socket: Incoming::new(socket), is_read: false });
        self.next = self.next.wrapping_add(1);
    }

    pub fn sockets(&self) -> impl Iterator<Item = (SpawnId, BorrowedFd<'_>)> {
        self.open.iter().map(|(&spawn_id, request)| (spawn_id, request.socket.as_fd()))
    }

    /// Reads from a socket that is ready.
    pub fn handle_ready(&mut self, spawn_id: SpawnId) -> Option<Report> {
        let request = self.open.get_mut(&spawn_id)?;
        let report = match request.is_read {
            false => request
                .socket
                .receive()
                .transpose()?
                .map(|message| Report::Spawn { spawn_id, message }),
            true => request.socket.read_exact(&mut [0]).map(|()| Report::SpawnJoined(spawn_id)),
        };
        request.is_read = true;
        Some(report.unwrap_or_else(|_| {
            self.open.remove(&spawn_id);
            Report::SpawnClosed(spawn_id)
        }))
    }

    pub fn refuse(&self, spawn_id: SpawnId, cause: &str) {
        if let Some(request) = self.open.get(&spawn_id) {
            // If the parent is gone, the socket's end is reported next.
            let _ = framed::send(&request.socket, &cause);
        }
    }
}
