//! Printing the ranks' output, so that lines of different ranks never mix.
//!
//! The queue to the printing thread is short: a slow reader slows the ranks, and nothing piles up.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Event;
use crate::mpiexec::protocol::{RankId, Stream};

/// An unfinished line is shown once it is this long, or this old: it may be a prompt.
const MOST_HELD: usize = 1 << 20;
const HOLD_FOR_TERMINAL: Duration = Duration::from_millis(200);
const HOLD_FOR_FILE: Duration = Duration::from_secs(5);

enum Task {
    Print(RankId, Stream, Vec<u8>),
    Finish,
}

#[derive(Clone)]
pub struct Printer(mpsc::SyncSender<Task>);

impl Printer {
    /// With `one_writer`, nothing is held back.
    pub fn start(label: bool, one_writer: bool, mailbox: mpsc::Sender<Event>) -> Self {
        let (tasks, queue) = mpsc::sync_channel(16);
        let hold = match (one_writer, io::stdout().is_terminal()) {
            (true, _) => Duration::ZERO,
            (false, true) => HOLD_FOR_TERMINAL,
            (false, false) => HOLD_FOR_FILE,
        };
        std::thread::spawn(move || {
            print(&queue, [(); 2].map(|()| Lines::new(label, hold)), &mailbox);
            let _ = mailbox.send(Event::Printed);
        });
        Self(tasks)
    }

    /// Waits while the queue is full. Empty `bytes` end the stream.
    pub fn print(&self, rank: RankId, stream: Stream, bytes: Vec<u8>) {
        let _ = self.0.send(Task::Print(rank, stream, bytes));
    }

    /// `Event::Printed` follows.
    pub fn finish(&self) {
        let tasks = self.0.clone();
        if let Err(mpsc::TrySendError::Full(task)) = tasks.try_send(Task::Finish) {
            std::thread::spawn(move || drop(tasks.send(task)));
        }
    }
}

fn print(queue: &mpsc::Receiver<Task>, mut streams: [Lines; 2], mailbox: &mpsc::Sender<Event>) {
    let mut is_last = false;
    while !is_last {
        let due = streams.iter().filter_map(Lines::due).min();
        match queue.recv_timeout(
            due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())),
        ) {
            Ok(Task::Print(rank, stream, bytes)) => streams[stream as usize].add(rank, &bytes),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Task::Finish) | Err(RecvTimeoutError::Disconnected) => is_last = true,
        }
        let [out, err] = streams.each_mut().map(|lines| lines.take(is_last));
        if let Err(error) = write_all(io::stdout().as_fd(), &out) {
            let _ = mailbox.send(Event::OutputRefused(error.into()));
        }
        let _ = write_all(io::stderr().as_fd(), &err);
    }
}

/// Also works on a descriptor that someone else has made non-blocking.
fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(fd, bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Merges the ranks' shares of one stream.
struct Lines {
    label: bool,
    hold: Duration,
    /// Each rank's unfinished line, and when it is shown regardless.
    held: BTreeMap<RankId, (Vec<u8>, Instant)>,
    /// Whose unfinished line was shown last.
    open: Option<RankId>,
    merged: Vec<u8>,
}

impl Lines {
    fn new(label: bool, hold: Duration) -> Self {
        Self { label, hold, held: BTreeMap::new(), open: None, merged: Vec::new() }
    }

    fn add(&mut self, rank: RankId, bytes: &[u8]) {
        let fresh = Instant::now() + self.hold;
        let (mut text, due) = self.held.remove(&rank).unwrap_or((Vec::new(), fresh));
        let finished =
            bytes.iter().rposition(|&byte| byte == b'\n').map(|end| text.len() + end + 1);
        text.extend(bytes);
        let shown = match bytes.is_empty() || text.len() > MOST_HELD && finished.is_none() {
            true => text.len(),
            false => finished.unwrap_or(0),
        };
        self.show(rank, &text[..shown]);
        text.drain(..shown);
        if !text.is_empty() {
            self.held.insert(rank, (text, if shown > 0 { fresh } else { due }));
        }
    }

    fn show(&mut self, rank: RankId, text: &[u8]) {
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if self.open.take_if(|open| *open != rank).is_some() {
                self.merged.push(b'\n');
            }
            if self.label && self.open.is_none() {
                let job = if rank.job == 0 { String::new() } else { format!("{}:", rank.job) };
                self.merged.extend(format!("[{job}{}] ", rank.rank).bytes());
            }
            self.merged.extend(line);
            self.open = (!line.ends_with(b"\n")).then_some(rank);
        }
    }

    fn due(&self) -> Option<Instant> {
        self.held.values().map(|&(_, due)| due).min()
    }

    /// What is ready to be written.
    fn take(&mut self, everything: bool) -> Vec<u8> {
        let now = Instant::now();
        let overdue = self.held.extract_if(.., |_, (_, due)| everything || *due <= now);
        for (rank, (text, _)) in Vec::from_iter(overdue) {
            self.show(rank, &text);
        }
        std::mem::take(&mut self.merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(label: bool, hold: Duration, pieces: &[(u32, &str)]) -> String {
        let mut lines = Lines::new(label, hold);
        let text = pieces.iter().flat_map(|&(rank, piece)| {
            lines.add(RankId { job: 0, rank }, piece.as_bytes());
            lines.take(false)
        });
        String::from_utf8(text.collect()).unwrap()
    }

    #[test]
    fn lines_stay_whole() {
        let pieces = [(0, "a"), (1, "x\ny"), (0, "b\nc"), (1, "z\n"), (0, "")];
        assert_eq!(merged(false, Duration::from_secs(600), &pieces), "x\nab\nyz\nc");
        assert_eq!(merged(true, Duration::from_secs(600), &pieces), "[1] x\n[0] ab\n[1] yz\n[0] c");
    }

    #[test]
    fn a_line_that_was_shown_early_is_continued_or_ended() {
        let pieces = [(0, "a"), (0, "b"), (1, "x\n"), (0, "c\n")];
        assert_eq!(merged(true, Duration::ZERO, &pieces), "[0] ab\n[1] x\n[0] c\n");
    }
}
