//! Finds out whether a peer lives to which we have no socket.
//!
//! A *check* is a call that asks only whether the callee still has a link to us. A process that has
//! ended refuses the call. One that is stopped leaves it in its backlog, and is waited for.

use std::collections::{HashMap, HashSet};

use ferrule_base::ProcessId;

use super::dial::{Callee, Dial, Purpose};
use super::dialer::{Dialer, Outcome};
use super::message::{Message, Request};
use super::open::LinkSerial;
use super::poller::Serial;
use super::proof::Role;
use super::stream::Stream;

/// A peer, and the link to it when the check began.
pub type Subject = (ProcessId, Option<LinkSerial>);

pub enum Finding {
    HasLink,
    HasNoLink,
    Unreachable(String),
}

#[derive(Default)]
pub struct Checks {
    dialing: HashMap<ProcessId, Option<LinkSerial>>,
    asking: HashMap<Serial, (Subject, Stream)>,
    under_way: HashSet<ProcessId>,
}

impl Checks {
    /// It does nothing while the peer is being checked already.
    pub fn start(&mut self, callee: Callee, link: Option<LinkSerial>, dialer: &mut Dialer) {
        if self.under_way.insert(callee.id) {
            self.dialing.insert(callee.id, link);
            dialer.start(Dial::new(Purpose::Check(callee.id), callee));
        }
    }

    pub fn sockets(&self) -> usize {
        self.asking.len()
    }

    pub fn on_dial_ended(&mut self, dial: &Dial, outcome: Outcome) -> Option<(Subject, Finding)> {
        let peer = dial.callee().id;
        let subject = (peer, self.dialing.remove(&peer)?);
        let cause = match outcome {
            Outcome::Answered(stream, transcript) => {
                // If it fails, so does the read.
                _ = stream.send(&Message::Request(transcript.prove(Role::Caller), Request::Check));
                let serial = stream.serial();
                self.asking.insert(serial, (subject, *stream));
                return self.on_ready(serial);
            }
            Outcome::Refused(cause) => cause,
            Outcome::Unreachable => dial.why_unreachable(),
        };
        self.under_way.remove(&peer);
        Some((subject, Finding::Unreachable(cause)))
    }

    pub fn on_ready(&mut self, serial: Serial) -> Option<(Subject, Finding)> {
        let answer = self.asking.get_mut(&serial)?.1.receive().transpose()?;
        let (subject, _) = self.asking.remove(&serial)?;
        self.under_way.remove(&subject.0);
        match answer {
            Ok(Message::Ready) => Some((subject, Finding::HasLink)),
            Ok(Message::Decline) => Some((subject, Finding::HasNoLink)),
            // The next check will tell.
            _ => None,
        }
    }
}
