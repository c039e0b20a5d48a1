//! Point-to-point communication.
//!
//! The methods here take a [`Buffer`]; those in `slices` take typed slices. A plain send or receive
//! checks its rank and tag and is otherwise the engine's.

mod buffered;
mod exchange;
mod partitioned;
mod persistent;
mod probe;
mod slices;

use ferrule_datatype::Buffer;
use ferrule_engine::{Pattern, SendMode};

pub(crate) use self::buffered::SendBuffer;
pub use self::buffered::{BufferOwner, Storage};
pub use self::exchange::Exchange;
pub(crate) use self::partitioned::Invitations;
pub use self::probe::Message;
pub use self::slices::{Scope, scope};
use crate::comm::Comm;
use crate::error;
use crate::error::{Error, Result};
pub use crate::request::Peer;
use crate::request::{Completion, Request, Status};
use crate::runtime::engine;

/// When a send is complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer may be reused.
    #[default]
    Standard,
    /// Once a receive has matched it.
    Synchronous,
    /// At once: the data is copied to an attached buffer.
    Buffered,
}

impl Comm {
    /// Sends, and returns once `buffer` may be reused.
    #[inline(always)]
    pub fn send_from(&self, buffer: Buffer, dest: Peer, tag: i32, mode: Mode) -> Result<()> {
        let request = self.start_send(buffer, dest, tag, mode)?;
        if request.is_trivial() {
            // It owns nothing, which the compiler cannot see.
            std::mem::forget(request);
            return Ok(());
        }
        finish_send(request)
    }

    /// Starts a send.
    #[inline(always)]
    pub fn start_send(&self, buffer: Buffer, dest: Peer, tag: i32, mode: Mode) -> Result<Request> {
        let Some(rank) = self.destination(dest, tag)? else { return Ok(Request::DONE) };
        let mode = match mode {
            Mode::Standard => SendMode::Standard,
            Mode::Synchronous => SendMode::Synchronous,
            Mode::Buffered => {
                return self.send_buffered(&buffer, rank, tag).map(|()| Request::DONE);
            }
        };
        Ok(Request::of_send(engine().start_send(self.context(), rank, tag, buffer, mode)))
    }

    /// Receives. A `tag` of `None` accepts any.
    #[inline(always)]
    pub fn receive_into(&self, buffer: Buffer, source: Peer, tag: Option<i32>) -> Completion {
        match self.pattern(source, tag) {
            Ok(Some(pattern)) => {
                Completion::of_receive(engine().receive(self.context(), pattern, buffer))
            }
            Ok(None) => Status::FROM_NOBODY.into(),
            Err(error) => Err(error).into(),
        }
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn start_receive(&self, buffer: Buffer, source: Peer, tag: Option<i32>) -> Result<Request> {
        let Some(pattern) = self.pattern(source, tag)? else { return Ok(Request::FROM_NOBODY) };
        Ok(Request::of_receive(engine().start_receive(self.context(), pattern, buffer)))
    }

    /// A standard send, if the arguments are sound and it is over at once.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_send(&self, bytes: &[u8], dest: u32, tag: i32) -> bool {
        tag >= 0 && engine().try_send(self.context(), dest, tag, bytes)
    }

    /// A receive, if the arguments are sound and its message comes at once.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_receive(&self, room: &mut [u8], source: u32, tag: Option<i32>) -> Option<Status> {
        if let Some(..0) = tag {
            return None;
        }
        engine().try_receive(self.context(), source, tag, room).map(Status::from)
    }

    /// What starts a receive from a rank, if the arguments are sound.
    #[doc(hidden)]
    #[inline(always)]
    pub fn check_receive(
        &self,
        source: u32,
        tag: Option<i32>,
    ) -> Option<impl FnOnce(Buffer) -> Request> {
        let (context, pattern) = (self.context(), Pattern { source: Some(source), tag });
        (source < self.peer_count() && tag.is_none_or(|tag| tag >= 0)).then_some(
            #[inline(always)]
            move |room| Request::of_receive(engine().start_receive(context, pattern, room)),
        )
    }

    /// Checks a send's arguments. `None` is for [`Peer::Null`].
    #[inline(always)]
    fn destination(&self, dest: Peer, tag: i32) -> Result<Option<u32>> {
        match dest {
            _ if tag < 0 => Err(bad_tag(tag)),
            Peer::Rank(rank) if rank < self.peer_count() => Ok(Some(rank)),
            Peer::Null => self.check_nobody().map(|()| None),
            _ => Err(self.bad_peer("dest", dest)),
        }
    }

    /// Checks a receive's arguments. `None` is for [`Peer::Null`].
    #[inline(always)]
    fn pattern(&self, source: Peer, tag: Option<i32>) -> Result<Option<Pattern>> {
        match (source, tag) {
            (_, Some(tag @ ..0)) => Err(bad_tag(tag)),
            (Peer::Rank(rank), _) if rank < self.peer_count() => {
                Ok(Some(Pattern { source: Some(rank), tag }))
            }
            (Peer::Any, _) => Ok(Some(Pattern { source: None, tag })),
            (Peer::Null, _) => self.check_nobody().map(|()| None),
            _ => Err(self.bad_peer("source", source)),
        }
    }

    /// The engine knows of a revoke, but never sees a message to or from [`Peer::Null`].
    #[cold]
    #[inline(never)]
    fn check_nobody(&self) -> Result<()> {
        self.check_not_revoked()
    }

    #[cold]
    fn bad_peer(&self, argument: &str, peer: Peer) -> Error {
        let group = if self.is_inter() { "remote group" } else { "communicator" };
        let last = self.peer_count() - 1;
        error!(Rank, "{argument} is {peer}, but must be a rank of the {group}, from 0 to {last}")
    }
}

#[inline(never)]
fn finish_send(request: Request) -> Result<()> {
    request.wait().map(drop)
}

#[cold]
fn bad_tag(tag: i32) -> Error {
    error!(Tag, "tag is {tag}, but must be from 0 to {}", i32::MAX)
}
