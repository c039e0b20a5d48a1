//! The part of a handshake that picks a transport and sets it up.
//!
//! ```text
//! caller                   callee
//!   offer    Offer ->        answer
//!   confirm  <- Answer
//!            Confirmation -> finish
//!            <- "ready"      only if the connection `needs_ready`
//! ```
//!
//! The user of this module carries the messages, each with its descriptors, and drops those once
//! they are sent. Where `answer` or `finish` fails, the callee tells the caller the cause.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, OnceLock};

use ferrule_base::settings::engine::{KERNEL_COPY, TRANSPORTS};
use ferrule_base::{JobId, host_name, log};
use serde::{Deserialize, Serialize};

use crate::list::{Connectors, dispatch};
use crate::transport::{Connect, SocketKind, Terms};
use crate::{Presence, TransportId};

/// The default follows the user's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// Those that may be used. `"tcp".parse()` gives one by its name.
    pub transports: Vec<TransportId>,
    pub kernel_copy: bool,
    /// On this node, rounded up.
    pub ranks_per_core: u32,
    /// Of this job's processes on a node, only one warns that TCP is used in place of RDMA.
    pub job: Option<JobId>,
}

impl Default for Options {
    fn default() -> Self {
        let transports = TRANSPORTS.get().iter().filter_map(|name| name.parse().ok());
        let (transports, kernel_copy) = (transports.collect(), *KERNEL_COPY.get());
        Self { transports, kernel_copy, ranks_per_core: 1, job: None }
    }
}

impl Options {
    /// Whether the processes of a node may map each other's memory.
    pub fn may_share_memory(&self) -> bool {
        self.transports.iter().any(|id| id.properties().capabilities.shares_memory)
    }
}

/// A transport's terms, and the number of their descriptors.
type OfferedTerms = (Vec<u8>, u8);

/// The caller's transports.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    host: String,
    /// For each one, its terms, or why it cannot be used.
    terms: Vec<(TransportId, Result<OfferedTerms, String>)>,
}

impl Offer {
    /// The caller's host name.
    pub fn host(&self) -> &str {
        &self.host
    }
}

/// The transport that the callee chose, and its terms.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer(TransportId, Vec<u8>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Confirmation(Vec<u8>);

/// The callee's end, which the caller has yet to confirm.
pub struct Pending(TransportId, Box<dyn Any + Send>);

/// One end of a link, ready to be attached.
pub struct Connection(TransportId, Box<dyn Any + Send>);

impl Connection {
    pub fn transport(&self) -> TransportId {
        self.0
    }

    /// Whether the callee says "ready" after [`Connector::finish`]. The caller must hear that
    /// before it attaches its end.
    pub fn needs_ready(&self) -> bool {
        self.0.properties().needs_ready
    }

    pub(crate) fn into_end<T: 'static>(self) -> T {
        *self.1.downcast().expect("the same transport made it")
    }
}

/// Why a caller's handshake has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Dial again, and avoid this transport. The user has been warned.
    Avoid(TransportId),
    /// No call can succeed, for this reason.
    GiveUp(String),
}

/// Makes connections. Clones share their devices and memory.
#[derive(Clone)]
pub struct Connector {
    pub(crate) all: Arc<Connectors>,
    options: Options,
    /// Set once we have fallen back to TCP. Its name tells the node's other ranks not to warn too.
    warned: Arc<OnceLock<Option<io::Result<UnixDatagram>>>>,
}

impl Connector {
    /// Has the default options. It is best called before the process starts any thread.
    pub fn new() -> io::Result<Self> {
        let all = Arc::new(Connectors::new()?);
        Ok(Self { all, options: Options::default(), warned: Arc::default() })
    }

