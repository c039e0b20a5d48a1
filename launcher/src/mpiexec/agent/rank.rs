//! One rank, from its start until its output ends.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule_base::hang::Question;
use nix::poll::PollFlags;
use socket2::SockRef;

use super::group::ProcessGroup;
use super::incoming::Incoming;
use super::process::Process;
use super::{Outbox, pmi};
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::{Activity, ProcessInfo, RankExit, RankId, Report, Stage, Stream};

/// After a failure, how long what a rank leaves running, such as a `tee`, may go on writing.
const LINGER: Duration = Duration::from_secs(1);
const CHUNK: usize = 64 << 10;
/// A pipe holds at most 1 MiB.
const CHUNKS_IN_A_PIPE: usize = 16;

/// One of a rank's descriptors.
#[derive(Clone, Copy)]
pub enum Descriptor {
    Output(Stream),
    /// Output for which the head has no room. It is read only once nobody can add to it.
    Stalled(Stream),
    Input,
    Pmi,
    Inspection,
}

impl Descriptor {
    pub fn events(self) -> PollFlags {
        match self {
            Self::Input => PollFlags::POLLOUT,
            // A hang-up is reported all the same.
            Self::Stalled(_) => PollFlags::empty(),
            _ => PollFlags::POLLIN,
        }
    }
}

pub struct Rank {
    id: RankId,
    pub app: u32,
    pub stage: Stage,
    pub lost_peer: bool,
    pub pmi: pmi::Connection,
    /// The agent's `ReclaimServer` offers it while the rank is here.
    _their_pmi: Arc<UnixStream>,
    pub exec_failure: Option<RankExit>,
    /// When its process group is killed.
    pub deadline: Option<Time>,
    is_running: bool,
    /// It has failed or its job is ending, so nothing of its group may stay.
    must_kill_group: bool,
    group: ProcessGroup,
    output: [Option<File>; 2],
    input: Option<File>,
    unread_input: Vec<u8>,
    inspection: Option<Incoming>,
}

impl Rank {
    pub fn new(id: RankId, app: u32, process: Process) -> Self {
        Self {
            id,
            app,
            stage: Stage::BeforeInit,
            lost_peer: false,
            pmi: pmi::Connection::new(process.pmi),
            _their_pmi: process.their_pmi,
            deadline: None,
            exec_failure: None,
            is_running: true,
            must_kill_group: false,
            group: process.group,
            output: process.output.map(Some),
            input: process.input,
            unread_input: Vec::new(),
            inspection: None,
        }
    }

