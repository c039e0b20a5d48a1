//! Printing the ranks' output, so that lines of different ranks never mix.
//!
//! Each stream has a thread of its own, unless both lead to one place. No queue here ever blocks.
//! It is the agents that stop reading a stream when its credit is used up, so a slow reader stalls
//! only the ranks that write to that stream.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::Event;
use super::node::NodeIndex;
use crate::mpiexec::clock::{self, TICK};
use crate::mpiexec::protocol::{OUTPUT_CREDIT, RankId, Stream, output_cost};
use crate::mpiexec::{own_line, stdio};

/// An unfinished line is shown once it is this long, or this old: it may be a prompt.
const MOST_HELD: usize = 1 << 20;
const HOLD_FOR_TERMINAL: Duration = Duration::from_millis(200);
const HOLD_FOR_FILE: Duration = Duration::from_secs(5);

enum Action {
    Print(NodeIndex, RankId, Vec<u8>),
    Say(String),
    Flush,
}

/// The queue of each stream.
#[derive(Clone)]
pub struct Printer([mpsc::Sender<(Stream, Action)>; 2]);

impl Printer {
    /// With `one_writer`, nothing is held back.
    pub fn start(
        label: bool,
        one_writer: bool,
        event_sender: &mpsc::Sender<Event>,
    ) -> io::Result<Self> {
        let hold = match (one_writer, io::stdout().is_terminal()) {
            (true, _) => Duration::ZERO,
            (false, true) => HOLD_FOR_TERMINAL,
            (false, false) => HOLD_FOR_FILE,
        };
        let start = || {
            let (tasks, queue) = mpsc::channel();
            let writer = |stream| Writer {
                stream,
                lines: Lines::new(label, hold),
                printed: HashMap::new(),
                has_failed: false,
                event_sender: event_sender.clone(),
            };
            let writers = [Stream::Out, Stream::Err].map(writer);
            std::thread::Builder::new().spawn(move || print(&queue, writers)).map(|_| tasks)
        };
        let out = start()?;
        let err = if stdio::outputs_are_joined() { out.clone() } else { start()? };
        Ok(Self([out, err]))
    }

    /// Empty `bytes` end the rank's stream.
    pub fn print(&self, node: NodeIndex, rank: RankId, stream: Stream, bytes: Vec<u8>) {
        self.queue(stream, Action::Print(node, rank, bytes));
    }

    /// Prints a line of our own.
    pub fn say(&self, message: impl std::fmt::Display) {
        self.queue(Stream::Err, Action::Say(own_line(message)));
    }

    /// Prints unfinished lines too. `Event::Flushed` follows.
    pub fn flush(&self, stream: Stream) {
        self.queue(stream, Action::Flush);
    }

    fn queue(&self, stream: Stream, action: Action) {
        self.0[stream as usize].send((stream, action)).expect("the thread outlives every sender");
    }
}

fn print(queue: &mpsc::Receiver<(Stream, Action)>, mut writers: [Writer; 2]) {
    loop {
        let is_holding = writers.iter().any(|writer| !writer.lines.held.is_empty());
        let before = clock::now();
        let next = queue.recv_timeout(if is_holding { TICK } else { Duration::MAX });
        let waited = clock::now() - before;
        writers.iter_mut().for_each(|writer| writer.lines.waited += waited);
        match next {
            Ok((stream, action)) => writers[stream as usize].perform(action),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        writers.iter_mut().for_each(|writer| writer.write(false));
    }
}

/// Writes one of our streams.
struct Writer {
    stream: Stream,
    lines: Lines,
    /// The part of each node's credit that has yet to be returned.
    printed: HashMap<NodeIndex, usize>,
    has_failed: bool,
    event_sender: mpsc::Sender<Event>,
}

impl Writer {
    fn perform(&mut self, action: Action) {
        match action {
            Action::Print(node, rank, bytes) => {
                self.lines.add(rank, &bytes);
                let printed = self.printed.entry(node).or_default();
                *printed += output_cost(&bytes);
                if *printed >= OUTPUT_CREDIT / 2 {
                    let cost = std::mem::take(printed);
                    self.post(Event::Printed { node, stream: self.stream, cost });
                }
            }
            Action::Say(line) => self.lines.add_own(&line),
            Action::Flush => {
                self.write(true);
                self.attempt(stdio::confirm_writes);
                self.post(Event::Flushed(self.stream));
            }
        }
    }

    fn write(&mut self, everything: bool) {
        let bytes = self.lines.take(everything);
        self.attempt(|fd| stdio::write_all(fd, &bytes));
    }

    /// Reports the stream's first error.
    fn attempt(&mut self, action: impl FnOnce(BorrowedFd) -> io::Result<()>) {
        let result = match self.stream {
            Stream::Out => action(io::stdout().as_fd()),
            Stream::Err => action(io::stderr().as_fd()),
        };
        if let Err(error) = result
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.post(Event::OutputRefused(self.stream, error));
        }
    }

    fn post(&self, event: Event) {
        // It fails only once the head has stopped reading events.
        let _ = self.event_sender.send(event);
    }
}

/// Merges the ranks' shares of one stream.
struct Lines {
    label: bool,
    hold: Duration,
    /// How long we have waited for output. Time spent waiting for a slow reader is left out.
    waited: Duration,
    /// Each rank's unfinished line, and when it is shown regardless.
    held: BTreeMap<RankId, (Vec<u8>, Duration)>,
    /// Whose unfinished line was shown last.
    open: Option<RankId>,
    merged: Vec<u8>,
}

impl Lines {
    fn new(label: bool, hold: Duration) -> Self {
        Self {
            label,
            hold,
            waited: Duration::ZERO,
            held: BTreeMap::new(),
            open: None,
            merged: Vec::new(),
        }
    }

    fn add(&mut self, rank: RankId, bytes: &[u8]) {
        let fresh = self.waited + self.hold;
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

    fn add_own(&mut self, line: &str) {
        self.merged.extend(self.open.take().map(|_| b'\n'));
        self.merged.extend(line.bytes());
    }

    /// What is ready to be written.
    fn take(&mut self, everything: bool) -> Vec<u8> {
        let now = self.waited;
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
