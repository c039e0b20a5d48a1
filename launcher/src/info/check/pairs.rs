//! A transfer from each node to each other one.

use std::time::Instant;

use ferrule::error::Result;
use ferrule::p2p::scope;
use ferrule::runtime::{engine, world};
use ferrule_transports::verbs::route::{self, Port};

use super::Findings;

/// Long enough to go by RDMA on every rail.
const LEN: u32 = 1 << 20;

/// With more nodes than this, only the transfers that fail are listed.
const MOST_LISTED: usize = 8;

pub struct Node<'a> {
    pub rank: u32,
    pub host: &'a str,
    pub ports: &'a [Port],
}

fn pattern(rank: u32) -> Vec<u8> {
    (0..LEN).map(|index| ((index + rank) % 251) as u8).collect()
}

/// Every node calls it. In each round, each sends to the one that is so many places on.
pub fn examine(nodes: &[Node], findings: &mut Findings) -> Result<()> {
    let world = world();
    let place = nodes.iter().position(|node| node.rank == world.rank()).expect("we are a node");
    let (me, ours, count) = (&nodes[place], pattern(world.rank()), nodes.len());
    let mut passed = 0;
    for distance in 1..count {
        let (to, from) =
            (&nodes[(place + distance) % count], &nodes[(place + count - distance) % count]);
        let on_verbs = engine().connect(world.context(), from.rank)? == "verbs".parse().ok();
        let (mut theirs, start) = (vec![0_u8; LEN as usize], Instant::now());
        scope(|scope| {
            scope.receive(world, &mut theirs, from.rank, 0)?;
            scope.send(world, &ours, to.rank, 0)
        })?;
        let (took, host) = (start.elapsed(), from.host);
        if theirs != pattern(from.rank) {
            findings
                .problem(format_args!("wrong bytes came from {host}; try FERRULE_VERBS_CACHE=off"));
        } else if !(on_verbs || me.ports.is_empty() && from.ports.is_empty()) {
            findings.problem(format_args!(
                "{host} is not reached by RDMA. Both need a working port on one fabric or IP \
                 network; FERRULE_VERBS_DEVICES and FERRULE_VERBS_GID_INDEX choose among them"
            ));
        } else {
            passed += 1;
            if count <= MOST_LISTED {
                let way = if on_verbs { "verbs" } else { "TCP" };
                findings.note(format_args!("from {host}: 1 MiB arrived by {way} in {took:.1?}"));
                list_routes(me.ports, from.ports, findings);
            }
        }
    }
    if count > MOST_LISTED {
        findings.note(format_args!("transfers from {passed} of {} other nodes passed", count - 1));
    }
    Ok(())
}

fn list_routes(ours: &[Port], theirs: &[Port], findings: &mut Findings) {
    for [here, there] in route::routes([ours, theirs], 0) {
        let (here, there) =
            (ours[here.port].narrowed_to(here), theirs[there.port].narrowed_to(there));
        findings.note(format_args!("  {here} <- {there}"));
    }
}
