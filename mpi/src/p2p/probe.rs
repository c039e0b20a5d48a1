//! Looking at a message before receiving it.

use ferrule_datatype::Buffer;
use ferrule_engine::Pattern;

use crate::comm::Comm;
use crate::error::Result;
use crate::request::{Peer, Request, Status, test_once, wait_until};
use crate::runtime::engine;
use crate::window::serve_origins;

/// A message that a matched probe has claimed, and that no other receive can match.
#[derive(Debug)]
#[must_use = "a claimed message must be received"]
pub struct Message(Option<ferrule_engine::Message>);

impl Message {
    /// What a probe of [`Peer::Null`] finds.
    pub const FROM_NOBODY: Self = Self(None);

    /// Whether this is [`Self::FROM_NOBODY`].
    pub fn is_from_nobody(&self) -> bool {
        self.0.is_none()
    }

    /// Starts to receive it.
    pub fn start_receive(self, buffer: Buffer) -> Request {
        self.0.map_or(Request::FROM_NOBODY, |message| {
            Request::of_receive(engine().start_receive_claimed(message, buffer))
        })
    }
}

impl Comm {
    /// Waits for a message, and leaves it to be received.
    pub fn probe(&self, source: Peer, tag: Option<i32>) -> Result<Status> {
        let pattern = self.pattern(source, tag)?;
        serve_origins();
        wait_until(|| self.look(pattern).transpose())
    }

    /// As [`Self::probe`], without waiting.
    pub fn try_probe(&self, source: Peer, tag: Option<i32>) -> Result<Option<Status>> {
        let pattern = self.pattern(source, tag)?;
        test_once(|| self.look(pattern).transpose()).inspect(|_| serve_origins()).transpose()
    }

    /// Waits for a message, and claims it.
    pub fn claim(&self, source: Peer, tag: Option<i32>) -> Result<(Message, Status)> {
        let pattern = self.pattern(source, tag)?;
        wait_until(|| self.take(pattern).transpose())
    }

    /// As [`Self::claim`], without waiting.
    pub fn try_claim(&self, source: Peer, tag: Option<i32>) -> Result<Option<(Message, Status)>> {
        let pattern = self.pattern(source, tag)?;
        test_once(|| self.take(pattern).transpose()).transpose()
    }

    fn look(&self, pattern: Option<Pattern>) -> Result<Option<Status>> {
        let Some(pattern) = pattern else { return Ok(Some(Status::FROM_NOBODY)) };
        Ok(engine().probe(self.context(), pattern)?.map(Status::from))
    }

    fn take(&self, pattern: Option<Pattern>) -> Result<Option<(Message, Status)>> {
        let Some(pattern) = pattern else {
            return Ok(Some((Message::FROM_NOBODY, Status::FROM_NOBODY)));
        };
        let found = engine().claim(self.context(), pattern)?;
        Ok(found.map(|(message, envelope)| (Message(Some(message)), envelope.into())))
    }
}
