//! What frames mean.

use std::ops::Range;

use ferrule_cuda::ipc::Export;
use ferrule_transports::{Header, Key};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::ids::{ContextId, RequestId};

/// A whole message. The header holds its [`Address`].
pub const EAGER: u8 = 0;
/// The next bytes of what the last [`Control::Eager`], [`Control::Data`] or [`Control::Put`]
/// announced.
pub const FRAGMENT: u8 = 1;
/// A [`Control`], in the payload.
pub const CONTROL: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub source: u32,
    pub tag: i32,
    /// In the outcome of a receive, the bytes that were stored.
    pub len: usize,
}

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// Ready to send: a message that stays with its sender until it is matched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rts {
    pub send: RequestId,
    pub len: usize,
    pub offer: Offer,
}

/// How the receiver can get a message, other than in fragments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Offer {
    Nothing,
    /// It may read the first segment.
    Key(Key),
    /// It may map the sender's GPU memory.
    Export(Box<Export>),
    /// It may ask for the message to be put in GPU memory that it can map.
    Staging,
}

/// Some bytes of a matched message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Part {
    pub send: RequestId,
    pub receive: RequestId,
    pub offset: usize,
    pub len: usize,
}

impl Part {
    pub fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len
    }
}

/// A step towards closing a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Close {
    /// The sender has no use for the link. The number counts its earlier proposals.
    Propose(u32),
    Withdraw,
    /// Answers the proposal of this number.
    Agree(u32),
    /// The sender is finalizing.
    Exiting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Control {
    /// An eager message of this length follows in fragments.
    Eager(Address, usize),
    Rts(Address, Rts),
    /// Clear to send: the receiver wants a part, put at the key if there is one, or else sent.
    Cts(Part, Option<Key>),
    /// The receiver would like to read a further segment. The sender may send it instead.
    KeyRequest(Part),
    Key(Part, Key),
    /// The receiver would like a part in GPU memory that it can map. The sender may send it instead.
    Stage(Part),
    /// Some of that is there now. The answer is [`Self::Taken`], or a CTS.
    Staged(Part, Box<Export>),
    Taken(Part),
    /// The part follows in fragments.
    Data(Part),
    /// The rest of the fragments that were announced will not come, since the sender's GPU has failed.
    Abandon,
    /// The recipient's request is rid of this many bytes: the other end has read them, has put
    /// them, or does not need them.
    Fin(RequestId, usize),
    /// The sender would like its RTS back, from this context of the receiver's.
    Cancel(ContextId, RequestId),
    Cancelled(RequestId),
    /// Whether the receiver is out of room for eager messages.
    Throttle(bool),
    Close(Close),
    /// The sender's last frame on this link. The rest follow on its successor.
    Switch,
    /// As [`Self::Switch`], but the link closes, and the next one opens when it is needed.
    Park,
    /// The sender's first frame after a cut: it has received so many.
    Resume(u32),
    /// Asks for so many bytes of registered memory, as the [`Self::Data`] of this request.
    Get(RequestId, Key, usize),
    /// So many bytes for registered memory follow in fragments.
    Put(Key, usize),
    /// Asks for [`Self::Flushed`], behind the answers to all earlier frames.
    Flush(RequestId),
    Flushed(RequestId),
    /// The descriptor of this number, which is on the link's socket, is for this context.
    Descriptor(ContextId, u64),
    /// The next bytes of a notice's mail, and whether they are its last.
    Mail(Vec<u8>, bool),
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
