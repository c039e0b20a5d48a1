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
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use ferrule_base::settings::engine::{KERNEL_COPY, TRANSPORTS};
use ferrule_base::{JobId, host_name};
use serde::{Deserialize, Serialize};

use crate::list::{Connectors, dispatch};
use crate::transport::{Connect, FailedRoutes, SocketKind, Terms};
use crate::warnings::Warnings;
use crate::{Capabilities, Presence, Proof, TransportId};

/// Lets tests shorten [`Options::retry_period`].
const RETRY_PERIOD_MS: &str = "FERRULE_INTERNAL_RETRY_PERIOD_MS";

const FALLBACK_TOPIC: &str = "fallback";

/// The default follows the user's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// Those that may be used. `"tcp".parse()` gives one by its name.
    pub transports: Vec<TransportId>,
    pub kernel_copy: bool,
    /// On this node, rounded up.
    pub ranks_per_core: u32,
    /// Of this job, if the launcher says.
    pub ranks_on_node: Option<u32>,
    /// The handshake is for a link's successor, which may take what is held back from first links.
    pub is_successor: bool,
    /// Of this job's processes on a node, only one prints each warning.
    pub job: Option<JobId>,
    /// For how long a route that has failed is left out.
    pub retry_period: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let transports = TRANSPORTS.get().iter().filter_map(|name| name.parse().ok());
        let (transports, kernel_copy) = (transports.collect(), *KERNEL_COPY.get());
        let millis = env::var(RETRY_PERIOD_MS).ok().and_then(|text| text.parse().ok());
        let retry_period = millis.map_or(Duration::from_secs(60), Duration::from_millis);
        let (ranks_on_node, is_successor, job) = Default::default();
        Self {
            transports,
            kernel_copy,
            ranks_per_core: 1,
            ranks_on_node,
            is_successor,
            job,
            retry_period,
        }
    }
}

impl Options {
    pub fn may_fall_back(&self) -> bool {
        self.transports.contains(&TransportId::FALLBACK)
    }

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
pub struct Answer {
    transport: TransportId,
    terms: Vec<u8>,
    /// They may be those of another transport, which is why this one was chosen.
    failed: Option<(TransportId, FailedRoutes)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Confirmation(Vec<u8>);

/// The callee's end, which the caller has yet to confirm.
pub struct Pending {
    transport: TransportId,
    end: Box<dyn Any + Send>,
    is_degraded: bool,
}

/// One end of a link, ready to be attached.
pub struct Connection {
    transport: TransportId,
    end: Box<dyn Any + Send>,
    /// The name of our port on each rail.
    ports: Vec<String>,
    rails: usize,
    is_degraded: bool,
    /// The callee has it, until it takes the proof.
    prove: Option<Prove>,
}

type Prove = fn(&mut dyn Any) -> Option<Proof>;

impl Connection {
    fn new<C: Connect>(
        _: &C,
        transport: TransportId,
        end: C::Connection,
        is_degraded: bool,
    ) -> Self {
        let (ports, rails) = (C::ports(&end), C::rails(&end));
        Self { transport, ports, rails, end: Box::new(end), is_degraded, prove: None }
    }

    pub fn transport(&self) -> TransportId {
        self.transport
    }

    pub fn capabilities(&self) -> Capabilities {
        self.transport.properties().capabilities
    }

    /// Over how many a transfer is spread. Zero for a link that has no RDMA.
    pub fn rails(&self) -> usize {
        self.rails
    }

    /// Whether it is slower than it could be, because of routes that have failed lately. Both ends
    /// give the same answer.
    pub fn is_degraded(&self) -> bool {
        self.is_degraded
    }

    /// At the callee, starts to test the routes that have not been proven lately.
    pub fn take_proof(&mut self) -> Option<Proof> {
        self.prove.take()?(&mut *self.end)
    }

    /// Whether the callee says "ready" after [`Connector::finish`]. The caller must hear that
    /// before it attaches its end.
    pub fn needs_ready(&self) -> bool {
        self.transport.properties().needs_ready
    }

    pub(crate) fn into_end<T: 'static>(self) -> T {
        *self.end.downcast().expect("the same transport made it")
    }
}

/// Why a caller's handshake has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Dial again, and avoid this transport. The user has been warned.
    Avoid(TransportId),
    /// Dial again. The next offer leaves out a port that has failed, or asks for less.
    Again,
    /// No call can succeed, for this reason.
    GiveUp(String),
}

/// Makes connections. Clones share their devices and memory.
#[derive(Clone)]
pub struct Connector {
    pub(crate) all: Arc<Connectors>,
    options: Options,
    warnings: Arc<Warnings>,
}

