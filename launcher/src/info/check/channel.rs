//! Messages to and from one rank, with a deadline.

use std::time::{Duration, Instant};

use ferrule::p2p::Mode;
use ferrule::request::wait_until;
use ferrule::runtime::{engine, world};
use ferrule::{Equivalent, Peer, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// An error is its cause, for the user.
pub type Result<T> = std::result::Result<T, String>;

/// What an abandoned exchange leaves behind must not be taken for a later one's.
#[derive(Clone, Copy)]
pub enum Tag {
    Measurement,
    Report,
    Receipt,
}

#[derive(Clone, Copy)]
pub struct Channel {
    pub rank: u32,
    pub tag: Tag,
    pub deadline: Instant,
}

/// Makes progress until `ready` has a result, or until the deadline.
pub fn wait<T>(deadline: Instant, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
    wait_until(|| match ready() {
        Some(result) => Some(Ok(result)),
        None if Instant::now() >= deadline => Some(Err("no answer in time (--timeout)".to_owned())),
        None => {
            // A probe makes progress too, so `ready` may have received what it had just missed.
            engine().look_again_at(deadline.min(Instant::now() + LONGEST_SLEEP));
            None
        }
    })
}

impl Channel {
    pub fn send(&self, bytes: &mut Vec<u8>, mode: Mode) -> Result<()> {
        // SAFETY: `finish` returns only once the send is over, or the bytes are leaked.
        let buffer = unsafe { u8::source(bytes) };
        let request = world().start_send(buffer, Peer::Rank(self.rank), self.tag as i32, mode);
        self.finish(request, bytes).map(drop)
    }

    /// Returns the message's length.
    pub fn receive(&self, room: &mut Vec<u8>) -> Result<usize> {
        // SAFETY: `finish` returns only once the receive is over, or the room is leaked.
        let buffer = unsafe { u8::target(room) };
        self.finish(
            world().start_receive(buffer, Peer::Rank(self.rank), Some(self.tag as i32)),
            room,
        )
    }

    /// A request that is late cannot always be cancelled, so it keeps its memory for good.
    fn finish(&self, request: ferrule::Result<Request>, memory: &mut Vec<u8>) -> Result<usize> {
        let request = request.map_err(|error| error.to_string())?;
        wait(self.deadline, || request.is_done().then_some(()))
            .inspect_err(|_| _ = std::mem::take(memory).leak())?;
        Ok(request.finish().into_result().map_err(|error| error.to_string())?.len)
    }

    pub fn send_value(&self, value: &impl Serialize, mode: Mode) -> Result<()> {
        self.send(&mut postcard::to_stdvec(value).expect("it is plain data"), mode)
    }

    /// The length of the next message, once it has arrived.
    pub fn probe(&self) -> Option<Result<usize>> {
        let status = world().try_probe(Peer::Rank(self.rank), Some(self.tag as i32)).transpose()?;
        Some(status.map(|status| status.len).map_err(|error| error.to_string()))
    }

    pub fn receive_value<T: DeserializeOwned>(&self) -> Result<T> {
        let mut room = vec![0; wait(self.deadline, || self.probe())??];
        self.receive(&mut room)?;
        postcard::from_bytes(&room).map_err(|_| "a message arrived garbled".to_owned())
    }
}
