//! Finds the active ports, and learns their addresses and limits.

use std::cmp::Reverse;
use std::fs;
use std::net::Ipv6Addr;
use std::path::Path;

use ferrule_base::log;
use ferrule_base::settings::verbs::{VERBS_DEVICES, VERBS_GID_INDEX, VERBS_PKEY};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use rdma_mummy_sys::*;

use super::Adapter;
use super::library::{Blank, Library, Owned, check, string};
use crate::verbs::Error;
use crate::verbs::route::{Gid, Network, Partition, Port};

const DEVICES: &str = "/sys/class/infiniband";

/// Keeps the description of all ports within one message of the handshake.
const MOST_GIDS: usize = 8;

/// More would only use up the responder's resources.
const MOST_READS: i32 = 16;

/// From `verbs.h`, whose nameless enums have no bindings.
const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

/// A port as the kernel lists it, whether or not we can use it.
pub struct InstalledPort {
    pub device: String,
    pub number: u8,
    /// As in `ACTIVE` or `DOWN`.
    pub state: String,
    pub gigabits: u32,
    near: bool,
}

impl InstalledPort {
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    fn is_called(&self, name: &str) -> bool {
        name == self.device || name == self.name()
    }
}

/// The fastest first. On a machine without RDMA this is one failed system call.
pub fn installed_ports() -> Vec<InstalledPort> {
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let read = |path: &Path, name| fs::read_to_string(path.join(name)).unwrap_or_default();
    let mut ports = Vec::new();
    for device in entries(Path::new(DEVICES)) {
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
            })
        }));
    }
    ports.sort_by_key(|port| (Reverse(port.gigabits), port.device.clone(), port.number));
    ports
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

