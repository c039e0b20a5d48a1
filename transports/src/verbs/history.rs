//! What a process knows of its routes: which have failed, and which have worked. It does no I/O.
//!
//! It is kept for each node, so what one link has found holds for all ranks there. Work also fails
//! because the peer has died. So a failure is only a *suspicion* until the same process makes
//! another handshake. From then on its two ports are not paired, until the failures with that node
//! expire together.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::pairing::Standing;
use super::route::Route;
use crate::path::MAX_RAILS;

/// For how long a proof holds.
const PROOF_LIFETIME: Duration = Duration::from_secs(60);

/// For how long a port that had no queue pair left is not offered.
const EXHAUSTION: Duration = Duration::from_secs(60);

/// These two keep a message of the handshake within its limit.
const MOST_REPORTS: usize = 24;
const LONGEST_CAUSE: usize = 300;

/// Who is at the other end of a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The same for processes that have the same list of ports.
    pub node: u64,
    /// Random, and never zero.
    pub process: u64,
}

/// A route in few bytes, with our end first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Ends {
    ports: [u8; 2],
    gids: [u8; 2],
    partners: [u8; 2],
}

impl Ends {
    fn new(route: Route) -> Self {
        Self {
            ports: route.map(|end| end.port as u8),
            gids: route.map(|end| end.gid as u8),
            partners: route.map(|end| end.partners),
        }
    }

    fn reversed(self) -> Self {
        let swap = |[ours, theirs]: [u8; 2]| [theirs, ours];
        Self { ports: swap(self.ports), gids: swap(self.gids), partners: swap(self.partners) }
    }
}

/// One route to one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteId {
    peer: Identity,
    ends: Ends,
}

impl RouteId {
    /// Our end of `route` comes first.
    pub fn new(peer: Identity, route: Route) -> Self {
        Self { peer, ends: Ends::new(route) }
    }
}

/// Failures, as one end of a handshake tells them to the other.
#[derive(Default, Serialize, Deserialize)]
pub struct Reports {
    failures: Vec<Report>,
    /// That of the first.
    cause: String,
}

impl Reports {
    pub fn is_empty(&self) -> bool {
        self.failures.is_empty()
    }
}

#[derive(Serialize, Deserialize)]
struct Report {
    /// At the far end, as the sender sees it.
    node: u64,
    ends: Ends,
    age: Duration,
    /// For a suspicion, the process whose link failed.
    process: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The link to this process has failed.
    Suspected(u64),
    LeftOut {
        is_first_time: bool,
    },
    Expired,
}

/// With one node.
struct Failures {
    routes: Vec<(Ends, State)>,
    latest: Instant,
    /// The first since they last expired.
    cause: Arc<str>,
}

impl Failures {
    fn left_out(&self) -> impl Iterator<Item = Ends> + Clone {
        let routes = self.routes.iter().filter(|(_, state)| matches!(state, State::LeftOut { .. }));
        routes.map(|&(ends, _)| ends)
    }

    fn leaves_out(&self, ports: [u8; 2]) -> bool {
        self.left_out().any(|ends| ends.ports == ports)
    }

    /// Whether every route of our `port` to this node has just failed for the first time.
    fn exhausts(&self, port: u8) -> bool {
        let is_new = |&&(ends, state): &&(Ends, State)| {
            ends.ports[0] == port && state == State::LeftOut { is_first_time: true }
        };
        let new = self.routes.iter().filter(is_new);
        new.clone().next().is_some_and(|(ends, _)| new.count() >= ends.partners[0].into())
    }

    fn leave_out(&mut self, ends: Ends, at: Instant) {
        let is_first_time = !self.routes.contains(&(ends, State::Expired));
        self.routes.retain(|&(other, state)| {
            other.ports != ends.ports || (state == State::Expired && other != ends)
        });
        self.routes.push((ends, State::LeftOut { is_first_time }));
        self.latest = self.latest.max(at);
    }
}

/// With one node.
#[derive(Default)]
struct Successes {
    /// When each route last passed a proof.
    proofs: Vec<(Ends, Instant)>,
    /// A bit for each of our ports on which we have called the node, with no failure since.
    called_on: u8,
}

#[derive(Default)]
pub struct History {
    /// These two are by node.
    failures: HashMap<u64, Failures>,
    successes: HashMap<u64, Successes>,
    /// By port: when it had no queue pair for a call of ours, and the cause.
    exhausted: HashMap<usize, (Instant, String)>,
    /// The port among those that no call has been made again for.
    newly_exhausted: Option<usize>,
}

