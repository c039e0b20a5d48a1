//! What `ferrule-info --check` says of a node's ports and limits, and of its links to other nodes.

use std::fmt::Display;

use ferrule_base::settings::verbs::{CacheMode, VERBS_CACHE};
use serde::{Deserialize, Serialize};

use super::route::{self, Port};
use super::{Connector, Error, memlock, pairing};
use crate::TransportId;
use crate::list::Kind;

const VERBS: TransportId = TransportId(Kind::verbs);

/// Below this, two large messages at once do not both fit in the cache's half of the limit.
const AMPLE_MEMLOCK: usize = 64 << 20;

/// Lines for the user.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub lines: Vec<String>,
    pub problems: usize,
}

impl Findings {
    pub fn note(&mut self, line: impl Display) {
        self.lines.push(line.to_string());
    }

    /// The line must name the fix.
    pub fn problem(&mut self, line: impl Display) {
        self.note(format_args!("PROBLEM: {line}"));
        self.problems += 1;
    }
}

/// A node's working RDMA ports.
#[derive(Default, Serialize, Deserialize)]
pub struct Ports(Vec<Port>);

impl Ports {
    /// How our link to the node `host` goes, or why that is not as it should be.
    pub fn judge_link(
        &self,
        (host, theirs): (&str, &Self),
        transport: Option<TransportId>,
    ) -> Result<&'static str, String> {
        match transport {
            Some(VERBS) => Ok("verbs"),
            _ if self.0.is_empty() && theirs.0.is_empty() => Ok("TCP"),
            _ => Err(format!(
                "{host} is not reached by RDMA. Both need a working port on one fabric or IP \
                 network; FERRULE_VERBS_DEVICES and FERRULE_VERBS_GID_INDEX choose among them"
            )),
        }
    }

    /// Our end and their end of each rail between two nodes.
    pub fn rails(&self, theirs: &Self) -> Vec<[impl Display + use<>; 2]> {
        let (ours, theirs) = (&self.0, &theirs.0);
        let ends = |[here, there]: route::Route| {
            [ours[here.port].narrowed_to(here), theirs[there.port].narrowed_to(there)]
        };
        pairing::routes([ours, theirs]).into_iter().map(ends).collect()
    }
}

/// Whether this node has an RDMA device, in any state. It opens none.
pub fn has_rdma_device() -> bool {
    !super::installed_ports().is_empty()
}

/// Examines this node, and returns the ports that work.
pub fn examine(findings: &mut Findings) -> Ports {
    let installed = super::installed_ports();
    if installed.is_empty() {
        findings.note("no RDMA device, so other nodes are reached by TCP");
        return Ports::default();
    }
    for port in &installed {
        findings.note(format_args!("port {}: {}, {} Gb/s", port.name(), port.state, port.gigabits));
    }
    if !installed.iter().any(|port| port.is_active()) {
        findings.problem(
            "no port is active. DOWN calls for a cable or `ip link set ... up`, and INIT for a subnet manager",
        );
    }
    if !crate::Options::default().transports.contains(&VERBS) {
        findings.problem("FERRULE_TRANSPORTS leaves out verbs; unset it to use RDMA");
    }
    examine_memlock(findings);
    examine_cache(findings);

    let connector = Connector::default();
    let ports = connector.ports().inspect_err(|error| findings.problem(error)).unwrap_or_default();
    for port in ports.chunks(1) {
        let Some(&[end, _]) = pairing::routes([port, port]).first() else { continue };
        let (mtu, near) = (port[0].mtu, if port[0].near { "near" } else { "on another socket" });
        findings.note(format_args!("using {}, MTU {mtu}, {near}", port[0].narrowed_to(end)));
    }
    if let (false, Err(error)) = (ports.is_empty(), connect_to_itself(&connector)) {
        findings.problem(error);
    }
    Ports(ports)
}

fn connect_to_itself(connector: &Connector) -> Result<(), Error> {
    let Some((pending, answer)) = connector.answer(&connector.offer()?)? else { return Ok(()) };
    pending.finish(&connector.confirm(&answer)?.1).map(drop)
}

fn examine_memlock(findings: &mut Findings) {
    match memlock::limit() {
        None => findings.note("memlock: unlimited"),
        Some(limit) if limit >= AMPLE_MEMLOCK => {
            findings.note(format_args!("memlock: {} KiB", limit >> 10))
        }
        Some(limit) => findings.problem(format_args!(
            "memlock is {} KiB, so large messages are copied. Run `ulimit -l unlimited` in the job \
             (under Slurm, slurmd needs LimitMEMLOCK=infinity)",
            limit >> 10
        )),
    }
}

fn examine_cache(findings: &mut Findings) {
    match VERBS_CACHE.get() {
        CacheMode::Off => findings.note("registration cache: off, by FERRULE_VERBS_CACHE"),
        CacheMode::OnDemand => findings.note("registration cache: on-demand paging, where the device has it"),
        CacheMode::Userfaultfd => match super::can_watch_memory() {
            Ok(()) => findings.note("registration cache: userfaultfd"),
            Err(error) => findings.problem(format_args!(
                "the registration cache is off, since it cannot watch memory: {error}. It needs Linux \
                 5.12, rdma-core 35 and a seccomp profile that allows userfaultfd; \
                 FERRULE_VERBS_CACHE=odp does without"
            )),
        },
    }
}
