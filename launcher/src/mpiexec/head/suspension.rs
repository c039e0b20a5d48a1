//! Ctrl-Z: the ranks are stopped first, and then `mpiexec` itself.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::Event;
use super::node::{NodeIndex, Nodes};
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::hosts::scheduler;
use crate::mpiexec::signals;

/// How long we wait for remote agents. Their orders are on the way, even if they do not answer.
const TIME_TO_ANSWER: Duration = Duration::from_secs(3);

/// Starts the thread that turns signals into events, and that stops this process.
pub fn watch_signals(event_sender: mpsc::Sender<Event>) -> io::Result<()> {
    let signals = signals::incoming()?;
    let watch = move || {
        for signal in signals {
            if signal == Signal::SIGTSTP {
                let (done, ranks_stopped) = mpsc::channel();
                event_sender.send(Event::Suspend(done)).ok()?;
                ranks_stopped.recv().ok()?;
                signals::stop().ok()?;
            } else {
                // The ranks may be about to get it too, which their agents must then know.
                if signals::is_for_ranks(signal) && scheduler::is_in_job() {
                    std::thread::sleep(signals::TIME_TO_SPREAD);
                }
                event_sender.send(Event::Signal(signal)).ok()?;
            }
        }
        Some(())
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// The wait for the agents to stop their ranks.
pub struct Suspension {
    awaited: Vec<NodeIndex>,
    /// When we stop waiting for remote agents. We always wait for the local one, which is a thread
    /// and so stops with this process.
    pub deadline: Option<Time>,
    done: mpsc::Sender<()>,
}

impl Suspension {
    pub fn start(nodes: &mut Nodes, done: mpsc::Sender<()>) -> Self {
        Self { awaited: nodes.suspend(), deadline: Some(clock::now() + TIME_TO_ANSWER), done }
    }

    /// The node's ranks are stopped or gone.
    pub fn note(&mut self, node: NodeIndex) {
        self.awaited.retain(|&other| other != node);
    }

    /// Lets this process stop once the wait is over, and returns whether it is.
    pub fn conclude(&mut self, nodes: &Nodes) -> bool {
        if self.deadline.take_if(|deadline| *deadline <= clock::now()).is_some() {
            self.awaited.retain(|&node| nodes.is_local(node));
        }
        self.awaited.is_empty() && self.done.send(()).is_ok()
    }
}
