//! Lets a job's ranks on one node share the routes that have failed, so that only one waits.
//!
//! A rank that knows of a failure holds a socket whose abstract name says so, which needs no file
//! and ends with the rank. A name carries no data, so it holds the time as the number of an
//! *interval*, which is half of the retry period. Only the last two intervals are looked at.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, SystemTime};

use ferrule_base::JobId;

use super::route::Route;

/// Beyond this, a port has failed with so many nodes that a few of them will do.
const MOST_SOCKETS: usize = 32;

pub struct Neighbours {
    job: JobId,
    interval: Duration,
    /// Each with the number of its interval.
    sockets: Vec<(u128, UnixDatagram)>,
}

impl Neighbours {
    pub fn new(job: JobId, retry_period: Duration) -> Self {
        let interval = (retry_period / 2).max(Duration::from_millis(1));
        Self { job, interval, sockets: Vec::new() }
    }

    /// The number of the interval that was `age` ago, and how far into it that was.
    fn interval_at(&self, age: Duration) -> (u128, Duration) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
        let (time, interval) = (time.as_nanos(), self.interval.as_nanos());
        (time / interval, Duration::from_nanos_u128(time % interval))
    }

    /// Without `ports`, it says that some route between the two nodes has failed.
    fn name(&self, interval: u128, [ours, theirs]: [u64; 2], ports: Option<[u8; 2]>) -> SocketAddr {
        let ports = ports.map(|[here, there]| format!("-{here}-{there}")).unwrap_or_default();
        let name = format!("ferrule-failed-{}-{interval:x}-{ours:x}-{theirs:x}{ports}", self.job);
        SocketAddr::from_abstract_name(name).expect("it is short enough")
    }

    /// Tells of pairs of `ports` between two `nodes` that failed `age` ago.
    pub fn publish(&mut self, nodes: [u64; 2], ports: Vec<[u8; 2]>, age: Duration) {
        let (current, _) = self.interval_at(Duration::ZERO);
        let (interval, _) = self.interval_at(age);
        self.sockets.retain(|(interval, _)| interval + 1 >= current);
        for ports in ports.into_iter().map(Some).chain([None]) {
            if interval + 1 >= current && self.sockets.len() < MOST_SOCKETS {
                // The name is taken if it has been told already.
                let socket = UnixDatagram::bind_addr(&self.name(interval, nodes, ports));
                self.sockets.extend(socket.map(|socket| (interval, socket)));
            }
        }
    }

    /// Those of `routes` that a rank has told of, each with the longest time that may have passed.
    pub fn failures(&self, nodes: [u64; 2], routes: &[Route]) -> Vec<(Route, Duration)> {
        let Ok(socket) = UnixDatagram::unbound() else { return Vec::new() };
        let is_told =
            |interval, ports| socket.connect_addr(&self.name(interval, nodes, ports)).is_ok();
        let (current, elapsed) = self.interval_at(Duration::ZERO);
        let previous = current.checked_sub(1).map(|it| (it, elapsed + self.interval));
        let mut failures = Vec::new();
        for (interval, age) in [(current, elapsed)].into_iter().chain(previous) {
            if is_told(interval, None) {
                let ports = |route: &Route| Some(route.map(|end| end.port as u8));
                let failed = routes.iter().filter(|route| is_told(interval, ports(route)));
                failures.extend(failed.map(|&route| (route, age)));
            }
        }
        failures
    }
}
