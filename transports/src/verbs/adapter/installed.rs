//! What the kernel says of the ports in sysfs. None of it needs `libibverbs`.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use ferrule_base::host_name;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::path::MAX_RAILS;
use crate::verbs::Error;
use crate::verbs::site::{Chosen, Devices};

/// DSCP 26 with ECN. It is UCX's default, and the class that the vendors' guides make lossless.
const LOSSLESS_CLASS: u8 = 106;

/// A port as the kernel lists it, whether or not we can use it.
pub struct InstalledPort {
    pub device: String,
    pub number: u8,
    /// As in `ACTIVE` or `DOWN`.
    pub state: String,
    pub gigabits: u32,
    pub(super) near: bool,
    /// One queue pair cannot fill it.
    is_ndr_or_faster: bool,
    /// `/sys/class`, except in tests.
    classes: PathBuf,
}

fn entries(path: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(path).into_iter().flatten().flatten()
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

impl InstalledPort {
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    fn read(&self, name: &str) -> String {
        read(&self.classes.join("infiniband").join(&self.device), name)
    }

    /// For RoCE v2. NVIDIA's driver has a file in which the administrator sets it.
    pub(super) fn traffic_class(&self) -> u8 {
        let rules = self.read(&format!("tc/{}/traffic_class", self.number));
        let global = rules.lines().find_map(|line| line.strip_prefix("Global tclass="));
        global.and_then(|class| class.trim().parse().ok()).unwrap_or(LOSSLESS_CLASS)
    }

    /// How many it takes to fill the port. Each keeps to one member of a bond.
    pub(super) fn queue_pairs(&self, gid_index: u8) -> u8 {
        let name = self.read(&format!("ports/{}/gid_attrs/ndevs/{gid_index}", self.number));
        let interface = self.classes.join("net").join(name.trim());
        // A VLAN has its bond below it.
        let is_lower = |it: &fs::DirEntry| it.file_name().as_encoded_bytes().starts_with(b"lower_");
        let lower = entries(&interface).filter(is_lower).map(|it| it.path());
        let members = lower.chain([interface.clone()]).map(|it| active_members(&it)).max();
        members.unwrap_or(0).clamp(1 + usize::from(self.is_ndr_or_faster), MAX_RAILS) as u8
    }

    /// Why it cannot be used, and the fix.
    fn inactive(&self) -> Error {
        let fix = match &*self.state {
            "DOWN" => "Check its cable and its switch port, or bring its interface up",
            _ => "It waits for a subnet manager; see that one runs on its fabric",
        };
        Error::Inactive { port: self.name(), host: host_name(), state: self.state.clone(), fix }
    }
}

/// Those of a bond that send at the same time.
fn active_members(interface: &Path) -> usize {
    let bond = interface.join("bonding");
    match read(&bond, "mode").split(' ').next() {
        Some("802.3ad") => read(&bond, "ad_num_ports").trim().parse().unwrap_or(0),
        Some("balance-xor") => read(&bond, "slaves").split_whitespace().count(),
        _ => 0,
    }
}

/// The fastest first. On a machine without RDMA this is one failed system call.
pub fn installed_ports() -> Vec<InstalledPort> {
    ports_in(Path::new("/sys/class"))
}

fn ports_in(classes: &Path) -> Vec<InstalledPort> {
    let mut ports = Vec::new();
    for device in entries(&classes.join("infiniband")) {
        let near = is_near(&read(&device.path(), "device/local_cpulist"));
        ports.extend(entries(&device.path().join("ports")).filter_map(|port| {
            // They read "4: ACTIVE" and "2.5 Gb/sec (1X SDR)".
            let (state, rate) = (read(&port.path(), "state"), read(&port.path(), "rate"));
            Some(InstalledPort {
                device: device.file_name().into_string().ok()?,
                number: port.file_name().to_str()?.parse().ok()?,
                state: state.split_whitespace().last()?.to_owned(),
                gigabits: rate.split([' ', '.']).next()?.parse().unwrap_or(0),
                near,
                is_ndr_or_faster: rate.contains("NDR") || rate.contains("XDR"),
                classes: classes.to_owned(),
            })
        }));
    }
    ports.sort_by_key(|port| (Reverse(port.gigabits), port.device.clone(), port.number));
    ports
}

/// Where a GPU shares a PCI switch with some of the ports, those are the near ones. RDMA to it from
/// any other would pass through the processor.
pub(super) fn prefer_ports_beside(gpus: &[String], ports: &mut [InstalledPort]) {
    /// The parts of `/sys/devices/pci0000:00/0000:00:01.0`, which is a port of the processor.
    const ABOVE_SWITCHES: usize = 4;
    let shared_bridges = |port: &InstalledPort| {
        let sys = port.classes.parent()?.canonicalize().ok()?;
        let adapter = port.classes.join("infiniband").join(&port.device).join("device");
        let adapter = adapter.canonicalize().ok()?;
        let shared = |bus_id: &String| {
            let gpu = sys.join("bus/pci/devices").join(bus_id).canonicalize().ok()?;
            let parts =
                gpu.components().zip(adapter.components()).skip(sys.components().count() - 1);
            Some(parts.take_while(|(a, b)| a == b).count())
        };
        gpus.iter().filter_map(shared).max().filter(|&parts| parts >= ABOVE_SWITCHES)
    };
    if let Some(most) = ports.iter().filter_map(shared_bridges).max() {
        ports.iter_mut().for_each(|port| port.near = shared_bridges(port) == Some(most));
    }
}

/// Whether we may run on one of the CPUs in a list such as `0-15,32-47`.
fn is_near(cpus: &str) -> bool {
    let Ok(ours) = sched_getaffinity(Pid::from_raw(0)) else { return true };
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::count()))
    };
    let mut listed = cpus.trim().split(',').filter_map(range).flatten().peekable();
    listed.peek().is_none() || listed.any(|cpu| ours.is_set(cpu) == Ok(true))
}