impl History {
    /// Gives routes another chance once `period` has passed with no new failure with their node.
    pub fn expire(&mut self, now: Instant, period: Duration) {
        let is_old = |it: &&mut Failures| now.saturating_duration_since(it.latest) >= period;
        for (_, state) in self.failures.values_mut().filter(is_old).flat_map(|it| &mut it.routes) {
            if matches!(state, State::LeftOut { .. }) {
                *state = State::Expired;
            }
        }
    }

    pub fn note_failure(&mut self, RouteId { peer, ends }: RouteId, cause: &str, now: Instant) {
        let Some(failures) = self.about_to_fail(peer.node, ends, cause, now) else { return };
        let suspicion = (ends, State::Suspected(peer.process));
        if failures.routes.contains(&(ends, State::Expired)) {
            // No handshake follows a retry that fails, and the route has not worked meanwhile.
            failures.leave_out(ends, now);
        } else if !failures.routes.contains(&suspicion) {
            failures.routes.push(suspicion);
            failures.latest = now;
        }
    }

    /// Where to note a failure. `None` if the ports are left out already.
    fn about_to_fail(
        &mut self,
        node: u64,
        ends: Ends,
        cause: &str,
        at: Instant,
    ) -> Option<&mut Failures> {
        let cause = || Arc::from(&cause[..cause.floor_char_boundary(LONGEST_CAUSE)]);
        let new = || Failures { routes: Vec::new(), latest: at, cause: cause() };
        let failures = self.failures.entry(node).or_insert_with(new);
        if failures.left_out().next().is_none() {
            failures.cause = cause();
        }
        (!failures.leaves_out(ends.ports)).then_some(failures)
    }

    /// Takes back a suspicion, since the peer turns out to have left.
    pub fn forget_failure(&mut self, RouteId { peer, ends }: RouteId) {
        self.remove_failures(peer.node, |it| it == (ends, State::Suspected(peer.process)));
    }

    fn remove_failures(&mut self, node: u64, is_void: impl Fn((Ends, State)) -> bool) {
        let Some(failures) = self.failures.get_mut(&node) else { return };
        failures.routes.retain(|&it| !is_void(it));
        if failures.routes.is_empty() {
            self.failures.remove(&node);
        }
    }

    /// The proof began `at` that time, so a failure that is noted later still voids it.
    pub fn note_proof(&mut self, RouteId { peer, ends }: RouteId, at: Instant) {
        self.remove_failures(peer.node, |it| it == (ends, State::Expired));
        let proofs = &mut self.successes.entry(peer.node).or_default().proofs;
        proofs.retain(|&(other, _)| other != ends);
        proofs.reserve_exact(1);
        proofs.push((ends, at));
    }

    /// The callee makes the proof, and a caller hears only of one that fails.
    pub fn note_call(&mut self, RouteId { peer, ends }: RouteId) {
        self.successes.entry(peer.node).or_default().called_on |= 1 << ends.ports[0];
    }

    fn last_proof(&self, node: u64, ends: Ends) -> Option<Instant> {
        self.successes.get(&node)?.proofs.iter().find(|it| it.0 == ends).map(|it| it.1)
    }

    /// What cut one route to a node may have cut the others, so any failure voids earlier proofs.
    pub fn needs_proof(&self, RouteId { peer, ends }: RouteId, now: Instant) -> bool {
        let failed_at = self.failures.get(&peer.node).map(|it| it.latest);
        self.last_proof(peer.node, ends)
            .is_none_or(|at| Some(at) <= failed_at || now >= at + PROOF_LIFETIME)
    }

    /// Our end of `route` comes first.
    pub fn standing(&self, node: u64, route: Route) -> Standing {
        let (ends, failures) = (Ends::new(route), self.failures.get(&node));
        match failures {
            Some(it) if it.leaves_out(ends.ports) => Standing::Failed,
            _ if self.last_proof(node, ends).is_some() => Standing::Worked,
            Some(it) if it.routes.contains(&(ends, State::Expired)) => Standing::FailedBefore,
            _ => Standing::Unknown,
        }
    }

    pub fn note_exhausted(&mut self, port: usize, cause: String, now: Instant) {
        self.exhausted.insert(port, (now, cause));
        self.newly_exhausted = Some(port);
    }

    /// The cause of the last one that was noted, once.
    pub fn take_new_exhaustion(&mut self) -> Option<String> {
        Some(self.exhausted[&self.newly_exhausted.take()?].1.clone())
    }

