//! Takes a call from one message to the next.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use ferrule_base::{Nonce, ProcessId, Proof, host_name};

use super::Service;
use super::accept::cannot_answer;
use crate::connect::Channel;
use crate::connect::call::{Awaiting, Call};
use crate::connect::greeting::{Role, Transcript};
use crate::connect::message::{Choice, Hello, Message, Offer};
use crate::connect::negotiate::{Prepared, here};
use crate::connect::state::{Action, Input};

enum Step {
    Await(Awaiting),
    Established(ProcessId, Channel),
    /// Our call cannot succeed now, but a new one may.
    Redial(ProcessId),
    /// No call of ours can succeed.
    GiveUp(ProcessId, String),
}

fn not_the_peer() -> io::Error {
    io::Error::other("another process answers")
}

impl Service {
    /// The call's socket has news.
    pub(super) fn continue_call(&mut self, serial: u64) {
        let Some((mut call, mut awaiting)) = self.calls.remove(&serial) else { return };
        loop {
            let dialed = awaiting.dialed();
            let answered =
                if let Awaiting::Confirm(peer, _) = awaiting { Some(peer) } else { None };
            let step = match awaiting {
                Awaiting::Connection(peer) => self.say_hello(&call, peer),
                _ => match call.hear() {
                    Ok(None) => return drop(self.calls.insert(serial, (call, awaiting))),
                    Ok(Some((message, attached))) => {
                        self.step(&mut call, awaiting, message, attached)
                    }
                    Err(error) => Err(error),
                },
            };
            match (step, dialed, answered) {
                (Ok(Step::Await(next)), ..) => {
                    awaiting = next;
                    continue;
                }
                (Ok(Step::Established(peer, channel)), ..) => {
                    self.establish(serial, call, peer, channel)
                }
                (Ok(Step::Redial(peer)), ..) => {
                    self.dials.entry(peer).and_modify(|dial| dial.again(Instant::now()));
                }
                (Ok(Step::GiveUp(peer, cause)), ..) => self.give_up(peer, cause),
                (Err(error), Some(peer), _) => self.attempt_failed(peer, &call.address, &error),
                (Err(_), _, Some(peer)) => _ = self.input(peer, Input::Ended),
                // The caller's descriptor did not fit. If strangers make room, it calls again.
                (Err(error), ..) if error.raw_os_error() == Some(libc::EMFILE) => {
                    if !self.drop_a_stranger() {
                        _ = refuse::<()>(&call, cannot_answer(&error));
                    }
                }
                (Err(error), ..) => tracing::debug!(%error, "dropped a call"),
            }
            return;
        }
    }

    fn step(
        &mut self,
        call: &mut Call,
        awaiting: Awaiting,
        message: Message,
        attached: Vec<OwnedFd>,
    ) -> io::Result<Step> {
        match (awaiting, message) {
            (Awaiting::Hello, Message::Hello(hello)) => self.check_hello(call, hello),
            (Awaiting::Ticket(hello), Message::Ticket(ticket))
                if hello.has_ticket(self.card.secret, &ticket) =>
            {
                self.challenge(call, &hello)
            }
            (Awaiting::Challenge(hello), Message::Challenge(nonce, proof)) => {
                self.offer(call, &hello, nonce, &proof)
            }
            (Awaiting::Offer(peer, transcript), Message::Offer(proof, offer))
                if transcript.verify(Role::Caller, &proof) =>
            {
                self.answer(call, peer, offer, attached)
            }
            (Awaiting::Accept(peer), Message::Accept { host, choice }) => {
                call.host = host;
                self.confirm(call, peer, &choice, attached)
            }
            (Awaiting::Accept(peer), Message::Decline) => Ok(Step::Redial(peer)),
            (Awaiting::Confirm(peer, prepared), Message::Confirm(confirmation)) => {
                Ok(Step::Established(peer, finish(call, prepared, &confirmation)?))
            }
            (Awaiting::Ready(peer, channel), Message::Ready) => {
                Ok(Step::Established(peer, channel))
            }
            (Awaiting::Ready(peer, _), Message::Refuse(cause)) => {
                Ok(self.without_verbs(peer, cause))
            }
            (
                Awaiting::Challenge(Hello { to: peer, .. }) | Awaiting::Accept(peer),
                Message::Refuse(cause),
            ) => Ok(Step::GiveUp(peer, cause)),
            _ => Err(not_the_peer()),
        }
    }

    fn say_hello(&mut self, call: &Call, peer: ProcessId) -> io::Result<Step> {
        if let Some(error) = call.socket.take_error()? {
            return Err(error);
        }
        let dial = self.dials.get_mut(&peer).ok_or_else(not_the_peer)?;
        dial.has_connected = true;
        let hello = Hello::new(self.me, peer);
        call.say(&Message::Hello(hello.clone()), &[])?;
        // If the callee has hung up already, the next read says why.
        _ = call.say(&Message::Ticket(hello.ticket(dial.card.secret)), &[]);
        Ok(Step::Await(Awaiting::Challenge(hello)))
    }

