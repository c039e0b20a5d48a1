//! Which ports and addresses two nodes pair up.

use std::net::IpAddr;

use crate::verbs::pairing::{Pairing, Standing, routes};
use crate::verbs::route::{Gid, Network, Partition, PathRecord, Port, Route};

fn port(name: &str, network: Network, gigabits: u32, gids: &[&str]) -> Port {
    let gid = |(text, index): (&&str, u8)| {
        let (address, subnet_bits) = match text.parse().unwrap() {
            IpAddr::V4(address) => (address.to_ipv6_mapped(), 120),
            IpAddr::V6(address) => (address, 64),
        };
        Gid { index, address, subnet_bits, routable: network == Network::Roce }
    };
    let gids = gids.iter().zip(0..).map(gid).collect();
    Port { name: name.to_owned(), network, gids, gigabits, ..Port::default() }
}

fn roce(gids: &[&str]) -> Port {
    port("", Network::Roce, 100, gids)
}

/// All have the default prefix.
fn infiniband(device: u16, lid: u16) -> Port {
    let (name, gid) = (format!("mlx5_{device}:1"), format!("fe80::{device}:{lid}"));
    port(&name, Network::InfiniBand { lid, global: false }, 200, &[&gid])
}

fn node(devices: impl IntoIterator<Item = u16>, lid: u16) -> Vec<Port> {
    devices.into_iter().map(|device| infiniband(device, lid + device)).collect()
}

fn ports(routes: Vec<Route>) -> Vec<[usize; 2]> {
    routes.into_iter().map(|route| route.map(|end| end.port)).collect()
}

fn gids(ours: &[Port], theirs: &[Port]) -> Vec<[usize; 2]> {
    routes([ours, theirs]).into_iter().map(|route| route.map(|end| end.gid)).collect()
}

/// The rails once the pairs `failed` have failed and the pairs `worked` have worked.
fn after(nodes: [&[Port]; 2], failed: &[[usize; 2]], worked: &[[usize; 2]]) -> Vec<[usize; 2]> {
    ports(Pairing::new(nodes).rails(2, 0, |route| match route.map(|end| end.port) {
        pair if failed.contains(&pair) => Standing::Failed,
        pair if worked.contains(&pair) => Standing::Worked,
        _ => Standing::Unknown,
    }))
}

#[test]
fn gids_are_paired_by_subnet_wherever_they_are_in_the_tables() {
    let ours = [roce(&["fe80::1", "172.16.0.1", "10.0.1.1"])];
    let theirs = [roce(&["fe80::2", "10.0.1.2", "192.168.0.2"])];
    assert_eq!(gids(&ours, &theirs), [[2, 1]]);
}

#[test]
fn an_address_that_both_nodes_have_is_not_used() {
    let ours = [roce(&["10.200.0.1", "10.0.1.1"])];
    assert_eq!(gids(&ours, &[roce(&["10.200.0.1", "10.0.1.2"])]), [[1, 1]]);
    assert_eq!(gids(&ours, &[roce(&["10.200.0.1", "10.200.0.2", "10.5.0.1"])]), [[1, 2]]);
    // Two ranks of one node have all addresses in common.
    assert_eq!(gids(&ours, &ours), [[0, 0]]);
}

#[test]
fn rails_are_paired_by_subnet_and_else_in_order() {
    let ours = [roce(&["10.0.1.1"]), roce(&["10.0.2.1"])];
    let crossed = [roce(&["10.0.2.2"]), roce(&["10.0.1.2"])];
    assert_eq!(ports(routes([&ours, &crossed])), [[0, 1], [1, 0]]);
    assert!(after([&ours, &crossed], &[[0, 1], [1, 0]], &[]).is_empty());
    let routed = [roce(&["10.9.1.2"]), roce(&["10.9.2.2"])];
    assert_eq!(ports(routes([&ours, &routed])), [[0, 0], [1, 1]]);
}

#[test]
fn roce_is_a_spare_for_infiniband_however_fast_it_is() {
    for gigabits in [25, 800] {
        let node =
            |lid, address| [port("", Network::Roce, gigabits, &[address]), infiniband(1, lid)];
        let nodes: [&[Port]; 2] = [&node(1, "10.0.0.1"), &node(2, "10.0.0.2")];
        assert_eq!(ports(routes(nodes)), [[1, 1]]);
        assert_eq!(after(nodes, &[[1, 1]], &[]), [[0, 0]]);
    }
}

#[test]
fn other_fabrics_are_out_of_reach() {
    let ours = [infiniband(0, 1)];
    let other_prefix = port("", Network::InfiniBand { lid: 2, global: false }, 200, &["fec0::2"]);
    for theirs in [other_prefix, roce(&["fe80::2"]), infiniband(1, 1)] {
        assert!(routes([&ours, &[theirs]]).is_empty());
    }
}