impl Connector {
    /// Has the default options. It is best called before the process starts any thread.
    pub fn new() -> io::Result<Self> {
        let all = Arc::new(Connectors::new()?);
        Ok(Self { all, options: Options::default(), warnings: Arc::default() })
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
            self.pass_on_warnings(id);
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
        let (mut descriptors, mut failed) = (descriptors.into_iter(), None);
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
                    let offer = terms.bytes.clone();
                    let answered = Connect::answer(it, &self.options, terms);
                    if let Some(routes) = Connect::failed_routes(it, &offer) {
                        failed = Some((id, routes));
                    }
                    Ok(answered?.map(|(end, terms)| (Box::new(end) as Box<dyn Any + Send>, terms)))
                })
            });
            self.pass_on_warnings(id);
            match answered {
                Ok(Some((end, Terms { bytes, descriptors }))) => {
                    let answer = Answer { transport: id, terms: bytes, failed };
                    let is_degraded = self.weigh_failures(&answer);
                    return Ok((Pending { transport: id, end, is_degraded }, answer, descriptors));
                }
                Ok(None) => {}
                Err(cause) if failed.as_ref().is_some_and(|(_, it)| it.is_degraded) => {
                    self.check_fallback(id, &cause)?;
                }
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
        answer: Answer,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(Connection, Confirmation), Failure> {
        let id = answer.transport;
        if !self.options.transports.contains(&id) {
            return Err(Failure::GiveUp(format!("it chose {id}, which was not offered")));
        }
        if let Some((of, routes)) = &answer.failed {
            dispatch!(&self.all, of, |it| Connect::learn(it, routes));
        }
        let is_degraded = self.weigh_failures(&answer);
        let confirmed = dispatch!(&self.all, id, |it| {
            Connect::confirm(it, Terms { bytes: answer.terms, descriptors }).map(|(end, bytes)| {
                (Connection::new(it, id, end, is_degraded), Confirmation(bytes))
            })
        });
        let may_redial =
            confirmed.is_err() && dispatch!(&self.all, id, |it| Connect::has_other_terms(it));
        self.pass_on_warnings(id);
        confirmed
            .map_err(|cause| if may_redial { Failure::Again } else { self.failure(id, &cause) })
    }

    /// The callee's second step. The caller hands an error to [`Self::refused`].
    pub fn finish(
        &self,
        pending: Pending,
        Confirmation(bytes): Confirmation,
    ) -> Result<Connection, String> {
        fn finish<C: Connect>(
            it: &C,
            pending: Pending,
            bytes: &[u8],
        ) -> Result<Connection, String> {
            let end = pending.end.downcast().expect("the same transport made it");
            let end = C::finish(*end, bytes)?;
            let prove: Prove = |end| C::prove(end.downcast_mut()?);
            let connection = Connection::new(it, pending.transport, end, pending.is_degraded);
            Ok(Connection { prove: Some(prove), ..connection })
        }
        dispatch!(&self.all, pending.transport, |it| finish(it, pending, &bytes))
    }

    /// Tells the user that a link has failed, and what has taken its place. A node prints one line
    /// for all links that go on over another rail, and one for all that fall to TCP.
    pub fn report_failover(&self, cause: &str, successor: &Connection) {
        if successor.ports.is_empty() {
            return self.report_fall(cause);
        }
        let ports = successor.ports.join(" and ");
        let line =
            format_args!("using {ports} after a failover, so the job may be slower: {cause}");
        self.warnings.tell(self.options.job, "failover", line);
    }

    fn report_fall(&self, cause: &str) {
        let line = format_args!("using TCP in place of RDMA: {cause}. The job is slower for it");
        self.warnings.tell(self.options.job, FALLBACK_TOPIC, line);
    }

    /// Whether the link will be degraded. It warns if failed routes have cost it its transport.
    fn weigh_failures(&self, answer: &Answer) -> bool {
        let Some((of, failed)) = &answer.failed else { return false };
        if failed.is_degraded && *of != answer.transport {
            self.report_fall(&failed.cause);
        }
        failed.is_degraded
    }

    fn pass_on_warnings(&self, id: TransportId) {
        for warning in dispatch!(&self.all, id, |it| Connect::take_warnings(it)) {
            self.warnings.tell(self.options.job, &warning, &warning);
        }
    }

    /// What a caller does when the callee has sent `cause` in place of "ready".
    pub fn refused(&self, connection: Connection, cause: &str) -> Failure {
        self.failure(connection.transport, cause)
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
        let [fallback, failed] = [TransportId::FALLBACK, id].map(|it| it.properties().title);
        let line = format_args!("using {fallback} in place of {failed}: {cause}");
        self.warnings.tell(self.options.job, FALLBACK_TOPIC, line);
        Ok(())
    }
}
