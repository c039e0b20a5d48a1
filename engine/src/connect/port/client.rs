//! This process's calls to ports.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::time::Instant;

use ferrule_base::Countdown;

use super::address::{PortAddress, PortError, Swapped, UserKey};
use crate::connect::dial::{Dial, Purpose};
use crate::connect::dialer::{Dialer, Outcome};
use crate::connect::event::Promise;
use crate::connect::message::{Denial, Message, Request};
use crate::connect::poller::Serial;
use crate::connect::proof::{Role, Transcript};
use crate::connect::stream::{Stream, garbled};

/// What a thread wants of a port.
pub struct Query {
    /// Our introduction and key. A *probe* has none, and only asks whether the port is open.
    pub swap: Option<(Vec<u8>, UserKey)>,
    pub countdown: Option<Countdown>,
    pub result: Promise<Swapped>,
}

enum Awaiting {
    /// With the transcript by which the port must prove the key, if it must.
    Queued(Option<Transcript>),
    Introduction,
    /// With the port's introduction. The port may count on us by now, so we cannot give up.
    Ready(Vec<u8>),
}

/// A query whose port has proved its token.
struct Handshake {
    dial: Dial,
    stream: Stream,
    awaiting: Awaiting,
}

enum Step {
    Wait,
    Redial,
    End(Swapped),
}

#[derive(Default)]
pub struct Client {
    queries: HashMap<Purpose, Query>,
    handshakes: HashMap<Serial, Handshake>,
    last_number: u64,
}

impl Client {
    pub fn start(&mut self, port: &PortAddress, query: Query, dialer: &mut Dialer) {
        self.last_number += 1;
        let purpose = Purpose::Port(self.last_number);
        self.queries.insert(purpose, query);
        dialer.start(Dial::new(purpose, port.callee()));
    }

    fn end(&mut self, purpose: Purpose, result: Swapped) {
        self.queries.remove(&purpose).expect("a query ends once").result.fulfil(result);
    }

    pub fn on_dial_ended(&mut self, dial: Dial, outcome: Outcome, dialer: &mut Dialer) {
        let is_probe = self.queries[&dial.purpose()].swap.is_none();
        let error = match outcome {
            Outcome::Answered(stream, transcript) => {
                return self.request(dial, *stream, &transcript, dialer);
            }
            Outcome::Refused(cause) => PortError::Refused(cause),
            // The port may be of a release with another handshake, so a probe must not call it closed.
            Outcome::Unreachable if is_probe && dial.has_failed_with(ErrorKind::InvalidData) => {
                return self.end(dial.purpose(), Ok(Vec::new()));
            }
            Outcome::Unreachable if dial.has_found_other_user() => {
                PortError::Denied(Denial::OtherUser)
            }
            Outcome::Unreachable => {
                let silence = format!("no answer in {:?}", dial.callee().timeout);
                PortError::Unreachable(dial.describe_failures(silence))
            }
        };
        self.end(dial.purpose(), Err(error));
    }

    fn request(&mut self, dial: Dial, stream: Stream, token: &Transcript, dialer: &mut Dialer) {
        let Some((_, load_key)) = &self.queries[&dial.purpose()].swap else {
            return self.end(dial.purpose(), Ok(Vec::new()));
        };
        let key = match (dial.callee().is_own_user && !stream.is_unix()).then(load_key) {
            Some(Err(cause)) => return self.end(dial.purpose(), Err(PortError::NoKey(cause))),
            Some(Ok(key)) => Some(token.with_key(key)),
            None => None,
        };
        let request = Request::Port(key.as_ref().map(|key| key.prove(Role::Caller)));
        match stream.send(&Message::Request(token.prove(Role::Caller), request)) {
            Ok(()) => {
                self.serve(Handshake { dial, stream, awaiting: Awaiting::Queued(key) }, dialer)
            }
            Err(error) => dialer.resume(dial, &stream, error),
        }
    }

    pub fn on_ready(&mut self, serial: Serial, dialer: &mut Dialer) {
        if let Some(handshake) = self.handshakes.remove(&serial) {
            self.serve(handshake, dialer);
        }
    }

    fn serve(&mut self, mut handshake: Handshake, dialer: &mut Dialer) {
        let purpose = handshake.dial.purpose();
        let (ours, _) = self.queries[&purpose].swap.as_ref().expect("only a swap gets this far");
        match handshake.step(ours) {
            Ok(Step::Wait) => _ = self.handshakes.insert(handshake.stream.serial(), handshake),
            Ok(Step::End(result)) => self.end(purpose, result),
            Ok(Step::Redial) => dialer.retry(handshake.dial),
            // The port has passed us over, or was closed. The next call tells which.
            Err(_) if !matches!(handshake.awaiting, Awaiting::Queued(_)) => {
                dialer.retry(handshake.dial)
            }
            Err(error) => dialer.resume(handshake.dial, &handshake.stream, error),
        }
    }

    /// Ends the queries whose time is up. Returns when to do it again.
    pub fn advance(&mut self, now: Instant, dialer: &mut Dialer) -> Option<Instant> {
        let is_late = |purpose: &Purpose, query: &mut Query| {
            let is_committed = |handshake: &Handshake| {
                handshake.dial.purpose() == *purpose
                    && matches!(handshake.awaiting, Awaiting::Ready(_))
            };
            (query.result.is_abandoned()
                || query.countdown.as_mut().is_some_and(Countdown::is_over))
                && !self.handshakes.values().any(is_committed)
        };
        for (purpose, query) in Vec::from_iter(self.queries.extract_if(is_late)) {
            dialer.cancel(purpose);
            self.handshakes.retain(|_, handshake| handshake.dial.purpose() != purpose);
            query.result.fulfil(Err(PortError::TimedOut));
        }
        self.queries.values().any(|it| it.countdown.is_some()).then(|| now + Countdown::STEP)
    }
}

impl Handshake {
    /// Answers all that the port has sent.
    fn step(&mut self, ours: &[u8]) -> io::Result<Step> {
        loop {
            self.awaiting = match &mut self.awaiting {
                Awaiting::Queued(key) => match (self.stream.receive()?, key) {
                    (None, _) => return Ok(Step::Wait),
                    (Some(Message::Queued(None)), None) => Awaiting::Introduction,
                    (Some(Message::Queued(Some(proof))), Some(key))
                        if key.verify(Role::Callee, &proof) =>
                    {
                        Awaiting::Introduction
                    }
                    // We do not introduce ourselves to another user.
                    (Some(Message::Queued(_)), _) => return Ok(denied(Denial::WrongKey)),
                    (Some(Message::Deny(denial)), _) => return Ok(denied(denial)),
                    (Some(Message::Decline), _) => return Ok(Step::Redial),
                    (Some(_), _) => return Err(garbled()),
                },
                Awaiting::Introduction => {
                    let Some(theirs) = self.stream.receive_introduction()? else {
                        return Ok(Step::Wait);
                    };
                    self.stream.queue_introduction(ours);
                    Awaiting::Ready(theirs)
                }
                Awaiting::Ready(theirs) => {
                    return match self.stream.receive()? {
                        None => Ok(Step::Wait),
                        Some(Message::Ready) => Ok(Step::End(Ok(std::mem::take(theirs)))),
                        Some(_) => Err(garbled()),
                    };
                }
            };
        }
    }
}

fn denied(denial: Denial) -> Step {
    Step::End(Err(PortError::Denied(denial)))
}
