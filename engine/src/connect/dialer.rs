//! The caller's side of a handshake, until the callee has proved its secret.
//!
//! A dial races the callee's addresses. The first that proves the secret wins, and the dial then
//! leaves the dialer together with that socket. If the rest of the handshake fails, it comes back.
//!
//! The address that won is called first by later dials to the same node. It may have died since,
//! so it gets only the usual head start.
//!
//! Dials to processes wait for their turn, since each takes a descriptor.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ferrule_base::{Countdown, ProcessId};
use socket2::SockAddr;

use super::dial::{Dial, Purpose, is_local, remote_address};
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

/// A connection to one of a dial's addresses.
struct Attempt {
    purpose: Purpose,
    stream: Stream,
    /// What we sent when the socket had connected.
    hello: Option<Hello>,
}

pub struct Dialer {
    me: ProcessId,
    poller: Arc<Poller>,
    dials: HashMap<Purpose, Dial>,
    waiting: HashMap<Purpose, Dial>,
    /// Oldest first. It may name dials that have been cancelled.
    turns: VecDeque<Purpose>,
    attempts: BTreeMap<Serial, Attempt>,
    ended: VecDeque<(Dial, Outcome)>,
    /// By all of a node's addresses, the one that last won without a head start.
    winners: HashMap<BTreeSet<IpAddr>, IpAddr>,
}

impl Dialer {
    pub fn new(me: ProcessId, poller: Arc<Poller>) -> Self {
        let (dials, waiting, turns, attempts, ended, winners) = Default::default();
        Self { me, poller, dials, waiting, turns, attempts, ended, winners }
    }

    pub fn start(&mut self, dial: Dial) {
        if matches!(dial.purpose(), Purpose::Port(_)) {
            return self.begin(dial);
        }
        self.turns.push_back(dial.purpose());
        self.waiting.insert(dial.purpose(), dial);
    }

    pub fn is_waiting(&self, purpose: Purpose) -> bool {
        self.waiting.contains_key(&purpose)
    }

    /// Begins dials that wait, until `most` to processes are under way.
    pub fn admit(&mut self, most: usize) {
        let mut under_way = self.dials.keys().filter(|it| !matches!(it, Purpose::Port(_))).count();
        while let Some(purpose) = self.turns.pop_front_if(|_| under_way < most) {
            if let Some(mut dial) = self.waiting.remove(&purpose) {
                dial.start_countdown();
                self.begin(dial);
                under_way += 1;
            }
        }
    }

    fn begin(&mut self, mut dial: Dial) {
        if let Some(&winner) = self.winners.get(&dial.callee().remote_addresses().collect()) {
            dial.prefer(winner);
        }
        self.dials.insert(dial.purpose(), dial);
    }

    /// Takes back a dial whose callee has asked us to call again.
    pub fn retry(&mut self, mut dial: Dial) {
        dial.restart(Instant::now());
        self.begin(dial);
    }

    /// Takes back a dial whose winning attempt has failed.
    pub fn resume(&mut self, dial: Dial, stream: &Stream, error: io::Error) {
        let purpose = dial.purpose();
        self.dials.insert(purpose, dial);
        self.note_failure(purpose, stream.address().clone(), error);
    }

    pub fn cancel(&mut self, purpose: Purpose) -> Option<Dial> {
        self.attempts.retain(|_, attempt| attempt.purpose != purpose);
        self.dials.remove(&purpose).or_else(|| self.waiting.remove(&purpose))
    }

    pub fn next_ended(&mut self) -> Option<(Dial, Outcome)> {
        self.ended.pop_front()
    }

    fn end(&mut self, purpose: Purpose, outcome: Outcome) {
        let dial = self.cancel(purpose);
        self.ended.extend(dial.map(|dial| (dial, outcome)));
    }

    /// Starts the attempts that are due, and ends hopeless dials. Returns when to do it again.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        let waits =
            |attempt: &&Attempt| attempt.hello.is_some() || is_local(attempt.stream.address());
        let waiting =
            HashSet::<_>::from_iter(self.attempts.values().filter(waits).map(|it| it.purpose));
        let mut times = Vec::new();
        for purpose in Vec::from_iter(self.dials.keys().copied()) {
            let Some(dial) = self.dials.get_mut(&purpose) else { continue };
            let is_timed = !waiting.contains(&purpose);
            if is_timed && dial.is_hopeless() {
                self.end(purpose, Outcome::Unreachable);
            }
            while let Some(address) =
                self.dials.get_mut(&purpose).and_then(|it| it.next_address(now))
            {
                self.attempt(purpose, address);
            }
            times.extend(self.dials.get(&purpose).and_then(Dial::due));
            times.extend(is_timed.then_some(now + Countdown::STEP));
        }
        times.into_iter().min()
    }

    fn attempt(&mut self, purpose: Purpose, address: SockAddr) {
        if self.attempts.values().any(|it| it.purpose == purpose && *it.stream.address() == address)
        {
            return;
        }
        match Stream::connect(&address, &self.poller) {
            Ok(stream) => {
                _ = self.attempts.insert(stream.serial(), Attempt { purpose, stream, hello: None })
            }
            Err(error) => self.note_failure(purpose, address, error),
        }
    }

    fn note_failure(&mut self, purpose: Purpose, address: SockAddr, error: io::Error) {
        let others = self.attempts.values().any(|attempt| attempt.purpose == purpose);
        if let Some(dial) = self.dials.get_mut(&purpose)
            && !dial.note_failure(address, error, others, Instant::now())
        {
            self.end(purpose, Outcome::Unreachable);
        }
    }

    pub fn on_ready(&mut self, serial: Serial) {
        let Some(mut attempt) = self.attempts.remove(&serial) else { return };
        match self.step(&mut attempt) {
            Ok(None) => _ = self.attempts.insert(serial, attempt),
            Ok(Some(Ok(transcript))) => {
                self.note_winner(&attempt);
                self.end(attempt.purpose, Outcome::Answered(Box::new(attempt.stream), transcript));
            }
            Ok(Some(Err(cause))) => self.end(attempt.purpose, Outcome::Refused(cause)),
            Err(error) => {
                self.note_failure(attempt.purpose, attempt.stream.address().clone(), error)
            }
        }
    }

    fn note_winner(&mut self, attempt: &Attempt) {
        let callee = self.dials[&attempt.purpose].callee();
        if let Some(winner) = remote_address(attempt.stream.address())
            && callee.remote_addresses().next() != Some(winner)
        {
            self.winners.insert(callee.remote_addresses().collect(), winner);
        }
    }

    /// Once the callee has answered, returns the transcript that it proved, or why it refuses.
    fn step(&mut self, attempt: &mut Attempt) -> io::Result<Option<Result<Transcript, String>>> {
        let dial = self.dials.get_mut(&attempt.purpose).expect("an attempt ends with its dial");
        let hello = match &attempt.hello {
            Some(hello) => hello,
            None => attempt.hello.insert(send_hello(self.me, dial, &attempt.stream)?),
        };
        match attempt.stream.receive()? {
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
