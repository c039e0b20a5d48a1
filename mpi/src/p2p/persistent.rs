//! Sends and receives that are set up once and started many times.

use ferrule_datatype::Buffer;

use super::Mode;
use crate::comm::Comm;
use crate::error::Result;
use crate::request::{Completion, Operation, Peer, Request, Status};

/// Makes an ordinary request for each round.
struct Repeated<F> {
    begin: F,
    round: Option<Request>,
}

impl<F: FnMut() -> Result<Request> + Send + 'static> Operation for Repeated<F> {
    fn start(&mut self) -> Result<()> {
        self.round = Some((self.begin)()?);
        Ok(())
    }

    fn poll(&mut self) -> Option<Result<Status>> {
        self.poll_completion().map(Completion::into_result)
    }

    fn poll_completion(&mut self) -> Option<Completion> {
        self.round.take_if(|round| round.is_done()).map(Request::finish)
    }

    fn cancel(&mut self) -> Result<()> {
        self.round.as_ref().map_or(Ok(()), Request::cancel)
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
        self.destination(dest, tag)?;
        let comm = self.clone();
        let begin = move || comm.start_send(buffer.clone(), dest, tag, mode);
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