    fn check_hello(&self, call: &Call, hello: Hello) -> io::Result<Step> {
        if hello.to != self.me {
            call.say(&Message::WrongProcess, &[])?;
            return Err(not_the_peer());
        }
        if let Some(cause) = hello.incompatibility() {
            return refuse(call, cause);
        }
        Ok(Step::Await(Awaiting::Ticket(hello)))
    }

    fn challenge(&self, call: &Call, hello: &Hello) -> io::Result<Step> {
        let nonce = Nonce::random();
        let transcript = Transcript::new(self.card.secret, hello, nonce);
        call.say(&Message::Challenge(nonce, transcript.prove(Role::Callee)), &[])?;
        Ok(Step::Await(Awaiting::Offer(hello.from, transcript)))
    }

    fn offer(
        &mut self,
        call: &Call,
        hello: &Hello,
        nonce: Nonce,
        proof: &Proof,
    ) -> io::Result<Step> {
        let peer = hello.to;
        let dial = self.dials.get_mut(&peer).ok_or_else(not_the_peer)?;
        let transcript = Transcript::new(dial.card.secret, hello, nonce);
        if !transcript.verify(Role::Callee, proof) {
            return Err(not_the_peer());
        }
        // This address has won the race.
        dial.due = None;
        let offer = self.negotiator.offer(call.address.is_unix(), dial.try_verbs);
        self.drop_calls_to(peer);
        let offer = match offer {
            Ok(offer) => offer,
            Err(cause) => return Ok(Step::GiveUp(peer, cause)),
        };
        let bell = offer.shm.map(|_| self.negotiator.bell());
        call.say(&Message::Offer(transcript.prove(Role::Caller), offer), bell.as_slice())?;
        Ok(Step::Await(Awaiting::Accept(peer)))
    }

    fn answer(
        &mut self,
        call: &mut Call,
        peer: ProcessId,
        offer: Offer,
        mut bell: Vec<OwnedFd>,
    ) -> io::Result<Step> {
        if self.input(peer, Input::Called { by_lower_id: peer < self.me }) == Action::Decline {
            call.say(&Message::Decline, &[])?;
            return Err(io::Error::other("declined"));
        }
        let accepted = match self.negotiator.choose(&offer, bell.pop()) {
            Ok((choice, prepared)) => self.accept(call, peer, choice, prepared),
            Err(cause) => refuse(call, cause),
        };
        call.host = offer.host;
        accepted.inspect_err(|_| _ = self.input(peer, Input::Ended))
    }

    fn accept(
        &self,
        call: &Call,
        peer: ProcessId,
        choice: Choice,
        mut prepared: Prepared,
    ) -> io::Result<Step> {
        let mut attached = Vec::new();
        if let Prepared::Ready(Channel::Shm(connection)) = &mut prepared {
            attached.extend(connection.segment().descriptor());
            attached.push(self.negotiator.bell());
        }
        call.say(&Message::Accept { host: host_name().to_owned(), choice }, &attached)?;
        if let Prepared::Ready(Channel::Shm(connection)) = &mut prepared {
            connection.segment().close_descriptor();
        }
        Ok(Step::Await(Awaiting::Confirm(peer, prepared)))
    }

    fn confirm(
        &mut self,
        call: &Call,
        peer: ProcessId,
        choice: &Choice,
        attached: Vec<OwnedFd>,
    ) -> io::Result<Step> {
        let is_verbs = matches!(choice, Choice::Verbs(_));
        let (channel, confirmation) = match self.negotiator.follow(choice, attached) {
            Ok(followed) => followed,
            Err(cause) if is_verbs => return Ok(self.without_verbs(peer, cause)),
            Err(cause) => return Ok(Step::GiveUp(peer, cause)),
        };
        call.say(&Message::Confirm(confirmation), &[])?;
        Ok(if is_verbs {
            Step::Await(Awaiting::Ready(peer, channel))
        } else {
            Step::Established(peer, channel)
        })
    }

    fn without_verbs(&mut self, peer: ProcessId, cause: String) -> Step {
        self.dials.entry(peer).and_modify(|dial| dial.try_verbs = false);
        match self.negotiator.do_without_verbs(cause) {
            Ok(()) => Step::Redial(peer),
            Err(cause) => Step::GiveUp(peer, cause),
        }
    }
}

fn finish(call: &Call, prepared: Prepared, confirmation: &[u8]) -> io::Result<Channel> {
    match prepared {
        Prepared::Ready(channel) => Ok(channel),
        Prepared::Verbs(pending) => match pending.finish(confirmation) {
            Ok(connection) => call.say(&Message::Ready, &[]).map(|()| Channel::Verbs(connection)),
            Err(cause) => refuse(call, here(cause)),
        },
    }
}

pub(super) fn refuse<T>(call: &Call, cause: String) -> io::Result<T> {
    call.say(&Message::Refuse(cause.clone()), &[])?;
    Err(io::Error::other(cause))
}
