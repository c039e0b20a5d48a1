//! What the ranks of one node hold in a job that is too large to run. `docs/scale.md` has the method.
//!
//! `mpiexec` must be on the path. It starts this program again as each rank of the node.

mod peers;
mod rank;
mod startup;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};

const MIB: usize = 1 << 20;

/// The budgets: descriptors and bytes for a rank, queue pairs for a node, and messages for a process.
const MOST_DESCRIPTORS: usize = 256;
const MOST_BYTES: usize = 64 * MIB;
const MOST_QUEUE_PAIRS: usize = 32_768;
const MOST_MESSAGES: usize = 2000;

#[derive(Parser)]
struct Shape {
    #[arg(long, default_value_t = 1024)]
    nodes: u32,
    #[arg(long, default_value_t = 128)]
    per_node: u32,
    /// With how many random ranks each rank exchanges a message
    #[arg(long, default_value_t = 4096)]
    random: u32,
    /// Leave out the halo exchange
    #[arg(long)]
    no_halo: bool,
}

/// What one rank holds at the end.
#[derive(Serialize, Deserialize)]
struct Holdings {
    remote_peers: usize,
    descriptors: usize,
    queue_pairs: usize,
    pinned: usize,
    private: usize,
    /// Its private pages, and all shared ones that it has touched.
    resident: usize,
}

fn main() -> Result<()> {
    let shape = Shape::parse();
    if std::env::var_os("PMI_RANK").is_some() {
        return rank::run(&shape);
    }
    let mut job = Command::new("mpiexec");
    job.args(["-n", &shape.per_node.to_string()]).arg(std::env::current_exe()?);
    let output = job.args(std::env::args_os().skip(1)).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the node's ranks have failed");
    let ranks = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let ranks: Vec<Holdings> = ranks.collect::<Result<_, _>>()?;

    println!(
        "{:36} {:>10} {:>10}",
        format!("{} nodes of {}", shape.nodes, shape.per_node),
        "a rank",
        "a node"
    );
    let row = |name: &str, unit: usize, value: fn(&Holdings) -> usize| {
        let (most, sum) =
            (ranks.iter().map(value).max().unwrap_or(0), ranks.iter().map(value).sum::<usize>());
        println!("{name:36} {:10} {:10}", most.div_ceil(unit), sum.div_ceil(unit));
        (most, sum)
    };
    row("peers on other nodes", 1, |it| it.remote_peers);
    let (descriptors, _) = row("descriptors", 1, |it| it.descriptors);
    row("descriptors if TCP had no limit", 1, |it| it.descriptors + it.remote_peers);
    let (_, queue_pairs) = row("queue pairs", 1, |it| it.queue_pairs);
    row("pinned KiB", 1024, |it| it.pinned);
    row("private KiB", 1024, |it| it.private);
    row("resident KiB", 1024, |it| it.resident);
    let (bytes, _) = row("pinned and resident KiB", 1024, |it| it.pinned + it.resident);

    let [head, agent, rank] = startup::count_messages(&shape)?;
    println!("start-up messages: {head} at the head, {agent} at an agent, {rank} at a rank");
    ensure!(descriptors <= MOST_DESCRIPTORS, "a rank has over {MOST_DESCRIPTORS} descriptors");
    ensure!(bytes <= MOST_BYTES, "a rank has over {} MiB", MOST_BYTES / MIB);
    ensure!(queue_pairs <= MOST_QUEUE_PAIRS, "the node has over {MOST_QUEUE_PAIRS} queue pairs");
    ensure!(
        head.max(agent) <= MOST_MESSAGES,
        "a process has over {MOST_MESSAGES} start-up messages"
    );
    Ok(())
}
