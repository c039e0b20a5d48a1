//! The caller's side of a handshake, until the callee has proved its secret.
//!
//! A dial races the callee's addresses. The first that proves the secret wins, and the dial then
//! leaves the dialer together with that socket. If the rest of the handshake fails, it comes back.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use ferrule_base::{Countdown, ProcessId};
use socket2::SockAddr;

use super::dial::{Dial, Purpose, is_local};
use super::message::{Hello, Message};
use super::poller::{Poller, Serial};
use super::proof::{Role, Transcript};
use super::stream::Stream;

/// How a dial ends.
pub enum Outcome {
    /// The callee waits for our request.
    Answered(Box<Stream>, Transcript),
    Refused(String),
    Unreachable,
}

/// A call to one address.
struct Call {
    purpose: Purpose,
    stream: Stream,
    /// What we sent when the socket had connected.
    hello: Option<Hello>,
}

pub struct Dialer {
    me: ProcessId,
    poller: Arc<Poller>,
    dials: HashMap<Purpose, Dial>,
    calls: BTreeMap<Serial, Call>,
    ended: VecDeque<(Dial, Outcome)>,
}

impl Dialer {
    pub fn new(me: ProcessId, poller: Arc<Poller>) -> Self {
        let (dials, calls, ended) = Default::default();
        Self { me, poller, dials, calls, ended }
    }

    pub fn start(&mut self, dial: Dial) {
        self.dials.insert(dial.purpose(), dial);
    }

    /// Takes back a dial whose callee has asked us to call again.
    pub fn retry(&mut self, mut dial: Dial) {
        dial.restart(Instant::now());
        self.start(dial);
    }

    /// Takes back a dial whose winning call has failed.
    pub fn resume(&mut self, dial: Dial, stream: &Stream, error: io::Error) {
        let purpose = dial.purpose();
        self.start(dial);
        self.note_failure(purpose, stream.address().clone(), error);
    }

    pub fn cancel(&mut self, purpose: Purpose) -> Option<Dial> {
        self.calls.retain(|_, call| call.purpose != purpose);
        self.dials.remove(&purpose)
    }

    pub fn next_ended(&mut self) -> Option<(Dial, Outcome)> {
        self.ended.pop_front()
    }

    fn end(&mut self, purpose: Purpose, outcome: Outcome) {
        let dial = self.cancel(purpose);
        self.ended.extend(dial.map(|dial| (dial, outcome)));
    }

    /// Makes the calls that are due, and ends hopeless dials. Returns when to do it again.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        let waits = |call: &&Call| call.hello.is_some() || is_local(call.stream.address());
        let waiting =
            HashSet::<_>::from_iter(self.calls.values().filter(waits).map(|it| it.purpose));
        let mut times = Vec::new();
        for purpose in Vec::from_iter(self.dials.keys().copied()) {
            let Some(dial) = self.dials.get_mut(&purpose) else { continue };
            let is_timed = !waiting.contains(&purpose);
            if is_timed && dial.is_hopeless() {
                self.end(purpose, Outcome::Unreachable);
            } else if let Some(address) = dial.next_address(now) {
                self.call(purpose, address);
            }
            times.extend(self.dials.get(&purpose).and_then(Dial::due));
            times.extend(is_timed.then_some(now + Countdown::STEP));
        }
        times.into_iter().min()
    }

    fn call(&mut self, purpose: Purpose, address: SockAddr) {
        if self.calls.values().any(|it| it.purpose == purpose && *it.stream.address() == address) {
            return;
        }
        match Stream::connect(&address, &self.poller) {
            Ok(stream) => {
                _ = self.calls.insert(stream.serial(), Call { purpose, stream, hello: None })
            }
            Err(error) => self.note_failure(purpose, address, error),
        }
    }

    fn note_failure(&mut self, purpose: Purpose, address: SockAddr, error: io::Error) {
        let others = self.calls.values().any(|call| call.purpose == purpose);
        if let Some(dial) = self.dials.get_mut(&purpose)
            && !dial.note_failure(address, error, others, Instant::now())
        {
            self.end(purpose, Outcome::Unreachable);
        }
    }

    pub fn on_ready(&mut self, serial: Serial) {
        let Some(mut call) = self.calls.remove(&serial) else { return };
        match self.step(&mut call) {
            Ok(None) => _ = self.calls.insert(serial, call),
            Ok(Some(Ok(transcript))) => {
                self.end(call.purpose, Outcome::Answered(Box::new(call.stream), transcript));
            }
            Ok(Some(Err(cause))) => self.end(call.purpose, Outcome::Refused(cause)),
            Err(error) => self.note_failure(call.purpose, call.stream.address().clone(), error),
        }
    }

    /// Once the callee has answered, returns the transcript that it proved, or why it refuses.
    fn step(&mut self, call: &mut Call) -> io::Result<Option<Result<Transcript, String>>> {
        let dial = self.dials.get_mut(&call.purpose).expect("a call ends with its dial");
        let hello = match &call.hello {
            Some(hello) => hello,
            None => call.hello.insert(send_hello(self.me, dial, &call.stream)?),
        };
        match call.stream.receive()? {
            None => return Ok(None),
            Some(Message::Refuse(cause)) => return Ok(Some(Err(cause))),
            Some(Message::Challenge(nonce, proof)) => {
                let transcript = Transcript::new(dial.callee().secret, hello, nonce);
                if transcript.verify(Role::Callee, &proof) {
                    return Ok(Some(Ok(transcript)));
                }
            }
            Some(_) => {}
        }
        Err(io::Error::other("another process answers"))
    }
}

fn send_hello(me: ProcessId, dial: &mut Dial, stream: &Stream) -> io::Result<Hello> {
    stream.on_connected()?;
    dial.note_connected();
    let callee = dial.callee();
    if callee.is_own_user && stream.is_unix() && !stream.leads_to_own_user() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "another user answers"));
    }
    let hello = Hello::new(me, callee.id);
    stream.send(&Message::Hello(hello.clone()))?;
    // If the callee has hung up already, the next read says why.
    _ = stream.send(&Message::Ticket(hello.ticket(callee.secret)));
    Ok(hello)
}
