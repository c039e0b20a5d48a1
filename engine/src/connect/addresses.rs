//! The addresses by which other nodes may reach this one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::{fs, io};

use ferrule_base::host_name;
use ferrule_base::settings::engine::INTERFACES;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

use crate::card::Addresses;

/// Interfaces that lead to containers and guests, and often have one address on every node.
const HOST_ONLY: [&str; 6] = ["docker", "virbr", "br-", "veth", "cni", "podman"];

/// The kernel sets the first as soon as there is a carrier, and the second up to a second later.
/// Sandboxes such as gVisor may know only the second.
const CARRIER: InterfaceFlags = InterfaceFlags::IFF_LOWER_UP.union(InterfaceFlags::IFF_RUNNING);

struct Candidate {
    address: IpAddr,
    interface: String,
    /// A lower one is called earlier.
    preference: usize,
}

/// Whether `address` leads to this node.
pub fn is_own_address(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback()
        || getifaddrs().is_ok_and(|mut all| all.any(|it| usable_address(&it) == Some(address)))
}

/// The most promising first.
pub fn own_addresses() -> io::Result<Addresses> {
    let wanted = INTERFACES.get();
    let mut found = Vec::from_iter(getifaddrs()?.filter_map(|it| candidate(&it, wanted)));
    if found.is_empty() && !wanted.is_empty() {
        return Err(io::Error::other(format!(
            "no interface named in FERRULE_INTERFACES={} is up and has an address",
            wanted.join(",")
        )));
    }
    found.sort_by_key(|it| (it.preference, it.address.is_ipv6()));
    let all = Addresses::try_from(Vec::from_iter(found.iter().map(|it| it.address)));
    Ok(all.unwrap_or_else(|_| likeliest(&found, &addresses_of_host_name(), &packets_received())))
}

fn candidate(interface: &InterfaceAddress, wanted: &[String]) -> Option<Candidate> {
    let (name, address) = (&interface.interface_name, usable_address(interface)?);
    let has_carrier = interface.flags.intersects(CARRIER);
    let preference = if wanted.is_empty() {
        (has_carrier && !address.is_loopback()).then_some(())?;
        usize::from(HOST_ONLY.iter().any(|prefix| name.starts_with(prefix)))
    } else {
        let place = wanted.iter().position(|wanted| wanted == name)?;
        if has_carrier { place } else { wanted.len() }
    };
    // An alias, such as `eth0:1`, is a label on its interface.
    let interface = name.split(':').next()?.to_owned();
    Some(Candidate { address, interface, preference })
}

fn usable_address(interface: &InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address.filter(|_| interface.flags.contains(InterfaceFlags::IFF_UP))?;
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    // A link-local address means nothing without the caller's own interface number.
    let v6 = address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|v6| !v6.is_unicast_link_local());
    v4.or(v6.map(IpAddr::from))
}

/// Chooses among more addresses than a card holds, and keeps their order.
///
/// The launcher has reached this node by its name, so the name's addresses are kept first. Then
/// the interfaces take turns, the busiest first, since a dead network delivers next to nothing.
fn likeliest(all: &[Candidate], named: &[IpAddr], packets: &HashMap<String, u64>) -> Addresses {
    let mut turns = HashMap::new();
    let mut ranked = Vec::from_iter(all.iter().enumerate().map(|(index, it)| {
        let turn = *turns.entry(&it.interface).and_modify(|turn| *turn += 1).or_insert(0);
        (
            !named.contains(&it.address),
            turn,
            it.preference,
            Reverse(packets.get(&it.interface)),
            index,
        )
    }));
    ranked.sort_unstable();
    let (mut kept, mut addresses) = (Vec::new(), Addresses::default());
    for (.., index) in ranked {
        let place = kept.partition_point(|&other| other < index);
        kept.insert(place, index);
        match Addresses::try_from(Vec::from_iter(kept.iter().map(|&index| all[index].address))) {
            Ok(longer) => addresses = longer,
            Err(_) => _ = kept.remove(place),
        }
    }
    addresses
}

fn addresses_of_host_name() -> Vec<IpAddr> {
    (host_name(), 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect()
}

/// By interface. Unlike sysfs, this file always describes our own network namespace.
fn packets_received() -> HashMap<String, u64> {
    let table = fs::read_to_string("/proc/net/dev").unwrap_or_default();
    let rows = table.lines().filter_map(|line| {
        let (name, counts) = line.split_once(':')?;
        Some((name.trim().to_owned(), counts.split_whitespace().nth(1)?.parse().ok()?))
    });
    rows.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(interface: impl ToString, address: impl Into<IpAddr>) -> Candidate {
        Candidate { address: address.into(), interface: interface.to_string(), preference: 0 }
    }

    #[test]
    fn the_address_of_the_name_and_of_the_busy_interface_outlast_any_number_of_others() {
        let mut all = Vec::from_iter((0..200).map(|n| on(format!("ib{n}"), [10, 9, n, 1])));
        all.extend((0..200).map(|n| on("eth0", [10, 8, n, 1])));
        all.push(on("bond0", [0xfd00, 1, 2, 3, 4, 5, 6, 7_u16]));
        let (named, busy) = (all[399].address, all[400].address);
        let packets = HashMap::from([("bond0".to_owned(), 900), ("ib7".to_owned(), 2)]);
        let kept = likeliest(&all, &[named], &packets).to_vec();
        assert_eq!(kept[0], all[0].address);
        assert!(kept.contains(&all[7].address) && kept.ends_with(&[named, busy]), "{kept:?}");
    }

    #[test]
    fn the_loopback_interface_has_a_count_of_packets() {
        assert!(packets_received().contains_key("lo"));
    }
}