    /// Why our `port` is left out for all nodes, if it is. Either it is exhausted, or it has just
    /// failed with two nodes and works with none: two dead nodes must not cost the others their RDMA.
    pub fn failure_of_port(&self, port: usize, now: Instant) -> Option<&str> {
        if let Some((_, cause)) = self.exhausted.get(&port).filter(|it| now < it.0 + EXHAUSTION) {
            return Some(cause);
        }
        let port = port as u8;
        let second = self.failures.values().filter(|it| it.exhausts(port)).nth(1)?;
        let works_with = |(node, it): (&u64, &Successes)| {
            let mut failed = self.failures.get(node).into_iter().flat_map(|it| &it.routes);
            let is_ours = |ends: &Ends| ends.ports[0] == port;
            let was_used =
                it.called_on >> port & 1 != 0 || it.proofs.iter().any(|it| is_ours(&it.0));
            was_used && !failed.any(|it| is_ours(&it.0))
        };
        (!self.successes.iter().any(works_with)).then_some(&second.cause)
    }

    /// For an offer, which is made before the callee's node is known: the latest failures.
    pub fn reports(&self, now: Instant) -> Reports {
        let mut nodes = Vec::from_iter(&self.failures);
        nodes.sort_unstable_by_key(|(_, it)| std::cmp::Reverse(it.latest));
        Self::report(nodes.into_iter(), now, |state| state != State::Expired)
    }

    /// For an answer: the routes to `node` that are left out.
    pub fn reports_for(&self, node: u64, now: Instant) -> Reports {
        let nodes = self.failures.get_key_value(&node).into_iter();
        Self::report(nodes, now, |state| matches!(state, State::LeftOut { .. }))
    }

    fn report<'a>(
        nodes: impl Iterator<Item = (&'a u64, &'a Failures)>,
        now: Instant,
        is_wanted: fn(State) -> bool,
    ) -> Reports {
        let mut reports = Reports::default();
        let all =
            nodes.flat_map(|(&node, it)| it.routes.iter().map(move |&route| (node, it, route)));
        for (node, failures, (ends, state)) in all.filter(|it| is_wanted(it.2.1)).take(MOST_REPORTS)
        {
            if reports.is_empty() {
                reports.cause = failures.cause.to_string();
            }
            let process = if let State::Suspected(process) = state { Some(process) } else { None };
            let age = now.saturating_duration_since(failures.latest);
            reports.failures.push(Report { node, ends, age, process });
        }
        reports
    }

    /// Why routes to `node` are left out, if any are.
    pub fn cause(&self, node: u64) -> Option<&str> {
        self.failures.get(&node).filter(|it| it.left_out().next().is_some()).map(|it| &*it.cause)
    }

    /// The pairs of ports to `node` that are left out, and since when.
    pub fn left_out(&self, node: u64) -> Option<(Vec<[u8; 2]>, Instant)> {
        let failures = self.failures.get(&node)?;
        let ports = Vec::from_iter(failures.left_out().map(|ends| ends.ports));
        (!ports.is_empty()).then_some((ports, failures.latest))
    }

    /// For a failure that another process has found `at` that time.
    pub fn inherit(&mut self, RouteId { peer, ends }: RouteId, cause: &str, at: Instant) {
        if self.last_proof(peer.node, ends) <= Some(at)
            && let Some(failures) = self.about_to_fail(peer.node, ends, cause, at)
        {
            failures.leave_out(ends, at);
        }
    }

    /// Takes in a handshake with `peer`: it is alive, and it has told us `reports`.
    pub fn learn(&mut self, [us, peer]: [Identity; 2], reports: &Reports, now: Instant) {
        if let Some(failures) = self.failures.get_mut(&peer.node) {
            let suspicion = State::Suspected(peer.process);
            while let Some(&(ends, _)) = failures.routes.iter().find(|it| it.1 == suspicion) {
                failures.leave_out(ends, now);
            }
        }
        for report in reports.failures.iter().filter(|it| it.node == us.node) {
            let ends = report.ends.reversed();
            let at = match report.process {
                Some(process) if process == us.process => now,
                Some(_) => continue,
                None => now.checked_sub(report.age).unwrap_or(now),
            };
            if ends.ports.iter().all(|&port| usize::from(port) < MAX_RAILS) {
                self.inherit(RouteId { peer, ends }, &reports.cause, at);
            }
        }
    }
}
