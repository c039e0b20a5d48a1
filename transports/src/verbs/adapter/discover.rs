//! Opens the active ports, and learns their addresses and limits.

use std::net::Ipv6Addr;

use rdma_mummy_sys::*;

use super::installed::{self, InstalledPort, installed_ports};
use super::library::{Blank, Library, Owned, check, string};
use super::{Adapter, Tuning};
use crate::verbs::Error;
use crate::verbs::route::{Gid, Network, Partition, Port};
use crate::verbs::site::{Chosen, Site};

/// Keeps the description of all ports within one message of the handshake.
const MOST_GIDS: usize = 8;

/// More would only use up the responder's resources.
const MOST_READS: i32 = 16;

/// From `verbs.h`, whose nameless enums have no bindings.
const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

/// Soft-RoCE takes 7 retries as for ever, and a dead link would hang.
const MOST_SOFT_RETRIES: u8 = 6;

/// Opens every active port that the settings allow. It fails only if none of them opens.
pub fn open_all(warn: &dyn Fn(String)) -> Result<Vec<Adapter>, Error> {
    let site = Site::get();
    site.warnings.iter().cloned().for_each(warn);
    tracing::info!(variables = ?site.sources, "opening RDMA ports");
    let leave_out = |error: Error| warn(error.left_out());
    let mut ports = installed::select(installed_ports(), site.devices.as_ref(), &leave_out)?;
    if ports.len() > 1 {
        installed::prefer_ports_beside(&ferrule_cuda::survey::gpus_in_use(), &mut ports);
    }
    let (mut adapters, mut errors) = (Vec::new(), Vec::new());
    for port in &ports {
        match open(port, site) {
            Ok(adapter) => adapters.push(adapter),
            Err(error) => errors.push(error),
        }
    }
    let Some(first) = adapters.first() else {
        return errors.into_iter().next().map_or(Ok(adapters), Err);
    };
    // Beside a port that works, one of a kind that we never use is no loss.
    let is_loss = |error: &Error| site.devices.is_some() || !matches!(error, Error::Iwarp { .. });
    errors.into_iter().filter(is_loss).for_each(leave_out);
    if let Some(Chosen { value: key, variable }) = &site.partition
        && adapters.iter().all(|it| !it.port.partitions.iter().any(|it| it.is_named_by(*key)))
    {
        let port = &first.port.name;
        warn(format!(
            "{variable} is ignored: {port} is a RoCE port, and has no partition {key:#06x}"
        ));
    }
    Ok(adapters)
}

fn open(installed: &InstalledPort, site: &Site) -> Result<Adapter, Error> {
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

    let is_roce = port.link_layer == LINK_LAYER_ETHERNET;
    let missing = |what, variable: &String| Error::Missing {
        port: name.clone(),
        what,
        variable: variable.clone(),
    };
    let gids = gids(library, &context, number, &port, site);
    let Some(&first_gid) = gids.first() else {
        return Err(match (&site.gid_index, &site.subnets) {
            (Some(index), _) => missing(format!("GID {}", index.value), &index.variable),
            (_, Some(subnets)) => missing("address that is allowed".to_owned(), &subnets.variable),
            _ => Error::NoAddress { port: name },
        });
    };
    // UCX applies its key to InfiniBand only, so a site may have set it for all nodes.
    let wanted = site.partition.as_ref().filter(|key| key.is_ours() || !is_roce);
    let partitions =
        partitions(library, &context, number, port.pkey_tbl_len, wanted.map(|key| key.value));
    if let ([], Some(key)) = (&partitions[..], wanted) {
        return Err(missing(format!("partition key {:#06x}", key.value), &key.variable));
    }
    let is_soft = installed.device.starts_with("rxe") || limits.vendor_id == 0xff_ffff;
    let own_class = || if first_gid.routable { installed.traffic_class() } else { 0 };
    let tuning = Tuning {
        traffic_class: site.traffic_class.unwrap_or_else(own_class),
        retries: if is_soft { site.retries.min(MOST_SOFT_RETRIES) } else { site.retries },
        gids: gids.clone(),
    };
    let global = port.flags & GRH_REQUIRED != 0 || site.is_global;
    let description = Port {
        name: name.clone(),
        network: if is_roce {
            Network::Roce
        } else {
            Network::InfiniBand { lid: port.lid, global }
        },
        subnet_manager: port.sm_lid,
        gids,
        partitions,
        queue_pairs: site.queue_pairs.unwrap_or_else(|| installed.queue_pairs(first_gid.index)),
        mtu: site.mtu.unwrap_or(u16::MAX).min(128 << port.active_mtu),
        gigabits: installed.gigabits,
        max_message: port.max_msg_sz,
        max_reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(MOST_READS) as u8,
        near: installed.near,
    };
    Adapter::new(library, context, (number, tuning), description, &limits)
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

/// The address in one entry of a port's table, and whether it is for RoCE v2.
pub(super) fn gid_at(
    library: &Library,
    context: &Owned<ibv_context>,
    number: u8,
    index: u8,
) -> Option<(Ipv6Addr, bool)> {
    let mut entry = ibv_gid_entry::blank();
    let (query, size) = (library._ibv_query_gid_ex, size_of::<ibv_gid_entry>());
    // SAFETY: the context is open, `entry` has that size, and any bytes are a GID.
    unsafe {
        check(query(context.raw, number.into(), index.into(), &mut entry, 0, size)).ok()?;
        Some((Ipv6Addr::from(entry.gid.raw), entry.gid_type == IBV_GID_TYPE_ROCE_V2))
    }
}

/// The GIDs worth offering, the most promising first.
fn gids(
    library: &Library,
    context: &Owned<ibv_context>,
    number: u8,
    port: &ibv_port_attr,
    site: &Site,
) -> Vec<Gid> {
    let is_roce = port.link_layer == LINK_LAYER_ETHERNET;
    let indices = match &site.gid_index {
        Some(index) => index.value..=index.value,
        None if is_roce => 0..=(port.gid_tbl_len - 1).clamp(0, 255) as u8,
        None => 0..=0,
    };
    let subnets = subnets();
    let mut gids = Vec::from_iter(indices.filter_map(|index| {
        let (address, routable) = gid_at(library, context, number, index)?;
        let subnet_bits = subnets.iter().find(|it| it.0 == address).map_or(64, |it| it.1);
        Some(Gid { index, address, subnet_bits, routable })
    }));
    if let Some(allowed) = site.subnets.as_ref().filter(|_| is_roce) {
        gids.retain(|gid| allowed.value.contain(gid.address));
    }
    let has_v2 = gids.iter().any(|gid| gid.routable);
    gids.retain(|gid| gid.routable == has_v2);
    gids.sort_by_key(|gid| {
        // An address with no subnet around it is usually one that many nodes have.
        (gid.address.is_unicast_link_local(), gid.subnet_bits == 128, !gid.is_ipv4())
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
