//! One Slurm step that starts the agents of many nodes. Each dials its parent, whose address it reads
//! from the standard input that `srun` gives to all.
//!
//! Nothing here reports an error. An agent that does not turn up gets a step of its own, which either
//! works or tells why not.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ferrule_base::{Secret, VERSION};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Event;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::gate::{Gate, GateAddress};
use crate::mpiexec::protocol::{Invitation, NodeIndex, Place};
use crate::mpiexec::shell::TIME_TO_EXIT;
use crate::mpiexec::{control, signals};

/// Once `srun` has complained, the agents that work get this long to turn up.
const TIME_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Step {
    pub secret: Secret,
    /// The nodes whose agents have yet to turn up.
    pub awaited: Vec<NodeIndex>,
    /// `None` once nobody is awaited.
    door: Option<Door>,
    group: Pid,
    /// Its sender is dropped when `srun` has exited.
    exit: mpsc::Receiver<()>,
}

struct Door {
    _gate: Gate,
    invitations: mpsc::Sender<Invitation>,
    deadline: Time,
}

impl Step {
    /// `index` names it in [`Event::StepComplained`].
    pub fn start(
        mut command: Command,
        places: Vec<Place>,
        index: usize,
        events: &mpsc::Sender<Event>,
    ) -> io::Result<Self> {
        let (secret, dialed) = (Secret::random(), events.clone());
        let gate = Gate::open(secret, move |node, it| drop(dialed.send(Event::Dialed(node, it))))?;
        signals::detach(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let group = Pid::from_raw(child.id() as i32);
        let (input, errors) = child.stdin.take().zip(child.stderr.take()).expect("both are pipes");
        let (awaited, head) = (places.iter().map(|it| it.node).collect(), gate.address.clone());
        let invitations = control::sender(input, control::peer_timeout())?;
        _ = invitations.send(Invitation::Version(VERSION.to_owned()));
        _ = invitations.send(Invitation::Plan { secret, head, places });
        let (events, (has_exited, exit)) = (events.clone(), mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            let complain = || drop(events.send(Event::StepComplained(index)));
            BufReader::new(errors).split(b'\n').map_while(Result::ok).for_each(|_| complain());
            _ = child.wait();
            complain();
            drop(has_exited);
        })?;
        let deadline = clock::now() + control::peer_timeout();
        let door = Some(Door { _gate: gate, invitations, deadline });
        Ok(Self { secret, awaited, door, group, exit })
    }

    /// Tells a relay's children where to dial.
    pub fn announce(&self, relay: NodeIndex, address: GateAddress) {
        self.door
            .iter()
            .for_each(|it| drop(it.invitations.send(Invitation::Parent(relay, address.clone()))));
    }

    /// When to stop waiting for agents.
    pub fn deadline(&self) -> Option<Time> {
        self.door.as_ref().map(|door| door.deadline)
    }

    pub fn note_complaint(&mut self) {
        if let Some(door) = &mut self.door {
            door.deadline = door.deadline.min(clock::now() + TIME_AFTER_ERROR);
        }
    }

    /// The node's agent has turned up, or is no longer awaited here.
    pub fn settle(&mut self, node: NodeIndex) {
        self.awaited.retain(|&other| other != node);
        self.door.take_if(|_| self.awaited.is_empty());
    }

    /// Ends the agents that have not dialed yet, and returns their nodes.
    pub fn close(&mut self) -> Vec<NodeIndex> {
        self.door = None;
        std::mem::take(&mut self.awaited)
    }

    /// Gives `srun` time to exit. It is left running for what ranks have left running, unless `kill`.
    pub fn finish(self, kill: bool) {
        drop(self.door);
        if self.exit.recv_timeout(TIME_TO_EXIT) == Err(RecvTimeoutError::Timeout) && kill {
            _ = killpg(self.group, Signal::SIGKILL);
        }
    }
}
