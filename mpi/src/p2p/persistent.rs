//! Sends and receives that are set up once and started many times.

use ferrule_datatype::Buffer;

use super::Mode;
use crate::comm::Comm;
use crate::error::Result;
use crate::request::{Cause, Completion, Operation, Peer, Request, Waker};
use crate::runtime::engine;

/// Makes an ordinary request for each round.
struct Repeated<F> {
    begin: F,
    round: Option<Request>,
}

impl<F: FnMut() -> Result<Request> + Send + 'static> Operation for Repeated<F> {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        self.round.take_if(|round| round.poll(waker)).map(Request::finish)
    }

    fn abort(&mut self, cause: Cause) {
        if let Some(round) = &self.round {
            round.abort(cause);
        }
    }

    fn suspension(&self) -> Option<Cause> {
        self.round.as_ref()?.suspended_by()
    }

    fn cancel(&mut self) -> bool {
        self.round.as_ref().is_none_or(|round| round.cancel().is_ok())
    }

    fn restart(&mut self) -> Result<(), Completion> {
        self.round = Some((self.begin)().map_err(|error| Completion::from(Err(error)))?);
        Ok(())
    }
}

impl Comm {
    /// A persistent request that sends `buffer` each time it is started.
    pub fn prepare_send(
        &self,
        buffer: Buffer,
        dest: Peer,
        tag: i32,
        mode: Mode,
    ) -> Result<Request> {
        let (rank, comm) = (self.destination(dest, tag)?, self.clone());
        let begin = move || {
            rank.inspect(|&rank| engine().note_send(comm.context(), rank, buffer.len()));
            comm.start_send(buffer.clone(), dest, tag, mode)
        };
        Ok(Request::persistent(Repeated { begin, round: None }))
    }

    /// A persistent request that receives into `buffer` each time it is started.
    pub fn prepare_receive(
        &self,
        buffer: Buffer,
        source: Peer,
        tag: Option<i32>,
    ) -> Result<Request> {
        self.pattern(source, tag)?;
        let comm = self.clone();
        let begin = move || comm.start_receive(buffer.clone(), source, tag);
        Ok(Request::persistent(Repeated { begin, round: None }))
    }
}
