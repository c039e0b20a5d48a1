//! The sending end of a channel.

use ferrule_datatype::Buffer;
use ferrule_engine::SendMode;

use super::{Channel, End, Key, SHAPE, Shape};
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::request::{Cause, Request, Status, Waker};
use crate::runtime::engine;
use crate::{bail, notes};

enum Destination {
    Uninvited(Comm, Key),
    Open(Channel, u32),
    /// To `MPI_PROC_NULL`, to a rank that was lost before it invited us, or after an abort.
    Nowhere(Option<Error>),
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Self::Uninvited(comm, key) = self {
            comm.forgo_invitation(*key);
        }
    }
}

pub(super) struct Sender {
    destination: Destination,
    buffer: Buffer,
    shape: Shape,
    ready: Vec<bool>,
    unready: usize,
    /// Marked ready before the invitation came.
    held: Vec<usize>,
    sends: Vec<Request>,
    failure: Option<Error>,
}

impl Sender {
    pub fn new(comm: &Comm, key: Option<Key>, buffer: Buffer, shape: Shape) -> Self {
        let destination =
            key.map_or(Destination::Nowhere(None), |key| Destination::Uninvited(comm.clone(), key));
        let (unready, held, sends, failure) = Default::default();
        let ready = vec![false; shape.partitions];
        Self { destination, buffer, shape, ready, unready, held, sends, failure }
    }

    pub fn mark_ready(&mut self, partition: usize) -> Result<()> {
        self.shape.check(partition)?;
        if std::mem::replace(&mut self.ready[partition], true) {
            bail!(Arg, "partition {partition} has been marked ready already");
        }
        self.unready -= 1;
        self.pair(None);
        self.send(partition);
        Ok(())
    }

    fn send(&mut self, partition: usize) {
        match &self.destination {
            Destination::Uninvited(..) => self.held.push(partition),
            Destination::Open(channel, rank) => {
                let (data, tag) = (self.shape.cut(&self.buffer, partition), partition as i32);
                engine().note_send(channel.0, *rank, data.len());
                let send = engine().start_send(channel.0, *rank, tag, data, SendMode::Standard);
                self.sends.push(Request::of_send(send));
            }
            Destination::Nowhere(_) => {}
        }
    }
}

impl End for Sender {
    fn pair(&mut self, waker: Option<Waker>) -> bool {
        let Destination::Uninvited(comm, key) = &self.destination else { return true };
        self.destination = match comm.take_invitation(*key, waker) {
            Ok(None) => return false,
            Ok(Some(theirs)) => {
                let channel = Channel::open(comm, Some(theirs));
                notes::post(channel.0, key.rank, SHAPE, &self.shape);
                Destination::Open(channel, key.rank)
            }
            Err(error) => Destination::Nowhere(Some(error)),
        };
        for partition in std::mem::take(&mut self.held) {
            self.send(partition);
        }
        true
    }

    fn abort(&mut self, cause: Cause) {
        self.sends.iter().for_each(|send| send.abort(cause.clone()));
        self.ready.fill(true);
        (self.destination, self.unready) = (Destination::Nowhere(Some(cause.into())), 0);
    }

    fn start(&mut self) {
        self.ready.fill(false);
        self.unready = self.shape.partitions;
    }

    fn poll(&mut self) -> Option<Result<Status>> {
        if !self.pair(None) || self.unready > 0 {
            return None;
        }
        while let Some(done) = self.sends.pop_if(|send| send.is_done()) {
            self.failure = self.failure.take().or(done.finish().error);
        }
        if let Destination::Nowhere(loss) = &self.destination {
            self.failure.clone_from(loss);
        }
        self.sends.is_empty().then(|| self.failure.take().map_or(Ok(Status::default()), Err))
    }
}
