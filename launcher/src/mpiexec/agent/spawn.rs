//! The sockets on which ranks ask for new jobs. `ferrule_pmi::spawn` describes the exchange.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use ferrule_pmi::framed;

use super::incoming::Incoming;
use crate::mpiexec::protocol::{Report, Ticket};

#[derive(Default)]
pub struct Requests {
    open: BTreeMap<Ticket, Request>,
    next: Ticket,
}

struct Request {
    socket: Incoming,
    is_read: bool,
}

impl Requests {
    pub fn add(&mut self, socket: UnixStream) {
        self.open.insert(self.next, Request { socket: Incoming::new(socket), is_read: false });
        self.next = self.next.wrapping_add(1);
    }

    pub fn sockets(&self) -> impl Iterator<Item = (Ticket, BorrowedFd<'_>)> {
        self.open.iter().map(|(&ticket, request)| (ticket, request.socket.as_fd()))
    }

    /// Reads from a socket that is ready.
    pub fn attend(&mut self, ticket: Ticket) -> Option<Report> {
        let request = self.open.get_mut(&ticket)?;
        let report = match request.is_read {
            false => request
                .socket
                .receive()
                .transpose()?
                .map(|commission| Report::Spawn { ticket, commission }),
            true => request.socket.read_exact(&mut [0]).map(|()| Report::SpawnJoined(ticket)),
        };
        request.is_read = true;
        Some(report.unwrap_or_else(|_| {
            self.open.remove(&ticket);
            Report::SpawnClosed(ticket)
        }))
    }

    pub fn refuse(&self, ticket: Ticket, cause: &str) {
        if let Some(request) = self.open.get(&ticket) {
            // If the parent is gone, the socket's end is reported next.
            let _ = framed::send(&request.socket, &cause);
        }
    }
}
