//! Printing the ranks' output, so that lines of different ranks never mix.
//!
//! Each stream has a thread of its own, unless both lead to one place or there are files to write. No queue here ever blocks.
//! It is the agents that stop reading a stream when its credit is used up, so a slow reader stalls
//! only the ranks that write to that stream.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::Event;
use super::files::Files;
use super::lines::Lines;
use super::node::NodeIndex;
use crate::mpiexec::clock::{self, TICK};
use crate::mpiexec::pattern::{OutputFormat, Source};
use crate::mpiexec::protocol::{JobNumber, OUTPUT_CREDIT, RankId, Stream, output_cost};
use crate::mpiexec::{own_line, stdio};

/// An unfinished line is shown once it is this old.
const HOLD_FOR_TERMINAL: Duration = Duration::from_millis(200);
const HOLD_FOR_FILE: Duration = Duration::from_secs(5);

enum Action {
    /// These ranks are about to start.
    Expect(Arc<[Source]>),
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
        format: &OutputFormat,
        one_writer: bool,
        event_sender: &mpsc::Sender<Event>,
    ) -> io::Result<Self> {
        let hold = match (one_writer || format.is_raw, io::stdout().is_terminal()) {
            (true, _) => Duration::ZERO,
            (false, true) => HOLD_FOR_TERMINAL,
            (false, false) => HOLD_FOR_FILE,
        };
        let start = || {
            let (tasks, queue) = mpsc::channel();
            let writer = |stream| Writer {
                stream,
                lines: Lines::new(hold),
                printed: HashMap::new(),
                has_failed: false,
                event_sender: event_sender.clone(),
            };
            let writers = [Stream::Out, Stream::Err].map(writer);
            let (format, jobs, files) = (format.clone(), HashMap::new(), Files::default());
            let thread = Thread { writers, format, jobs, files };
            std::thread::Builder::new().spawn(move || thread.run(&queue)).map(|_| tasks)
        };
        let out = start()?;
        let is_joined = stdio::outputs_are_joined() || format.files.iter().any(Option::is_some);
        let err = if is_joined { out.clone() } else { start()? };
        Ok(Self([out, err]))
    }

    /// Announces all ranks of a job, in order.
    pub fn expect(&self, ranks: Arc<[Source]>) {
        for stream in [Stream::Out, Stream::Err] {
            self.queue(stream, Action::Expect(ranks.clone()));
        }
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

/// Serves one queue.
struct Thread {
    writers: [Writer; 2],
    format: OutputFormat,
    jobs: HashMap<JobNumber, Arc<[Source]>>,
    files: Files,
}

impl Thread {
    fn run(mut self, queue: &mpsc::Receiver<(Stream, Action)>) {
        loop {
            let is_holding = self.writers.iter().any(|writer| writer.lines.is_holding());
            let before = clock::now();
            let next = queue.recv_timeout(if is_holding { TICK } else { Duration::MAX });
            let waited = clock::now() - before;
            self.writers.iter_mut().for_each(|writer| writer.lines.note_wait(waited));
            match next {
                Ok((stream, action)) => self.perform(stream, action),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.writers.iter_mut().for_each(|writer| writer.write(false));
        }
    }

    fn perform(&mut self, stream: Stream, action: Action) {
        match action {
            Action::Expect(ranks) => self.expect(ranks),
            Action::Print(node, rank, bytes) => {
                self.print(rank, stream, &bytes);
                self.writers[stream as usize].return_credit(node, &bytes);
            }
            Action::Say(line) => self.writers[stream as usize].lines.add_own(&line),
            Action::Flush => {
                let flushed = self.files.flush();
                self.check(flushed);
                let writer = &mut self.writers[stream as usize];
                writer.write(true);
                writer.attempt(stdio::confirm_writes);
                writer.post(Event::Flushed(stream));
            }
        }
    }

    fn expect(&mut self, ranks: Arc<[Source]>) {
        // A thread that serves both streams is told twice.
        if self.jobs.insert(ranks[0].id.job, ranks.clone()).is_none() {
            let mut kept = ranks.iter().filter(|source| self.format.keeps(source.id));
            let created = kept.try_for_each(|source| self.files.create(&self.format, source));
            self.check(created);
        }
    }

    fn print(&mut self, rank: RankId, stream: Stream, bytes: &[u8]) {
        let format = &self.format;
        if !format.keeps(rank) {
            return;
        }
        let source = &self.jobs[&rank.job][rank.rank as usize];
        let label = [&format.timestamp, &format.label].map(|it| it.expand(source, stream)).concat();
        if format.copies || format.files[stream as usize].is_none() {
            self.writers[stream as usize].lines.add((rank, stream), &label, bytes);
        }
        let written = self.files.write(rank, stream, &label, bytes);
        self.check(written);
    }

    /// A file that cannot be written ends the job, as standard output does.
    fn check(&self, result: io::Result<()>) {
        if let Err(error) = result {
            self.writers[0].post(Event::OutputRefused(Stream::Out, error));
        }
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
    fn return_credit(&mut self, node: NodeIndex, bytes: &[u8]) {
        let printed = self.printed.entry(node).or_default();
        *printed += output_cost(bytes);
        if *printed >= OUTPUT_CREDIT / 2 {
            let cost = std::mem::take(printed);
            self.post(Event::Printed { node, stream: self.stream, cost });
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
