//! Non-blocking and persistent collectives.

use std::sync::Arc;

use ferrule_base::abort_on_panic;
use ferrule_engine::{Operation, Waker};

use super::check::Comparison;
use super::cursor::{Channel, Cursor};
use crate::error::Result;
use crate::schedule::Schedule;
use crate::{Call, Error};

/// A collective as an [`Operation`]. A run begins with a poll, and must be polled to its end. The
/// next poll begins another run, which allocates nothing.
pub struct Nonblocking {
    channel: Channel,
    schedule: Arc<Schedule>,
    call: Call,
    /// What has to succeed before the first run.
    comparison: Option<Box<Comparison>>,
    /// `None` between runs.
    cursor: Option<Cursor>,
    /// Why a run was given up halfway. A later one could match its messages, so it fails too.
    abandoned: Option<ferrule_engine::Error>,
    /// Keeps the channel's contexts open.
    _owner: Arc<dyn Send + Sync>,
}

impl Nonblocking {
    #[inline]
    pub(super) fn new(
        channel: Channel,
        schedule: Arc<Schedule>,
        call: Call,
        comparison: Option<Box<Comparison>>,
        owner: Arc<dyn Send + Sync>,
    ) -> Self {
        Self { channel, schedule, call, comparison, cursor: None, abandoned: None, _owner: owner }
    }

    /// Whether no other rank waits for what is left of the run, so that it needs no polls until its
    /// result is asked for.
    pub fn has_only_local_work(&self) -> bool {
        self.comparison.is_none()
            && self
                .cursor
                .as_ref()
                .is_some_and(|it| it.has_only_local_work(&self.schedule, &self.call))
    }

    /// Whether the run has ended.
    fn advance(&mut self, waker: Option<Waker>) -> Result<bool> {
        let (channel, schedule, call) = match &self.comparison {
            Some(first) => (&first.channel, &first.schedule, &first.call),
            None => (&self.channel, &*self.schedule, &self.call),
        };
        let cursor = match (&mut self.cursor, &self.abandoned) {
            (Some(cursor), _) => cursor,
            (None, Some(cause)) => return Err(cause.clone().into()),
            (none, None) => {
                none.insert(Cursor::new(schedule, call)?.with_copy_of_short_input(call))
            }
        };
        while let Some(request) = cursor.advance(channel, schedule, call) {
            if waker.is_none() || !channel.engine.poll_request(request, waker) {
                return Ok(false);
            }
        }
        self.cursor.take().map_or(Ok(()), |cursor| cursor.finish(call))?;
        let Some(comparison) = self.comparison.take() else { return Ok(true) };
        comparison.verdict()?;
        self.advance(waker)
    }
}

impl Operation for Nonblocking {
    type Output = Result<()>;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Result<()>> {
        let has_ended = abort_on_panic(|| self.advance(waker));
        if let Err(Error::Engine(cause)) = &has_ended {
            self.abandoned = Some(cause.clone());
        }
        has_ended.map(|has_ended| has_ended.then_some(())).transpose()
    }

    fn abort(&mut self, cause: ferrule_engine::Error) {
        match &mut self.cursor {
            Some(cursor) => cursor.abort(self.channel.engine, cause),
            None => self.abandoned = Some(cause),
        }
    }
}
