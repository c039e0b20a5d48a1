//! A transfer from each node to each other one.

use std::time::Instant;

use ferrule::error::Result;
use ferrule::p2p::scope;
use ferrule::runtime::{engine, world};
use ferrule_transports::diagnostics::{Findings, Ports};

/// Long enough to go by RDMA on every rail.
const LEN: u32 = 1 << 20;

/// With more nodes than this, only the transfers that fail are listed.
const MOST_LISTED: usize = 8;

pub struct Node<'a> {
    pub rank: u32,
    pub host: &'a str,
    pub ports: &'a Ports,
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
        let transport = engine().connect(world.context(), from.rank)?;
        let (mut theirs, start) = (vec![0_u8; LEN as usize], Instant::now());
        scope(|scope| {
            scope.receive(world, &mut theirs, from.rank, 0)?;
            scope.send(world, &ours, to.rank, 0)
        })?;
        let (took, host) = (start.elapsed(), from.host);
        if theirs != pattern(from.rank) {
            findings
                .problem(format_args!("wrong bytes came from {host}; try FERRULE_VERBS_CACHE=off"));
            continue;
        }
        let way = me.ports.judge_link((host, from.ports), transport);
        let Ok(way) = way.inspect_err(|problem| findings.problem(problem)) else { continue };
        passed += 1;
        if count <= MOST_LISTED {
            findings.note(format_args!("from {host}: 1 MiB arrived by {way} in {took:.1?}"));
            for [here, there] in me.ports.rails(from.ports) {
                findings.note(format_args!("  {here} <- {there}"));
            }
        }
    }
    if count > MOST_LISTED {
        findings.note(format_args!("transfers from {passed} of {} other nodes passed", count - 1));
    }
    Ok(())
}
