//! Takes calls from the listeners, and keeps strangers from crowding out peers.
//!
//! A caller is a *stranger* until it shows a ticket, which a peer sends along with its hello.
//! Only strangers are dropped to make room. If too many others have yet to prove themselves, new
//! callers wait in the listeners' backlogs.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ferrule_base::{Countdown, host_name, log};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;

use super::Service;
use super::handshake::refuse;
use crate::connect::call::{Awaiting, Call};
use crate::connect::{Endpoint, peer_timeout};
use crate::error::explain;

/// A caller that has not proved itself by then is dropped. A peer calls again.
const UNPROVEN_TIMEOUT: Duration = Duration::from_secs(10);

/// The most strangers at once, and also the most other callers that have not proved themselves.
const MOST_UNPROVEN: usize = 512;

/// Callers taken from one listener in one pass, so that a flood cannot hold up handshakes.
const BATCH: usize = 64;

/// How long callers are left in the backlog when there is no room for them.
const PAUSE: Duration = Duration::from_millis(10);

/// Callers take us for stopped while we have no descriptor to accept them with, and would wait for
/// ever. So if that lasts, we give up a spare one to tell them.
pub struct Shortage {
    spare: Option<EventFd>,
    lasting: Option<Countdown>,
}

impl Shortage {
    pub fn new() -> io::Result<Self> {
        Ok(Self { spare: Some(spare()?), lasting: None })
    }

    fn note(&mut self, listener: &Socket, error: &io::Error) {
        let lasting = self.lasting.get_or_insert_with(|| {
            log::tell(format_args!("cannot accept a peer: {}", explain(error)));
            Countdown::new(peer_timeout())
        });
        if lasting.is_over() {
            self.spare = None;
            if let Ok((socket, from)) = listener.accept() {
                _ = Call::new(socket, from, Instant::now())
                    .and_then(|call| refuse::<()>(&call, cannot_answer(error)));
            }
            self.spare = spare().ok();
        }
    }
}

fn spare() -> nix::Result<EventFd> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC)
}

pub fn cannot_answer(error: &io::Error) -> String {
    format!("it cannot take the call on {}: {}", host_name(), explain(error))
}

impl Service {
    /// Drops callers that are late, and takes new ones. Returns when to do it again.
    pub(super) fn serve_listeners(&mut self, now: Instant) -> Option<Instant> {
        let deadline = |(call, awaiting): &(Call, Awaiting)| {
            awaiting.is_unproven().then(|| call.since + UNPROVEN_TIMEOUT)
        };
        self.calls.retain(|_, call| deadline(call).is_none_or(|deadline| now < deadline));
        if self.accept_at.is_some_and(|at| at <= now) {
            let pauses = (0..self.listeners.len()).filter_map(|index| self.accept_from(index));
            self.accept_at = pauses.min().map(|pause| now + pause);
        }
        self.calls.values().find_map(deadline).into_iter().chain(self.accept_at).min()
    }

    /// If callers may be left, returns how long they should wait.
    fn accept_from(&mut self, listener: usize) -> Option<Duration> {
        let most = MOST_UNPROVEN.min(Endpoint::descriptor_limit() / 4);
        for _ in 0..BATCH {
            if self.count_calls(|it| matches!(it, Awaiting::Offer(..))) >= most {
                return Some(PAUSE);
            }
            match self.listeners[listener].accept() {
                Ok((socket, from)) => {
                    self.shortage.lasting = None;
                    // If this fails the call is dropped, and a real peer calls again.
                    let call = Call::new(socket, from, Instant::now());
                    if call.and_then(|call| self.add_call(call, Awaiting::Hello)).is_ok() {
                        // A peer's ticket is usually here already.
                        self.continue_call(self.last_serial);
                    }
                    if self.count_calls(Awaiting::is_stranger) > most {
                        self.drop_a_stranger();
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // Without a free descriptor, `accept` fails even if nobody calls.
                Err(_) if !has_caller(&self.listeners[listener]) => return None,
                Err(_) if self.drop_a_stranger() => {}
                Err(error) => {
                    self.shortage.note(&self.listeners[listener], &error);
                    return Some(PAUSE);
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn count_calls(&self, counts: impl Fn(&Awaiting) -> bool) -> usize {
        self.calls.values().filter(|(_, awaiting)| counts(awaiting)).count()
    }

    /// Drops the oldest, if there is any.
    pub(super) fn drop_a_stranger(&mut self) -> bool {
        self.calls.extract_if(.., |_, (_, it)| it.is_stranger()).next().is_some()
    }
}

fn has_caller(listener: &Socket) -> bool {
    poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
}
