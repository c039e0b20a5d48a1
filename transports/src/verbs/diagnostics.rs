//! What `ferrule-info --check` says of a node's ports and limits, and of its routes to other nodes.

use std::fs;

use ferrule_base::host_name;
use ferrule_base::settings::verbs::{CacheMode, VERBS_CACHE};
use serde::{Deserialize, Serialize};

use super::adapter::InstalledPort;
use super::pairing::{self, Pairing, Standing};
use super::route::{Network, Partition, Port};
use super::site::Site;
use super::{Connector, Error, Options, memlock};
use crate::TransportId;
use crate::list::Kind;

const VERBS: TransportId = TransportId(Kind::verbs);

/// Below this, two large messages at once do not both fit in the cache's half of the limit.
const AMPLE_MEMLOCK: usize = 64 << 20;

/// What is true of one node. Its lines and problems hold no address or host name, so that like nodes have the same.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    pub lines: Vec<String>,
    /// Each names its fix.
    pub problems: Vec<String>,
    pub has_device: bool,
    /// By the settings.
    pub allows_rdma: bool,
    pub ports: Vec<UsablePort>,
    /// The name and the state of each other port.
    pub idle_ports: Vec<(String, String)>,
}

impl Facts {
    fn note(&mut self, line: impl ToString) {
        self.lines.push(line.to_string());
    }

    fn problem(&mut self, line: impl ToString) {
        self.problems.push(line.to_string().replace(&format!(" of {} ", host_name()), " "));
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UsablePort {
    pub name: String,
    /// With its address.
    pub description: String,
    pub gigabits: u32,
    pub mtu: u32,
    /// Their keys, without the bit of membership. The most wanted comes first.
    pub partitions: Vec<u32>,
}

/// Two ports that carry a link.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rail {
    pub names: [String; 2],
    pub addresses: [String; 2],
    pub network: String,
    pub gigabits: u32,
    pub mtu: u32,
}

/// A node's usable ports, as a handshake describes them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ports {
    all: Vec<Port>,
    most_rails: usize,
}

impl Ports {
    /// How many rails a link between the two nodes has if nothing fails, or why it has none.
    pub fn count_rails(&self, theirs: &Self) -> Result<usize, String> {
        let count = |ports: [&[Port]; 2]| {
            let most = self.most_rails.min(theirs.most_rails);
            Pairing::new(ports).rails(most, 0, |_| Standing::Unknown).len()
        };
        let in_one_partition = |ports: &Self| {
            let partitions = || vec![Partition::DEFAULT];
            Vec::from_iter(
                ports.all.iter().map(|it| Port { partitions: partitions(), ..it.clone() }),
            )
        };
        let is_alike = |port: &Port| theirs.all.iter().any(|it| network(it) == network(port));
        let cause = match count([&self.all, &theirs.all]) {
            count @ 1.. => return Ok(count),
            _ if self.all.is_empty() || theirs.all.is_empty() => "a node has no usable port",
            _ if !self.all.iter().any(is_alike) => {
                "one node is on InfiniBand and the other on RoCE"
            }
            _ if count([&in_one_partition(self), &in_one_partition(theirs)]) > 0 => {
                "the ports share no partition of which one is a full member. Have the subnet \
                 manager put both in one, or correct FERRULE_VERBS_PKEY"
            }
            _ => {
                "the ports are on different subnets. Both need one fabric or IP network; \
                 FERRULE_VERBS_DEVICES and FERRULE_VERBS_GID_INDEX choose among them"
            }
        };
        Err(cause.to_owned())
    }

    /// Describes rails that are given by the indices of our port and of theirs.
    pub fn rails(&self, theirs: &Self, used: &[[usize; 2]]) -> Vec<Rail> {
        let rail = |&[here, there]: &[usize; 2]| {
            let ends = [self.all.get(here)?, theirs.all.get(there)?];
            Some(Rail {
                names: ends.map(|port| port.name.clone()),
                addresses: addresses(ends),
                network: network(ends[0]).to_owned(),
                gigabits: ends[0].gigabits.min(ends[1].gigabits),
                mtu: ends[0].mtu.min(ends[1].mtu).into(),
            })
        };
        used.iter().filter_map(rail).collect()
    }
}

fn network(port: &Port) -> &'static str {
    if port.network == Network::Roce { "RoCE" } else { "InfiniBand" }
}

/// Each port with the address by which it reaches the other, or else with all that it has.
fn addresses(ends: [&Port; 2]) -> [String; 2] {
    match pairing::routes(ends.map(std::slice::from_ref)).first() {
        Some(route) => [0, 1].map(|end| ends[end].narrowed_to(route[end]).to_string()),
        None => ends.map(Port::to_string),
    }
}

/// Whether this node has an RDMA device, in any state. It opens none.
pub fn has_rdma_device() -> bool {
    !super::installed_ports().is_empty()
}

