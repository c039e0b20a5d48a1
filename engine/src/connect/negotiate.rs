//! The second half of a handshake: shared memory, else verbs, else TCP.

use std::io::ErrorKind;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use ferrule_base::settings::engine::Transport;
use ferrule_base::{JobId, host_name, log};
use ferrule_transports::{shm, verbs};

use super::Channel;
use super::message::{Barriers, Choice, Offer};
use crate::Options;
use crate::error::explain;

/// The callee's side of a channel that the caller has yet to confirm.
pub enum Prepared {
    Ready(Channel),
    Verbs(verbs::Pending),
}

pub struct Negotiator {
    allowed: Vec<Transport>,
    barriers: Barriers,
    shm: shm::Connector,
    verbs: verbs::Connector,
    job: JobId,
    /// Set once we have fallen back to TCP. Its name tells the rest of the node that it is said.
    warned: Option<std::io::Result<UnixDatagram>>,
}

impl Negotiator {
    pub fn new(
        job: JobId,
        options: &Options,
        shm: shm::Connector,
        verbs: verbs::Connector,
    ) -> Self {
        // Ranks that share cores sleep often, and `membarrier` would interrupt those at work.
        let cheap = shm.has_membarrier() && options.ranks_per_core <= 1;
        let barriers = if cheap { Barriers::Membarrier } else { Barriers::Fences };
        Self { allowed: options.transports.clone(), barriers, shm, verbs, job, warned: None }
    }

    pub fn allows(&self, transport: Transport) -> bool {
        self.allowed.contains(&transport)
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.shm.bell()
    }

    /// Lets a connection go on without verbs, but never in silence.
    pub fn do_without_verbs(&mut self, cause: impl std::fmt::Display) -> Result<(), String> {
        if !self.allows(Transport::Tcp) {
            return Err(format!("cannot use RDMA, and FERRULE_TRANSPORTS has no tcp: {cause}"));
        }
        if self.warned.is_none() {
            let name = SocketAddr::from_abstract_name(format!("ferrule-warned-{}", self.job));
            let claim = self.warned.insert(name.and_then(|name| UnixDatagram::bind_addr(&name)));
            if !claim.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
                log::tell(format_args!("using TCP in place of RDMA: {cause}"));
            }
        }
        Ok(())
    }

    /// `local` says that the call is on a Unix socket.
    pub fn offer(&mut self, local: bool, try_verbs: bool) -> Result<Offer, String> {
        // The callee tells the user of our trouble, so that it is told once and not by both.
        let verbs = (!local && try_verbs && self.allows(Transport::Verbs))
            .then(|| self.verbs.offer().map_err(here));
        if let (Some(Err(cause)), false) = (&verbs, self.allows(Transport::Tcp)) {
            self.do_without_verbs(cause)?;
        }
        let (host, tcp) = (host_name().to_owned(), self.allows(Transport::Tcp));
        Ok(Offer { host, shm: local.then_some(self.barriers), verbs, tcp })
    }

    pub fn choose(
        &mut self,
        offer: &Offer,
        bell: Option<OwnedFd>,
    ) -> Result<(Choice, Prepared), String> {
        if let (Some(theirs), Some(bell), true) = (offer.shm, bell, self.allows(Transport::Shm)) {
            let barriers = theirs.min(self.barriers);
            let connection = self.shm.create(bell, barriers == Barriers::Membarrier);
            let channel = Channel::Shm(connection.map_err(cannot_share)?);
            return Ok((Choice::Shm(barriers), Prepared::Ready(channel)));
        }
        if let (Some(theirs), true) = (&offer.verbs, self.allows(Transport::Verbs)) {
            match theirs.clone().and_then(|ports| self.verbs.answer(&ports).map_err(here)) {
                Ok(Some((pending, ours))) => {
                    return Ok((Choice::Verbs(ours), Prepared::Verbs(pending)));
                }
                Ok(None) => {}
                Err(cause) => self.do_without_verbs(cause)?,
            }
        }
        if offer.tcp && self.allows(Transport::Tcp) {
            return Ok((Choice::Tcp, Prepared::Ready(Channel::Tcp)));
        }
        Err(format!(
            "no transport in FERRULE_TRANSPORTS joins {} and {}; add tcp to it, or see what \
             `ferrule-info --check` says about RDMA",
            offer.host,
            host_name()
        ))
    }

    /// The caller's side of the callee's choice, and what to confirm it with.
    pub fn follow(
        &mut self,
        choice: &Choice,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(Channel, Vec<u8>), String> {
        match (choice, <[OwnedFd; 2]>::try_from(descriptors)) {
            (Choice::Shm(barriers), Ok([segment, bell])) => {
                let connection = self.shm.join(segment, bell, *barriers == Barriers::Membarrier);
                Ok((Channel::Shm(connection.map_err(cannot_share)?), Vec::new()))
            }
            (Choice::Shm(_), Err(_)) => Err("its shared memory did not arrive".to_owned()),
            (Choice::Verbs(answer), _) => {
                let (connection, ours) = self.verbs.confirm(answer).map_err(here)?;
                Ok((Channel::Verbs(connection), ours))
            }
            (Choice::Tcp, _) => Ok((Channel::Tcp, Vec::new())),
        }
    }
}

fn cannot_share(error: std::io::Error) -> String {
    format!("cannot share memory on {}: {}", host_name(), explain(&error))
}

pub fn here(cause: verbs::Error) -> String {
    format!("on {}, {cause}", host_name())
}