/// Opens every active port that the settings allow. It fails only if none of them opens.
pub fn open_all() -> Result<Vec<Adapter>, Error> {
    let mut ports = installed_ports();
    ports.retain(InstalledPort::is_active);
    let wanted = VERBS_DEVICES.get();
    let active = Vec::from_iter(ports.iter().map(InstalledPort::name));
    ports.retain(|port| wanted.is_empty() || wanted.iter().any(|name| port.is_called(name)));
    if ports.is_empty() && !wanted.is_empty() {
        let active = if active.is_empty() { "none".to_owned() } else { active.join(", ") };
        return Err(Error::UnknownDevice { name: wanted.join(","), active });
    }
    let (mut adapters, mut first_error) = (Vec::new(), None);
    for port in &ports {
        match open(port) {
            Ok(adapter) => adapters.push(adapter),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    match first_error {
        Some(error) if adapters.is_empty() => return Err(error),
        Some(error) if !wanted.is_empty() => log::tell(format_args!("leaving a port out: {error}")),
        Some(error) => tracing::info!(%error, "leaving a port out"),
        None => {}
    }
    Ok(adapters)
}

fn open(installed: &InstalledPort) -> Result<Adapter, Error> {
    let (name, number) = (installed.name(), installed.number);
    let library = Library::get()
        .map_err(|cause| Error::NoLibrary { port: name.clone(), cause: cause.to_string() })?;
    let context = open_context(library, installed)?;
    let (mut limits, mut port) = (ibv_device_attr::blank(), ibv_port_attr::blank());
    // SAFETY: the context is open, and each call fills in the structure that it is given.
    let queried = unsafe {
        check((library.ibv_query_device)(context.raw, &mut limits))
            .and_then(|()| check((library.ibv_query_port)(context.raw, number, &mut port)))
    };
    queried.map_err(Error::on(&name, "ask for the limits"))?;

    let missing = |what: String, setting| Error::Missing { port: name.clone(), what, setting };
    let gids = gids(library, &context, number, &port);
    if gids.is_empty() {
        let index = VERBS_GID_INDEX.get().map(|index| format!(" {index}")).unwrap_or_default();
        return Err(missing(format!("GID{index}"), "FERRULE_VERBS_GID_INDEX"));
    }
    let partitions = partitions(library, &context, number, port.pkey_tbl_len, *VERBS_PKEY.get());
    if let ([], Some(key)) = (&partitions[..], VERBS_PKEY.get()) {
        return Err(missing(format!("partition key {key:#06x}"), "FERRULE_VERBS_PKEY"));
    }
    let global = port.flags & GRH_REQUIRED != 0 || VERBS_GID_INDEX.get().is_some();
    let description = Port {
        name: name.clone(),
        network: match port.link_layer {
            LINK_LAYER_ETHERNET => Network::Roce,
            _ => Network::InfiniBand { lid: port.lid, global },
        },
        subnet_manager: port.sm_lid,
        gids,
        partitions,
        queue_pairs: 1,
        mtu: 128 << port.active_mtu,
        gigabits: installed.gigabits,
        max_message: port.max_msg_sz,
        max_reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(MOST_READS) as u8,
        near: installed.near,
    };
    Adapter::new(library, context, number, description, &limits)
        .map_err(Error::on(&name, "make queues"))
}

fn open_context(library: &Library, port: &InstalledPort) -> Result<Owned<ibv_context>, Error> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, and the one that we open outlives it.
    unsafe {
        let list = (library.ibv_get_device_list)(&mut count);
        if list.is_null() {
            return Err(Error::NoDriver { port: port.name() });
        }
        let mut devices = std::slice::from_raw_parts(list, count as usize).iter();
        let context = match devices.find(|&&device| string((*device).name.as_ptr()) == port.device)
        {
            None => Err(Error::NoDriver { port: port.name() }),
            Some(&device)
                if (*device).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP =>
            {
                Err(Error::Iwarp { port: port.name() })
            }
            Some(&device) => {
                Owned::new((library.ibv_open_device)(device), library.ibv_close_device)
                    .map_err(Error::on(&port.name(), "open the device"))
            }
        };
        (library.ibv_free_device_list)(list);
        context
    }
}

/// The GIDs worth offering, the most promising first.
fn gids(
    library: &Library,
    context: &Owned<ibv_context>,
    number: u8,
    port: &ibv_port_attr,
) -> Vec<Gid> {
    let indices = match *VERBS_GID_INDEX.get() {
        Some(index) => index..=index,
        None if port.link_layer != LINK_LAYER_ETHERNET => 0..=0,
        None => 0..=(port.gid_tbl_len - 1).clamp(0, 255) as u8,
    };
    let subnets = subnets();
    let mut gids = Vec::from_iter(indices.filter_map(|index| {
        let mut entry = ibv_gid_entry::blank();
        let (query, size) = (library._ibv_query_gid_ex, size_of::<ibv_gid_entry>());
        // SAFETY: the context is open, `entry` has that size, and any bytes are a GID.
        let address = unsafe {
            check(query(context.raw, number.into(), index.into(), &mut entry, 0, size)).ok()?;
            Ipv6Addr::from(entry.gid.raw)
        };
        let subnet_bits = subnets.iter().find(|it| it.0 == address).map_or(64, |it| it.1);
        Some(Gid { index, address, subnet_bits, routable: entry.gid_type == IBV_GID_TYPE_ROCE_V2 })
    }));
    let has_v2 = gids.iter().any(|gid| gid.routable);
    gids.retain(|gid| gid.routable == has_v2);
    gids.sort_by_key(|gid| {
        (gid.address.to_ipv4_mapped().is_none(), gid.address.is_unicast_link_local())
    });
    gids.truncate(MOST_GIDS);
    gids
}

/// Each IP address of this machine as a GID, with the length of its prefix.
fn subnets() -> Vec<(Ipv6Addr, u8)> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    Vec::from_iter(interfaces.filter_map(|interface| {
        let (address, mask) = (interface.address?, interface.netmask?);
        if let (Some(address), Some(mask)) = (address.as_sockaddr_in(), mask.as_sockaddr_in()) {
            return Some((
                address.ip().to_ipv6_mapped(),
                96 + mask.ip().to_bits().count_ones() as u8,
            ));
        }
        let bits = mask.as_sockaddr_in6()?.ip().to_bits().count_ones() as u8;
        Some((address.as_sockaddr_in6()?.ip(), bits))
    }))
}

/// Those that the port is a member of, with the full memberships first.
fn partitions(
    library: &Library,
    context: &Owned<ibv_context>,
    number: u8,
    table_len: u16,
    wanted: Option<u16>,
) -> Vec<Partition> {
    let entry = |index: u16| {
        let mut found = 0;
        // SAFETY: the context is open, and the call stores one key.
        check(unsafe { (library.ibv_query_pkey)(context.raw, number, index.into(), &mut found) })
            .ok()?;
        Some(Partition { index, key: u16::from_be(found) })
    };
    Partition::usable((0..table_len).filter_map(entry), wanted)
}
