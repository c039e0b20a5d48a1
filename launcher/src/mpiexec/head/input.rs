//! Passing standard input on, one piece at a time, so that a rank that does not read costs nothing.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;

use nix::poll::PollFlags;

use super::Event;
use super::node::NodeIndex;
use crate::mpiexec::stdio;

/// How often a terminal is tried while we are in the background.
const RETRY: Duration = Duration::from_millis(200);

/// Reads the next piece once every node that still takes input has asked for it.
pub struct Forwarder {
    nodes: BTreeSet<NodeIndex>,
    asking: BTreeSet<NodeIndex>,
    more: mpsc::Sender<()>,
}

impl Forwarder {
    pub fn start(nodes: Vec<NodeIndex>, event_sender: mpsc::Sender<Event>) -> Self {
        let (more, wanted) = mpsc::channel();
        std::thread::spawn(move || {
            while wanted.recv().is_ok() && event_sender.send(Event::Input(next_piece())).is_ok() {}
        });
        Self { nodes: nodes.into_iter().collect(), asking: BTreeSet::new(), more }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeIndex> {
        self.nodes.iter().copied()
    }

    pub fn wanted(&mut self, node: NodeIndex) {
        self.asking.insert(node);
        self.read_if_due();
    }

    pub fn closed(&mut self, node: NodeIndex) {
        self.nodes.remove(&node);
        self.asking.remove(&node);
        self.read_if_due();
    }

    fn read_if_due(&mut self) {
        if !self.nodes.is_empty() && self.asking.len() == self.nodes.len() {
            self.asking.clear();
            // The thread lives as long as we hold this sender.
            let _ = self.more.send(());
        }
    }
}

/// Empty at the end.
fn next_piece() -> io::Result<Vec<u8>> {
    let mut piece = vec![0; 64 << 10];
    let is_terminal = io::stdin().is_terminal();
    loop {
        match io::stdin().read(&mut piece) {
            Ok(len) => return Ok(piece[..len].to_vec()),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                stdio::wait(io::stdin().as_fd(), PollFlags::POLLIN);
            }
            Err(_) if io::stdin().is_terminal() => std::thread::sleep(RETRY),
            // The terminal has been hung up, which ends the input and loses nothing.
            Err(_) if is_terminal => return Ok(Vec::new()),
            Err(error) => return Err(error),
        }
    }
}
