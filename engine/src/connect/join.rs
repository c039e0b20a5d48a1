//! Swapping introductions over a socket that the program has connected, as `MPI_Comm_join` does.
//!
//! The program vouches for the other end, so nothing is proved.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::event::Promise;
use super::poller::{Poller, Serial};
use super::stream::Stream;

struct Join {
    stream: Stream,
    theirs: Option<Vec<u8>>,
    result: Promise<io::Result<Vec<u8>>>,
}

impl Join {
    /// Returns the other end's introduction once ours is sent too.
    fn step(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.theirs.is_none() {
            self.theirs = self.stream.receive_introduction()?;
        }
        Ok(if self.stream.flush()? { self.theirs.take() } else { None })
    }
}

pub struct Joins {
    poller: Arc<Poller>,
    joins: HashMap<Serial, Join>,
}

impl Joins {
    pub fn new(poller: Arc<Poller>) -> Self {
        Self { poller, joins: HashMap::new() }
    }

    /// Our introduction must be queued on `stream`.
    pub fn start(&mut self, stream: Stream, result: Promise<io::Result<Vec<u8>>>) {
        let serial = stream.serial();
        self.joins.insert(serial, Join { stream, theirs: None, result });
        self.on_ready(serial);
    }

    pub fn on_ready(&mut self, serial: Serial) {
        if let Some(outcome) = self.joins.get_mut(&serial).and_then(|it| it.step().transpose())
            && let Some(Join { stream, result, .. }) = self.joins.remove(&serial)
        {
            // The program keeps the socket open, so closing our duplicate is not enough.
            self.poller.remove(stream);
            result.fulfil(outcome);
        }
    }
}