/// Examines this node.
pub fn examine() -> (Facts, Ports) {
    let installed = super::installed_ports();
    let allows_rdma = crate::Options::default().transports.contains(&VERBS);
    let mut facts = Facts { has_device: !installed.is_empty(), allows_rdma, ..Facts::default() };
    if let Some(release) = read("/proc/sys/kernel/osrelease") {
        facts.note(format_args!("Linux {release} on {}", std::env::consts::ARCH));
    }
    if installed.is_empty() {
        facts.note("no RDMA device, so other nodes are reached by TCP");
        return (facts, Ports::default());
    }
    note_installed(&installed, &mut facts);
    if !installed.iter().any(|port| port.is_active()) {
        facts.problem(
            "no port is active. DOWN calls for a cable or `ip link set ... up`, and INIT for a subnet manager",
        );
    }
    if !allows_rdma {
        facts.problem("FERRULE_TRANSPORTS leaves out verbs; unset it to use RDMA");
    }
    if let sources @ [_, ..] = &Site::get().sources[..] {
        facts.note(format_args!("set here: {}", sources.join(" ")));
    }
    examine_memlock(&mut facts);
    examine_cache(&mut facts);

    // Both ends of its test count against this budget.
    let connector = Connector::for_adapters(Options { rc_budget: None, ..Options::default() });
    let all = connector.ports().inspect_err(|error| facts.problem(error)).unwrap_or_default();
    connector.take_warnings().iter().for_each(|warning| facts.problem(warning));
    if let (false, Err(error)) = (all.is_empty(), connect_to_itself(&connector)) {
        facts.problem(error);
    }
    facts.ports = all.iter().map(usable).collect();
    for port in installed.iter().filter(|it| all.iter().all(|usable| usable.name != it.name())) {
        let state = if port.is_active() { "active but unused" } else { &port.state };
        facts.idle_ports.push((port.name(), state.to_owned()));
    }
    (facts, Ports { all, most_rails: Options::default().rails })
}

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Like ports share a line.
fn note_installed(installed: &[InstalledPort], facts: &mut Facts) {
    let mut lines = Vec::from_iter(installed.iter().map(|port| {
        let attribute = |name| read(&format!("/sys/class/infiniband/{}/{name}", port.device));
        let mut line = format!("{}, {} Gb/s", port.state, port.gigabits);
        line.extend(attribute("board_id").map(|board| format!(", board {board}")));
        line.extend(attribute("fw_ver").map(|version| format!(", firmware {version}")));
        (line, port.name())
    }));
    lines.sort();
    for like in lines.chunk_by(|one, next| one.0 == next.0) {
        let names = Vec::from_iter(like.iter().map(|(_, name)| name.as_str())).join(" and ");
        facts.note(format_args!("port {names}: {}", like[0].0));
    }
}

fn usable(port: &Port) -> UsablePort {
    let ([address, _], mtu) = (addresses([port, port]), port.mtu.into());
    let near = if port.near { "near" } else { "on another socket" };
    UsablePort {
        name: port.name.clone(),
        description: format!("{address}, MTU {mtu}, {near}"),
        gigabits: port.gigabits,
        mtu,
        partitions: port.partitions.iter().map(|it| u32::from(it.key & 0x7fff)).collect(),
    }
}

fn connect_to_itself(connector: &Connector) -> Result<(), Error> {
    let Some((pending, answer)) = connector.answer(&connector.offer(false)?)? else {
        return Ok(());
    };
    pending.finish(&connector.confirm(&answer)?.1).map(drop)
}

fn examine_memlock(facts: &mut Facts) {
    match memlock::limit() {
        None => facts.note("memlock: unlimited"),
        Some(limit) if limit >= AMPLE_MEMLOCK => {
            facts.note(format_args!("memlock: {} KiB", limit >> 10))
        }
        Some(limit) => facts.problem(format_args!(
            "memlock is {} KiB, so large messages are copied. Run `ulimit -l unlimited` in the job \
             (under Slurm, slurmd needs LimitMEMLOCK=infinity)",
            limit >> 10
        )),
    }
}

fn examine_cache(facts: &mut Facts) {
    match VERBS_CACHE.get() {
        CacheMode::Off => facts.note("registration cache: off, by FERRULE_VERBS_CACHE"),
        CacheMode::OnDemand => facts.note("registration cache: on-demand paging, where the device has it"),
        CacheMode::Userfaultfd => match super::can_watch_memory() {
            Ok(()) => facts.note("registration cache: userfaultfd"),
            Err(error) => facts.problem(format_args!(
                "long messages are copied, since the registration cache cannot watch memory: {error}. \
                 It needs Linux 5.12 (6.10 on arm64), rdma-core 35 and a seccomp profile that allows \
                 userfaultfd; FERRULE_VERBS_CACHE=odp does without"
            )),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::route::Gid;

    fn node(lid: u16, prefix: &str, key: u16) -> Ports {
        let address = format!("{prefix}::{lid}").parse().unwrap();
        let port = Port {
            network: Network::InfiniBand { lid, global: false },
            gids: vec![Gid { index: 0, address, subnet_bits: 64, routable: false }],
            partitions: vec![Partition { index: 0, key }],
            ..Port::default()
        };
        Ports { all: vec![port], most_rails: 2 }
    }

    #[test]
    fn each_reason_for_having_no_route_is_told_from_the_others() {
        let ours = node(1, "fe80", 0x7fff);
        assert_eq!(ours.count_rails(&node(2, "fe80", 0xffff)), Ok(1));
        for (theirs, cause) in [
            (Ports::default(), "no usable port"),
            (Ports { all: vec![Port::default()], most_rails: 2 }, "the other on RoCE"),
            (node(2, "fe80", 0x7fff), "no partition"),
            (node(2, "fe80", 0x8001), "no partition"),
            (node(2, "fec0", 0xffff), "different subnets"),
        ] {
            assert!(ours.count_rails(&theirs).is_err_and(|it| it.contains(cause)), "{cause}");
        }
    }
}