#[test]
fn a_port_that_is_down_does_not_cross_two_fabrics() {
    assert_eq!(ports(routes([&node([0, 1], 10), &node([1], 20)])), [[1, 0]]);
}

#[test]
fn the_subnet_manager_tells_fabrics_apart_before_names_do() {
    let managed = |lid, managers: [u16; 2]| {
        let ports = node([0, 1], lid).into_iter().zip(managers);
        Vec::from_iter(ports.map(|(port, subnet_manager)| Port { subnet_manager, ..port }))
    };
    assert_eq!(ports(routes([&managed(10, [1, 2]), &managed(20, [2, 1])])), [[0, 1], [1, 0]]);
    // The manager has moved since one of them opened its ports.
    assert_eq!(ports(routes([&managed(10, [1, 1]), &managed(20, [2, 2])])), [[0, 0], [1, 1]]);
}

#[test]
fn another_pairing_follows_one_that_fails() {
    let nodes: [&[Port]; 2] = [&node([0, 1], 10), &node([0, 1], 20)];
    assert_eq!(after(nodes, &[[0, 0], [1, 1]], &[]), [[0, 1], [1, 0]]);
    assert_eq!(after(nodes, &[[0, 0]], &[[1, 1]]), [[1, 1]]);
}

#[test]
fn the_two_nearest_rails_are_used_and_the_others_are_spares() {
    let mut ours = node(0..6, 10);
    [0, 1, 2, 5].into_iter().for_each(|far| ours[far].near = false);
    let nodes: [&[Port]; 2] = [&ours, &node(0..6, 20)];
    for turn in 0..6 {
        let mut rails = ports(Pairing::new(nodes).rails(2, turn, |_| Standing::Unknown));
        rails.sort_unstable();
        assert_eq!(rails, [[3, 3], [4, 4]]);
    }
    assert_eq!(after(nodes, &[[3, 3]], &[[4, 4]]), [[4, 4], [0, 0]]);
    // With no rail known to work, one delay must do for all that are left.
    assert_eq!(after(nodes, &[[3, 3], [4, 4]], &[]).len(), 6);
}

#[test]
fn a_bond_or_a_very_fast_port_gets_several_queue_pairs() {
    let (mut ours, theirs) = (node([0, 1], 10), node([0, 1], 20));
    ours[1].queue_pairs = 3;
    let pairing = Pairing::new([&ours, &theirs]);
    let all = pairing.queue_pairs(&routes([&ours, &theirs]));
    assert_eq!(ports(all), [[0, 0], [1, 1], [1, 1], [1, 1]]);
}

fn member_of(keys: &[u16], wanted: Option<u16>, lid: u16) -> [Port; 1] {
    let table = keys.iter().zip(0..).map(|(&key, index)| Partition { index, key });
    [Port { partitions: Partition::usable(table, wanted), ..infiniband(0, lid) }]
}

/// The index in each end's table.
fn partition(tables: [&[u16]; 2], wanted: Option<u16>) -> Option<[u16; 2]> {
    let nodes = [member_of(tables[0], wanted, 1), member_of(tables[1], wanted, 2)];
    let route = *routes([&nodes[0], &nodes[1]]).first()?;
    let ends = [0, 1].map(|end| (&nodes[end][0], route[end]));
    Some([ends, [ends[1], ends[0]]].map(|ends| PathRecord::between(ends, 0, [0, 0]).partition))
}

#[test]
fn both_ends_take_the_first_partition_of_which_they_are_full_members() {
    assert_eq!(partition([&[0x7fff, 0x8000, 0x8005], &[0x7fff, 0x8005]], None), Some([2, 1]));
    assert_eq!(partition([&[0x8001, 0x8002], &[0x8003, 0x0001, 0x8002]], None), Some([1, 2]));
    assert_eq!(partition([&[0xffff, 0x8002], &[0xffff, 0x8002]], Some(2)), Some([1, 1]));
    assert_eq!(partition([&[0x7fff], &[0xffff]], None), Some([0, 0]));
    assert_eq!(partition([&[0x7fff, 0x8001], &[0x7fff, 0x8002]], None), None);
}

#[test]
fn a_path_takes_the_smaller_mtu_and_only_the_lid_within_a_subnet() {
    let (ours, theirs) = ([infiniband(0, 1)], [Port { mtu: 2048, ..infiniband(0, 7) }]);
    let [here, there] = routes([&ours, &theirs])[0];
    let path = PathRecord::between([(&ours[0], here), (&theirs[0], there)], 0, [0, 0]);
    assert_eq!((path.mtu, path.lid, path.global), (2048, 7, None));
}