    /// For options that are known only after threads have started.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn presence(&self) -> Presence {
        self.all.shm.presence()
    }

    /// In order of preference.
    fn allowed(&self, avoid: &[TransportId]) -> impl Iterator<Item = TransportId> {
        let all = TransportId::ALL.iter().copied();
        all.filter(move |id| self.options.transports.contains(id) && !avoid.contains(id))
    }

    /// Whether a peer on this node should be called on its Unix socket, and not by the network.
    pub fn prefers_unix_socket(&self, avoid: &[TransportId]) -> bool {
        self.allowed(avoid).any(|id| id.properties().socket == SocketKind::Unix)
    }

    /// The caller's first step. `is_unix` says which kind of socket the call is on. An error means
    /// to give up.
    pub fn offer(
        &self,
        is_unix: bool,
        avoid: &[TransportId],
    ) -> Result<(Offer, Vec<OwnedFd>), String> {
        let wrong_socket = if is_unix { SocketKind::Network } else { SocketKind::Unix };
        let (mut terms, mut descriptors) = (Vec::new(), Vec::new());
        for id in self.allowed(avoid).filter(|id| id.properties().socket != wrong_socket) {
            let offer = dispatch!(&self.all, id, |it| Connect::offer(it, &self.options));
            // If TCP can take over, the callee warns the user, so that only one end does.
            if let Err(cause) = &offer {
                self.check_fallback(id, cause)?;
            }
            let offer = offer.map(|offer| {
                let count = offer.descriptors.len() as u8;
                descriptors.extend(offer.descriptors);
                (offer.bytes, count)
            });
            terms.push((id, offer));
        }
        Ok((Offer { host: host_name().to_owned(), terms }, descriptors))
    }

    /// The callee's first step. An error tells the caller why to give up.
    pub fn answer(
        &self,
        offer: Offer,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(Pending, Answer, Vec<OwnedFd>), String> {
        let mut descriptors = descriptors.into_iter();
        for (id, terms) in offer.terms {
            let terms = terms.map(|(bytes, count)| Terms {
                bytes,
                descriptors: descriptors.by_ref().take(count.into()).collect(),
            });
            if !self.options.transports.contains(&id) {
                continue;
            }
            let answered = terms.and_then(|terms| {
                dispatch!(&self.all, id, |it| {
                    let answered = Connect::answer(it, &self.options, terms)?;
                    Ok(answered.map(|(end, terms)| (Pending(id, Box::new(end)), terms)))
                })
            });
            match answered {
                Ok(Some((pending, terms))) => {
                    return Ok((pending, Answer(id, terms.bytes), terms.descriptors));
                }
                Ok(None) => {}
                Err(cause) => self.fall_back(id, &cause)?,
            }
        }
        Err(format!(
            "no transport in FERRULE_TRANSPORTS joins {} and {}; add tcp to it, or see what \
             `ferrule-info --check` says about RDMA",
            offer.host,
            host_name()
        ))
    }

    /// The caller's second step.
    pub fn confirm(
        &self,
        Answer(id, bytes): Answer,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(Connection, Confirmation), Failure> {
        if !self.options.transports.contains(&id) {
            return Err(Failure::GiveUp(format!("it chose {id}, which was not offered")));
        }
        let confirmed = dispatch!(&self.all, id, |it| {
            Connect::confirm(it, Terms { bytes, descriptors })
                .map(|(end, bytes)| (Connection(id, Box::new(end)), Confirmation(bytes)))
        });
        confirmed.map_err(|cause| self.failure(id, &cause))
    }

    /// The callee's second step. The caller hands an error to [`Self::refused`].
    pub fn finish(
        &self,
        Pending(id, pending): Pending,
        Confirmation(bytes): Confirmation,
    ) -> Result<Connection, String> {
        fn finish<C: Connect>(
            _: &C,
            pending: Box<dyn Any + Send>,
            bytes: &[u8],
        ) -> Result<Box<dyn Any + Send>, String> {
            let pending = pending.downcast().expect("the same transport made it");
            Ok(Box::new(C::finish(*pending, bytes)?))
        }
        dispatch!(&self.all, id, |it| finish(it, pending, &bytes)).map(|end| Connection(id, end))
    }

    /// What a caller does when the callee has sent `cause` in place of "ready".
    pub fn refused(&self, connection: Connection, cause: &str) -> Failure {
        self.failure(connection.0, cause)
    }

    fn failure(&self, id: TransportId, cause: &str) -> Failure {
        self.fall_back(id, cause).map_or_else(Failure::GiveUp, |()| Failure::Avoid(id))
    }

    /// Fails unless TCP may take the place of a transport that has failed.
    fn check_fallback(&self, id: TransportId, cause: &str) -> Result<(), String> {
        let (failed, fallback) = (id.properties(), TransportId::FALLBACK);
        if !failed.falls_back {
            return Err(cause.to_owned());
        }
        if !self.options.transports.contains(&fallback) {
            let title = failed.title;
            return Err(format!(
                "cannot use {title}, and FERRULE_TRANSPORTS has no {fallback}: {cause}"
            ));
        }
        Ok(())
    }

    /// Lets a connection go on without a transport, and warns the user once on each node.
    fn fall_back(&self, id: TransportId, cause: &str) -> Result<(), String> {
        self.check_fallback(id, cause)?;
        self.warned.get_or_init(|| {
            let claim = self.options.job.map(|job| {
                let name = SocketAddr::from_abstract_name(format!("ferrule-warned-{job}"))?;
                UnixDatagram::bind_addr(&name)
            });
            if !matches!(&claim, Some(Err(error)) if error.kind() == ErrorKind::AddrInUse) {
                let [fallback, failed] =
                    [TransportId::FALLBACK, id].map(|it| it.properties().title);
                log::tell(format_args!("using {fallback} in place of {failed}: {cause}"));
            }
            claim
        });
        Ok(())
    }
}
