//! One node's ports and limits.

use ferrule_base::settings::engine::{TRANSPORTS, Transport};
use ferrule_base::settings::verbs::{CacheMode, VERBS_CACHE};
use ferrule_transports::verbs::route::{self, Port};
use ferrule_transports::verbs::{self, Connector, memlock};

use super::Findings;

/// Below this, two large messages at once do not both fit in the cache's half of the limit.
const AMPLE_MEMLOCK: usize = 64 << 20;

/// Returns the ports that work.
pub fn examine(findings: &mut Findings) -> Vec<Port> {
    let installed = verbs::installed_ports();
    if installed.is_empty() {
        findings.note("no RDMA device, so other nodes are reached by TCP");
        return Vec::new();
    }
    for port in &installed {
        findings.note(format_args!("port {}: {}, {} Gb/s", port.name(), port.state, port.gigabits));
    }
    if !installed.iter().any(|port| port.is_active()) {
        findings.problem(
            "no port is active. DOWN calls for a cable or `ip link set ... up`, and INIT for a subnet manager",
        );
    }
    if !TRANSPORTS.get().contains(&Transport::Verbs) {
        findings.problem("FERRULE_TRANSPORTS leaves out verbs; unset it to use RDMA");
    }
    examine_memlock(findings);
    examine_cache(findings);

    let connector = Connector::default();
    let ports = connector.ports().inspect_err(|error| findings.problem(error)).unwrap_or_default();
    for port in ports.chunks(1) {
        let Some(&[end, _]) = route::routes([port, port], 0).first() else { continue };
        let (mtu, near) = (port[0].mtu, if port[0].near { "near" } else { "on another socket" });
        findings.note(format_args!("using {}, MTU {mtu}, {near}", port[0].narrowed_to(end)));
    }
    if let (false, Err(error)) = (ports.is_empty(), connector.loopback()) {
        findings.problem(error);
    }
    ports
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
        CacheMode::Userfaultfd => match verbs::can_watch_memory() {
            Ok(()) => findings.note("registration cache: userfaultfd"),
            Err(error) => findings.problem(format_args!(
                "the registration cache is off, since it cannot watch memory: {error}. It needs Linux \
                 5.12, rdma-core 35 and a seccomp profile that allows userfaultfd; \
                 FERRULE_VERBS_CACHE=odp does without"
            )),
        },
    }
}
