//! The GPUs of a Slurm job. A step inherits the job's request, which an agent's step, with one task
//! on one node, cannot meet. So it asks for what the job has on that node.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};

use crate::mpiexec::hosts::parse_list;
use crate::mpiexec::hosts::scheduler::variable;

/// By which Slurm tells a process its GPUs.
const DEVICE_LISTS: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"];

/// Whether the job's GPUs were asked for in a way that does not suit each node's own step.
pub fn are_counted_by_job_or_task() -> bool {
    ["SLURM_GPUS", "SLURM_GPUS_PER_TASK"].into_iter().any(|name| variable(name).is_some())
}

/// The value of `--gres` for each node. It is empty if the job has none, or if Slurm does not tell.
pub fn by_node() -> HashMap<String, String> {
    let details = variable("SLURM_JOB_ID").and_then(|job| {
        let mut command = Command::new("scontrol");
        command.args(["--details", "show", "job"]).arg(job).stdin(Stdio::null()).output().ok()
    });
    let mut nodes =
        parse(&String::from_utf8_lossy(&details.map(|it| it.stdout).unwrap_or_default()));
    if nodes.values().all(|gres| gres == "none") {
        nodes.clear();
    }
    nodes
}

/// Reads lines like `Nodes=n[0-1] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)`.
fn parse(details: &str) -> HashMap<String, String> {
    let mut nodes = HashMap::new();
    for line in details.lines().filter(|line| line.trim_start().starts_with("Nodes=")) {
        let field = |key| line.split_whitespace().find_map(|word| word.strip_prefix(key));
        let pieces = field("GRES=").unwrap_or_default().split(')');
        let gres = String::from_iter(pieces.filter_map(|piece| piece.split('(').next()));
        let gres = if gres.is_empty() { "none" } else { &gres };
        let hosts = field("Nodes=").and_then(|list| parse_list(list).ok()).unwrap_or_default();
        nodes.extend(hosts.into_iter().map(|host| (host.name, gres.to_owned())));
    }
    nodes
}

/// Leaves out the lists of devices that Slurm has set for this node, and keeps those of the user.
pub fn drop_this_nodes(env: &mut Vec<(OsString, OsString)>) {
    let value = |name: &str| env.iter().find(|(other, _)| other == name).map(|(_, it)| it.clone());
    let count = value("SLURM_GPUS_ON_NODE").and_then(|count| count.to_str()?.parse::<u16>().ok());
    let Some(count) = count else { return };
    // Inside a control group, the devices count from 0.
    let from_zero = Vec::from_iter((0..count).map(|index| index.to_string())).join(",");
    let slurms = [
        Some(from_zero.into()),
        value("SLURM_JOB_GPUS"),
        value("GPU_DEVICE_ORDINAL"),
        variable("SLURM_STEP_GPUS"),
    ];
    let is_slurms = |list: &OsStr| slurms.iter().flatten().any(|slurms| slurms == list);
    env.retain(|(name, list)| !(DEVICE_LISTS.iter().any(|it| name == it) && is_slurms(list)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_gets_what_the_job_has_there() {
        let nodes = parse(
            "   NumNodes=3\n     Nodes=n[0-1] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)\n\
             \x20    Nodes=n2 CPU_IDs=0 Mem=0 GRES=\n",
        );
        assert_eq!(
            ["n0", "n1", "n2"].map(|node| &nodes[node]),
            ["gpu:a100:2,nic:1", "gpu:a100:2,nic:1", "none"]
        );
    }
}
