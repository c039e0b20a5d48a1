//! What frames mean.

use std::ops::Range;

use ferrule_transports::Header;
use ferrule_transports::verbs::Remote;
use smallvec::SmallVec;

use crate::context::ContextId;
use crate::farewell::Word;
use crate::request::{Envelope, RequestId};

/// A whole message. The header holds its [`Address`].
pub const EAGER: u8 = 0;
/// The next bytes of the message or range that the last `Head` or `Range` announced.
pub const MORE: u8 = 1;
/// A [`Control`], in the payload.
pub const CONTROL: u8 = 2;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    /// The receiver's own slot, so finding it is an array index.
    pub context: ContextId,
    pub source: u32,
    pub tag: i32,
}

impl Address {
    #[inline(always)]
    pub fn envelope(self, len: usize) -> Envelope {
        Envelope { source: self.source, tag: self.tag, len }
    }

    #[inline]
    pub fn header(self, len: usize) -> Header {
        Header::new(EAGER, [self.context.0, self.source, self.tag as u32], len)
    }

    #[inline]
    pub fn of(header: Header) -> Self {
        let [context, source, tag] = header.words;
        Self { context: ContextId(context), source, tag: tag as i32 }
    }
}

/// How a receiver can get at an offered message without the sender's help.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Access {
    None,
    /// Its address, for a copy by the kernel.
    Memory(u64),
    /// The address and keys of its first segment, for an RDMA read.
    Rdma(Box<Remote>),
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Offer {
    pub send: RequestId,
    pub access: Access,
}

/// Part of a message, as it is asked for.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Part {
    pub receive: RequestId,
    pub offset: usize,
    pub len: usize,
}

impl Part {
    pub fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Control {
    /// An eager message of this length follows in `MORE` frames.
    Head(Address, usize),
    /// A message of this length stays with its sender until it is matched.
    Offer(Address, usize, Offer),
    /// The receiver wants a part: written to its address if it gives one, or else sent.
    Ask {
        send: RequestId,
        part: Part,
        address: Option<u64>,
    },
    /// The receiver would like to read a part by RDMA. The sender may send it instead.
    Expose(RequestId, Part),
    Exposed(RequestId, Part, Box<Remote>),
    /// The part follows in `MORE` frames.
    Range(Part),
    /// The sender has written the part.
    Placed(Part),
    /// The receiver has read, or does not need, this many bytes.
    Taken(RequestId, usize),
    /// The sender would like its offer back.
    Withdraw(ContextId, RequestId),
    Withdrawn(RequestId),
    /// Whether the receiver is out of room for eager messages.
    Throttle(bool),
    Farewell(Word),
    /// The descriptor of this number, which is on the link's socket, is for this context.
    Segment(ContextId, u64),
}

impl Control {
    /// Those of a rendezvous on shared memory fit in a ring's slot.
    pub fn encode(&self) -> (Header, SmallVec<[u8; 48]>) {
        let payload: SmallVec<_> = postcard::to_extend(self, SmallVec::new()).expect("it encodes");
        (Header::new(CONTROL, [0; 3], payload.len()), payload)
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        postcard::from_bytes(payload).ok()
    }
}
