//! One rank, from its start until its output ends.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::{Duration, Instant};

use ferrule_pmi::framed;
use nix::poll::PollFlags;
use socket2::SockRef;

use super::process::{Lifeline, Process};
use super::{Outbox, pmi};
use crate::mpiexec::protocol::{Activity, Fate, RankId, Report, Stage, Stream};

/// How long what a rank leaves running, such as a `tee`, may go on writing its output.
const LINGER: Duration = Duration::from_secs(1);
const CHUNK: usize = 64 << 10;
/// A pipe holds at most 1 MiB.
const CHUNKS_IN_A_PIPE: usize = 16;

/// One of a rank's descriptors.
#[derive(Clone, Copy)]
pub enum Port {
    Output(Stream),
    Input,
    Pmi,
    Inspection,
}

impl Port {
    pub fn events(self) -> PollFlags {
        if matches!(self, Self::Input) { PollFlags::POLLOUT } else { PollFlags::POLLIN }
    }
}

pub struct Rank {
    id: RankId,
    pub app: u32,
    pub stage: Stage,
    pub lost_peer: bool,
    pub pmi: pmi::Connection,
    /// When its process group is killed.
    pub deadline: Option<Instant>,
    /// `None` once it has ended.
    child: Option<Child>,
    group: i32,
    output: [Option<File>; 2],
    input: Option<File>,
    unread_input: Vec<u8>,
    inspection: Option<UnixStream>,
    _lifeline: Lifeline,
}

impl Rank {
    pub fn new(id: RankId, app: u32, process: Process) -> Self {
        Self {
            id,
            app,
            stage: Stage::BeforeInit,
            lost_peer: false,
            pmi: pmi::Connection::new(process.pmi),
            deadline: None,
            group: process.child.id() as i32,
            child: Some(process.child),
            output: process.output.map(Some),
            input: process.input,
            unread_input: Vec::new(),
            inspection: None,
            _lifeline: process.lifeline,
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = (Port, BorrowedFd<'_>)> {
        let output =
            |stream| (Port::Output(stream), self.output[stream as usize].as_ref().map(File::as_fd));
        let input = self.input.as_ref().filter(|_| !self.unread_input.is_empty()).map(File::as_fd);
        let ports = [
            output(Stream::Out),
            output(Stream::Err),
            (Port::Input, input),
            (Port::Pmi, self.pmi.fd()),
            (Port::Inspection, self.inspection.as_ref().map(UnixStream::as_fd)),
        ];
        ports.into_iter().filter_map(|(port, fd)| Some((port, fd?)))
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    /// Signals the rank and whatever it has started.
    pub fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::killpg(self.group, signal) };
    }

    pub fn end(&mut self, signal: i32, grace: Duration) {
        self.signal(signal);
        self.signal(libc::SIGCONT);
        self.kill_within(grace);
    }

    fn kill_within(&mut self, grace: Duration) {
        self.deadline = self.deadline.into_iter().chain([Instant::now() + grace]).min();
    }

    /// Returns whether anything more is to come from this rank.
    pub fn tidy(&mut self, outbox: &mut Outbox) -> bool {
        let is_late = self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some();
        if self.is_running() {
            if is_late {
                self.signal(libc::SIGKILL);
            }
            return true;
        }
        if is_late {
            self.close(Stream::Out, outbox);
            self.close(Stream::Err, outbox);
        }
        self.output.iter().any(Option::is_some)
    }

    /// The wait status, if the rank has just ended.
    pub fn reap(&mut self) -> Option<i32> {
        let status = self.child.as_mut()?.try_wait().ok()??;
        self.child = None;
        self.kill_within(LINGER);
        Some(status.into_raw())
    }

    pub fn report_end(&mut self, wait_status: i32, outbox: &mut Outbox) {
        self.drain(outbox);
        let fate = Fate::Ended { wait_status, stage: self.stage, lost_peer: self.lost_peer };
        outbox.push(Report::Gone { rank: self.id, fate });
    }

    pub fn report_abort(&mut self, code: i32, reason: Option<String>, outbox: &mut Outbox) {
        self.drain(outbox);
        outbox.push(Report::Aborted { rank: self.id, code, reason, lost_peer: self.lost_peer });
    }

    fn drain(&mut self, outbox: &mut Outbox) {
        for stream in [Stream::Out, Stream::Err] {
            (0..=CHUNKS_IN_A_PIPE).all(|_| self.forward(stream, outbox));
        }
    }

    /// Reports one piece of output, and returns whether more may be waiting.
    pub fn forward(&mut self, stream: Stream, outbox: &mut Outbox) -> bool {
        let Some(file) = &self.output[stream as usize] else { return false };
        let mut bytes = Vec::new();
        let is_open = match file.take(CHUNK as u64).read_to_end(&mut bytes) {
            Ok(len) => len == CHUNK,
            // A terminal's end is an error too.
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        let is_full = bytes.len() == CHUNK;
        if !bytes.is_empty() {
            outbox.push(Report::Output { rank: self.id, stream, bytes });
        }
        if !is_open {
            self.close(stream, outbox);
        }
        is_full
    }

    fn close(&mut self, stream: Stream, outbox: &mut Outbox) {
        if self.output[stream as usize].take().is_some() {
            outbox.push(Report::Output { rank: self.id, stream, bytes: Vec::new() });
        }
    }

    /// It has called `MPI_Init`. A script may run one program after another.
    pub fn restart(&mut self) {
        (self.stage, self.lost_peer, self.inspection) = (Stage::Running, false, None);
    }

    pub fn inspect_through(&mut self, socket: UnixStream) {
        self.inspection = socket.set_read_timeout(Some(LINGER)).ok().map(|()| socket);
    }

    /// Asks the rank what it waits for, unless we can tell.
    pub fn inspect(&self) -> Option<Report> {
        let activity = match (self.stage, &self.inspection) {
            (Stage::BeforeInit, _) => Activity::NotStarted,
            (Stage::Finalized, _) => Activity::Finished,
            (Stage::Running, None) => Activity::Starting,
            (Stage::Running, Some(socket)) => {
                let _ = SockRef::from(socket).send_with_flags(&[0], libc::MSG_DONTWAIT);
                return None;
            }
        };
        Some(Report::Doing(self.id, activity))
    }

    pub fn read_wait(&mut self) -> Option<Report> {
        let wait = framed::receive(self.inspection.as_ref()?);
        self.inspection.take_if(|_| wait.is_err());
        Some(Report::Doing(self.id, Activity::Waiting(wait.ok()?)))
    }

    pub fn takes_input(&self) -> bool {
        self.input.is_some()
    }

    /// The head sends no more until this is taken. Empty is the end.
    pub fn queue_input(&mut self, bytes: Vec<u8>) {
        self.input.take_if(|_| bytes.is_empty());
        self.unread_input = bytes;
    }

    pub fn feed(&mut self, outbox: &mut Outbox) {
        let Some(input) = &mut self.input else { return };
        match input.write(&self.unread_input) {
            Ok(len) => drop(self.unread_input.drain(..len)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.input = None,
        }
        if self.unread_input.is_empty() {
            outbox.push(Report::InputTaken);
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
    }
}
