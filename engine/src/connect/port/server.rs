//! This process's open ports: their queues of callers, and the accepts that serve them.
//!
//! Invariant: only callers that have proved the token are queued. Unless the port is for any user,
//! they are also our own user's: on this node the kernel says so, and elsewhere they prove the key.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use ferrule_base::{Countdown, ProcessId, Proof};

use super::address::UserKey;
use crate::connect::acceptor::Caller;
use crate::connect::event::Promise;
use crate::connect::message::{Denial, Message};
use crate::connect::network::descriptor_limit;
use crate::connect::poller::Serial;
use crate::connect::proof::Role;
use crate::connect::stream::Stream;

/// A caller that has kept another waiting for this long is dropped. It calls again when it resumes.
const SWAP_TIMEOUT: Duration = Duration::from_secs(5);

/// A thread that waits for a caller.
pub struct Accept {
    pub introduction: Vec<u8>,
    /// The caller's introduction, or `None` if the port is closed.
    pub result: Promise<Option<Vec<u8>>>,
}

/// An accept that has sent its introduction to a caller.
struct Swap {
    stream: Stream,
    accept: Accept,
    countdown: Countdown,
}

struct Port {
    /// `None` if the token is enough.
    key: Option<UserKey>,
    /// The caller that connected first comes first.
    queue: BTreeMap<Serial, Stream>,
    accepts: VecDeque<Accept>,
    swaps: HashMap<Serial, Swap>,
}

#[derive(Default)]
pub struct Server {
    ports: HashMap<ProcessId, Port>,
}

impl Server {
    pub fn open(&mut self, id: ProcessId, key: Option<UserKey>) {
        let (queue, accepts, swaps) = Default::default();
        self.ports.insert(id, Port { key, queue, accepts, swaps });
    }

    /// Hangs up on the port's callers, and fails its accepts.
    pub fn close(&mut self, id: ProcessId) {
        let Some(Port { accepts, swaps, .. }) = self.ports.remove(&id) else { return };
        for accept in accepts.into_iter().chain(swaps.into_values().map(|swap| swap.accept)) {
            accept.result.fulfil(None);
        }
    }

    pub fn accept(&mut self, id: ProcessId, accept: Accept) {
        let Some(port) = self.ports.get_mut(&id) else {
            return accept.result.fulfil(None);
        };
        port.accepts.push_back(accept);
        port.start_swaps();
    }

    pub fn on_caller(&mut self, caller: Caller, key_proof: Option<Proof>) {
        let Some(port) = self.ports.get_mut(&caller.hello.to) else { return };
        let answer = match port.check_user(&caller, key_proof) {
            Err(denial) => Message::Deny(denial),
            // The process needs the rest of its descriptors to connect to those that it accepts.
            Ok(_) if port.queue.len() >= descriptor_limit() / 8 => Message::Decline,
            Ok(our_proof) => Message::Queued(our_proof),
        };
        if caller.stream.send(&answer).is_ok() && matches!(answer, Message::Queued(_)) {
            let serial = caller.stream.serial();
            port.queue.insert(serial, caller.stream);
            port.on_ready(serial);
        }
    }

    pub fn on_ready(&mut self, serial: Serial) {
        self.ports.values_mut().for_each(|port| port.on_ready(serial));
    }

    /// Passes over callers that hold up others. Returns when to do it again.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        let mut deadline = None;
        for port in self.ports.values_mut().filter(|port| port.is_held_up()) {
            for (_, swap) in port.swaps.extract_if(|_, swap| swap.countdown.is_over()) {
                port.accepts.push_front(swap.accept);
            }
            port.start_swaps();
            deadline = Some(now + Countdown::STEP);
        }
        deadline
    }
}

impl Port {
    /// Returns our own proof of the key, if the caller needs one.
    fn check_user(&self, caller: &Caller, proof: Option<Proof>) -> Result<Option<Proof>, Denial> {
        match (&self.key, caller.stream.is_unix(), proof) {
            (None, _, None) => Ok(None),
            (Some(_), true, None) if caller.stream.leads_to_own_user() => Ok(None),
            (Some(_), true, None) => Err(Denial::OtherUser),
            (Some(load), false, Some(proof)) => {
                let transcript = caller.transcript.with_key(load().map_err(|_| Denial::NoKey)?);
                match transcript.verify(Role::Caller, &proof) {
                    true => Ok(Some(transcript.prove(Role::Callee))),
                    false => Err(Denial::WrongKey),
                }
            }
            _ => Err(Denial::AlteredName),
        }
    }

    fn is_held_up(&self) -> bool {
        !self.swaps.is_empty() && !self.queue.is_empty()
    }

    fn on_ready(&mut self, serial: Serial) {
        if let Some(swap) = self.swaps.remove(&serial) {
            self.continue_swap(swap);
        } else if let Some(stream) = self.queue.get_mut(&serial)
            // A queued caller sends nothing, so this one has hung up.
            && !matches!(stream.receive(), Ok(None))
        {
            self.queue.remove(&serial);
        }
        self.start_swaps();
    }

    fn start_swaps(&mut self) {
        self.accepts.retain(|accept| !accept.result.is_abandoned());
        while let Some(first) = self.queue.first_entry()
            && let Some(accept) = self.accepts.pop_front()
        {
            let mut stream = first.remove();
            stream.queue_introduction(&accept.introduction);
            self.continue_swap(Swap { stream, accept, countdown: Countdown::new(SWAP_TIMEOUT) });
        }
    }

    fn continue_swap(&mut self, mut swap: Swap) {
        match finish_swap(&mut swap.stream) {
            Ok(None) => _ = self.swaps.insert(swap.stream.serial(), swap),
            Ok(Some(theirs)) => swap.accept.result.fulfil(Some(theirs)),
            Err(_) => self.accepts.push_front(swap.accept),
        }
    }
}

fn finish_swap(stream: &mut Stream) -> io::Result<Option<Vec<u8>>> {
    let Some(theirs) = stream.receive_introduction()? else { return Ok(None) };
    stream.send(&Message::Ready).map(|()| Some(theirs))
}