    /// `stalled` tells for which streams the head has no room.
    pub fn descriptors(
        &self,
        stalled: [bool; 2],
    ) -> impl Iterator<Item = (Descriptor, BorrowedFd<'_>)> {
        let output = |stream: Stream| {
            let descriptor =
                if stalled[stream as usize] { Descriptor::Stalled } else { Descriptor::Output };
            (descriptor(stream), self.output[stream as usize].as_ref().map(File::as_fd))
        };
        let input = self.input.as_ref().filter(|_| !self.unread_input.is_empty()).map(File::as_fd);
        let descriptors = [
            output(Stream::Out),
            output(Stream::Err),
            (Descriptor::Input, input),
            (Descriptor::Pmi, self.pmi.fd()),
            (Descriptor::Inspection, self.inspection.as_ref().map(Incoming::as_fd)),
        ];
        descriptors.into_iter().filter_map(|(descriptor, fd)| Some((descriptor, fd?)))
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The process that uses MPI as this rank, or else the one that we started.
    pub fn pid(&self) -> i32 {
        let user = self.pmi.writer().filter(|_| self.stage == Stage::Running);
        user.unwrap_or(self.group.leader().as_raw())
    }

    pub fn describe_process(&self, executable: PathBuf) -> (u32, ProcessInfo) {
        let (executable, has_started_mpi) = (executable.into(), self.stage == Stage::Running);
        (self.id.rank, ProcessInfo { pid: self.pid(), executable, has_started_mpi })
    }

    /// Signals the rank and whatever it has started.
    pub fn signal(&self, signal: i32) {
        self.group.signal(signal);
    }

    pub fn end(&mut self, signal: i32, grace: Duration) {
        // What a failed rank has left running, such as a `tee`, may finish writing its output.
        if self.is_running || !self.must_kill_group {
            self.signal(signal);
        }
        self.signal(libc::SIGCONT);
        self.kill_within(if self.is_running { grace } else { grace.min(LINGER) });
    }

    fn kill_within(&mut self, grace: Duration) {
        self.must_kill_group = true;
        self.deadline = self.deadline.into_iter().chain([clock::now() + grace]).min();
    }

    /// Returns whether anything more is to come from this rank.
    pub fn clean_up(&mut self, outbox: &mut Outbox) -> bool {
        if self.deadline.take_if(|deadline| *deadline <= clock::now()).is_some() {
            self.signal(libc::SIGKILL);
            // A process that has left the group may hold the output open.
            if !self.is_running {
                for stream in [Stream::Out, Stream::Err] {
                    self.drain(stream, outbox);
                    self.close(stream, outbox);
                }
            }
        }
        let is_open = self.is_running || self.output.iter().any(Option::is_some);
        outbox.extend((!is_open).then_some(Report::Closed(self.id)));
        is_open
    }

    /// Returns the rank's process group if that may stay, and kills it otherwise.
    pub fn into_leftover(self) -> Option<ProcessGroup> {
        (!self.must_kill_group).then_some(self.group)
    }

    /// The wait status, if the rank has just ended.
    pub fn reap(&mut self) -> Option<i32> {
        let (leader, mut status) = (self.group.leader().as_raw(), 0);
        // SAFETY: `status` is a valid place.
        if !self.is_running || unsafe { libc::waitpid(leader, &mut status, libc::WNOHANG) } <= 0 {
            return None;
        }
        // We have stopped it ourselves, to read its stack.
        if libc::WIFSTOPPED(status) {
            return None;
        }
        self.is_running = false;
        if status != 0 || self.must_kill_group {
            self.kill_within(LINGER);
        }
        Some(status)
    }

    pub fn report_end(&mut self, wait_status: i32, outbox: &mut Outbox) {
        let ended = RankExit::Ended { wait_status, stage: self.stage, lost_peer: self.lost_peer };
        outbox.push(Report::Exited {
            rank: self.id,
            exit: self.exec_failure.take().unwrap_or(ended),
        });
    }

    pub fn report_abort(&mut self, code: i32, reason: Option<String>, outbox: &mut Outbox) {
        outbox.push(Report::Aborted { rank: self.id, code, reason, lost_peer: self.lost_peer });
    }

    /// Reports what the pipe holds, whether or not the head has room.
    pub fn drain(&mut self, stream: Stream, outbox: &mut Outbox) {
        (0..=CHUNKS_IN_A_PIPE).all(|_| self.forward(stream, outbox));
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

    /// A program has started MPI as this rank. A script may run one program after another.
    pub fn restart(&mut self) {
        (self.stage, self.lost_peer, self.inspection) = (Stage::Running, false, None);
    }

    pub fn inspect_through(&mut self, socket: UnixStream) {
        self.inspection = Some(Incoming::new(socket));
    }

    /// Returns the rank's activity if the agent knows it, and otherwise asks the rank.
    pub fn inspect(&self, question: Question) -> Option<Report> {
        let activity = match (self.stage, &self.inspection) {
            _ if !self.is_running => Activity::Ended,
            (Stage::BeforeInit | Stage::AfterSessions, _) => Activity::NotStarted,
            (Stage::Finalized, _) => Activity::Finished,
            (Stage::Running, None) => Activity::Starting,
            (Stage::Running, Some(socket)) => {
                let _ =
                    SockRef::from(socket).send_with_flags(&[question as u8], libc::MSG_DONTWAIT);
                return None;
            }
        };
        Some(Report::Activity(self.id, activity))
    }

    pub fn read_wait(&mut self) -> Option<Report> {
        let wait = self.inspection.as_mut()?.receive().transpose()?;
        self.inspection.take_if(|_| wait.is_err());
        Some(Report::Activity(self.id, Activity::Waiting(wait.ok()?)))
    }

    pub fn takes_input(&self) -> bool {
        self.input.is_some()
    }

    pub fn has_unread_input(&self) -> bool {
        self.takes_input() && !self.unread_input.is_empty()
    }

    /// The head sends no more until this is taken. Empty is the end.
    pub fn queue_input(&mut self, bytes: &[u8]) {
        self.input.take_if(|_| bytes.is_empty());
        self.unread_input = bytes.to_vec();
    }

    pub fn feed(&mut self) {
        let Some(input) = &mut self.input else { return };
        match input.write(&self.unread_input) {
            Ok(len) => drop(self.unread_input.drain(..len)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.input = None,
        }
    }
}