/// Why this node has no active port, if it has an inactive one.
pub fn why_none_is_active() -> Option<Error> {
    let ports = installed_ports();
    ports
        .first()
        .filter(|_| !ports.iter().any(InstalledPort::is_active))
        .map(InstalledPort::inactive)
}

/// The active ports among those that are `wanted`.
pub(super) fn select(
    mut ports: Vec<InstalledPort>,
    wanted: Option<&Chosen<Devices>>,
    warn: &dyn Fn(Error),
) -> Result<Vec<InstalledPort>, Error> {
    let mut errors = Vec::new();
    // UCX's list is also for TCP, so it says nothing to a node without RDMA.
    if let Some(wanted) = wanted.filter(|it| it.is_ours() || !ports.is_empty()) {
        let Chosen { value: devices, variable } = wanted;
        let active = Vec::from_iter(ports.iter().filter(|it| it.is_active()).map(|it| it.name()));
        let unknown = |name: String| Error::UnknownDevice {
            variable: variable.clone(),
            name,
            active: if active.is_empty() { "none".to_owned() } else { active.join(", ") },
        };
        let names = |port: &InstalledPort| [port.device.clone(), port.name()];
        ports.retain(|port| devices.allows(|it| names(port).iter().any(|name| it.matches(name))));
        if ports.is_empty() && (wanted.is_ours() || !active.is_empty()) {
            let list = Vec::from_iter(devices.items.iter().map(|it| &*it.text)).join(",");
            return Err(unknown(format!("{}{list}", if devices.excludes { "^" } else { "" })));
        }
        for pattern in devices.items.iter().filter(|_| !devices.excludes) {
            let is_found = ports.iter().flat_map(names).any(|name| pattern.matches(&name));
            if !is_found && (wanted.is_ours() || pattern.text.contains(':')) {
                errors.push(unknown(pattern.text.clone()));
            }
        }
    }
    // Many nodes have a port with no cable, which is no fault unless the user asked for it.
    let is_named = wanted.is_some_and(|it| !it.value.excludes);
    let inactive = ports.extract_if(.., |port| !port.is_active());
    let inactive = Vec::from_iter(inactive.filter(|port| is_named || port.state != "DOWN"));
    errors.splice(..0, inactive.iter().map(InstalledPort::inactive));
    if ports.is_empty() && !errors.is_empty() {
        return Err(errors.swap_remove(0));
    }
    errors.into_iter().for_each(warn);
    Ok(ports)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tempfile::TempDir;

    use super::*;

    /// Each port is `(device, state, rate)`.
    fn sysfs(
        ports: &[(&str, &str, &str)],
        files: &[(&str, &str)],
    ) -> (TempDir, Vec<InstalledPort>) {
        let classes = TempDir::new().unwrap();
        let write = |name: &str, text: &str| {
            let path = classes.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (device, state, rate) in ports {
            write(&format!("infiniband/{device}/ports/1/state"), &format!("4: {state}"));
            write(&format!("infiniband/{device}/ports/1/rate"), rate);
        }
        files.iter().for_each(|(name, text)| write(name, text));
        let ports = ports_in(classes.path());
        (classes, ports)
    }

    const EDR: &str = "100 Gb/sec (4X EDR)";

    #[test]
    fn the_traffic_class_is_the_ports_own_and_else_106() {
        let (_classes, ports) = sysfs(
            &[("a", "ACTIVE", EDR), ("b", "ACTIVE", EDR), ("c", "ACTIVE", EDR)],
            &[
                ("infiniband/a/tc/1/traffic_class", "Global tclass=160\ndst_ip=10.0.0.1,tclass=8"),
                ("infiniband/b/tc/1/traffic_class", "dst_ip=10.0.0.1,tclass=8"),
            ],
        );
        assert_eq!(Vec::from_iter(ports.iter().map(|it| it.traffic_class())), [160, 106, 106]);
    }

    #[test]
    fn the_ports_on_a_gpus_own_switch_are_the_near_ones() {
        let sys = TempDir::new().unwrap();
        let link = |name: &str, device: &str| {
            let (name, device) = (sys.path().join(name), sys.path().join("devices").join(device));
            fs::create_dir_all(name.parent().unwrap()).and(fs::create_dir_all(&device)).unwrap();
            std::os::unix::fs::symlink(device, name).unwrap();
        };
        link("bus/pci/devices/gpu0", "pci0/root1/up/down0/gpu0");
        link("bus/pci/devices/gpu1", "pci0/root3/gpu1");
        for (name, device) in
            [("a", "pci0/root0/a"), ("b", "pci0/root1/up/down1/b"), ("c", "pci1/root0/c")]
        {
            link(&format!("class/infiniband/{name}/device"), device);
            let port = sys.path().join(format!("class/infiniband/{name}/ports/1"));
            fs::create_dir_all(&port).unwrap();
            fs::write(port.join("state"), "4: ACTIVE")
                .and(fs::write(port.join("rate"), EDR))
                .unwrap();
        }
        let near = |gpu: &str| {
            let mut ports = ports_in(&sys.path().join("class"));
            prefer_ports_beside(&[gpu.to_owned()], &mut ports);
            Vec::from_iter(ports.iter().map(|port| port.near))
        };
        assert_eq!(near("gpu0"), [false, true, false]);
        assert_eq!(near("gpu1"), [true; 3]);
    }

    #[test]
    fn bonds_and_ndr_ports_get_several_queue_pairs() {
        let names = ["backup", "lacp", "plain", "vlan"];
        let mut ports = vec![("ndr", "ACTIVE", "400 Gb/sec (4X NDR)")];
        ports.extend(names.map(|name| (name, "ACTIVE", EDR)));
        let (_classes, ports) = sysfs(
            &ports,
            &[
                ("infiniband/backup/ports/1/gid_attrs/ndevs/3", "bond0"),
                ("net/bond0/bonding/mode", "active-backup 1"),
                ("net/bond0/bonding/slaves", "eth0 eth1"),
                ("infiniband/lacp/ports/1/gid_attrs/ndevs/3", "bond1"),
                ("net/bond1/bonding/mode", "802.3ad 4"),
                ("net/bond1/bonding/ad_num_ports", "4"),
                ("infiniband/vlan/ports/1/gid_attrs/ndevs/3", "bond2.7"),
                ("net/bond2.7/lower_bond2/bonding/mode", "balance-xor 2"),
                ("net/bond2.7/lower_bond2/bonding/slaves", "eth2 eth3 eth4"),
            ],
        );
        assert_eq!(Vec::from_iter(ports.iter().map(|it| it.queue_pairs(3))), [2, 1, 4, 1, 3]);
    }

    /// The ports that are chosen, and the error or the warnings.
    fn choose(states: &[&str], setting: Option<(&str, &str)>) -> (Vec<String>, String) {
        let names = ["mlx5_0", "mlx5_1", "mlx5_2"].into_iter().zip(states);
        let (_classes, ports) =
            sysfs(&Vec::from_iter(names.map(|(name, &it)| (name, it, EDR))), &[]);
        let wanted = setting.map(|(variable, text)| Chosen {
            value: Devices::parse(text).unwrap().unwrap(),
            variable: variable.to_owned(),
        });
        let said = RefCell::new(String::new());
        let say = |error: Error| said.borrow_mut().push_str(&error.to_string());
        let ports = select(ports, wanted.as_ref(), &say).map_err(say).unwrap_or_default();
        (ports.into_iter().map(|it| it.device).collect(), said.into_inner())
    }

    #[test]
    fn ports_are_chosen_by_name_range_or_exclusion() {
        for list in ["mlx5_1:1,mlx5_2,eth0", "mlx5_[1-9]:1", "^mlx5_0:1,mlx5_7:1"] {
            let (ports, said) = choose(&["ACTIVE"; 3], Some(("UCX_NET_DEVICES", list)));
            assert_eq!((&*ports.join(" "), &*said), ("mlx5_1 mlx5_2", ""), "{list}");
        }
        assert_eq!(choose(&[], Some(("UCX_NET_DEVICES", "eth0"))), (vec![], String::new()));
        let (ports, said) = choose(&["ACTIVE"], Some(("UCX_NET_DEVICES", "eth0")));
        assert!(ports.is_empty() && said.starts_with("UCX_NET_DEVICES names eth0, but"), "{said}");
        let (ports, said) = choose(&["ACTIVE"], Some(("FERRULE_VERBS_DEVICES", "mlx5_0,mxl5_1")));
        assert!(ports == ["mlx5_0"] && said.contains("names mxl5_1, but"), "{said}");
    }

    #[test]
    fn an_inactive_port_is_told_of_unless_it_merely_has_no_cable() {
        assert_eq!(choose(&["DOWN", "ACTIVE"], None), (vec!["mlx5_1".to_owned()], String::new()));
        assert_eq!(choose(&["DOWN"], None), (vec![], String::new()));
        let (_, said) = choose(&["DOWN", "INIT"], None);
        assert!(said.starts_with("mlx5_1:1 of ") && said.contains("subnet manager"), "{said}");
        let (ports, said) = choose(&["DOWN", "ACTIVE"], Some(("UCX_NET_DEVICES", "mlx5_0:1")));
        assert!(ports.is_empty() && said.contains("is DOWN. Check its cable"), "{said}");
    }
}
