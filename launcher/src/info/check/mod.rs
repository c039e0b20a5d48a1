//! `ferrule-info --check`: is RDMA in working order here, and between the nodes of a job?
//!
//! It runs as an MPI program. The first rank of each node examines that node and takes part in the
//! transfers, and rank 0 prints what all of them found.

mod pairs;

use ferrule::comm::Comm;
use ferrule::error::Result;
use ferrule_base::host_name;
use ferrule_transports::diagnostics::{self, Findings, Ports};

/// The report, and whether all is well. Other ranks than 0 have nothing to say.
pub fn run() -> (String, bool) {
    ferrule::run(|world| Ok(report(world)?))
}

fn report(world: &Comm) -> Result<(String, bool)> {
    let hosts = world.allgather_value(&host_name().to_owned())?;
    let is_first = |&rank: &usize| !hosts[..rank].contains(&hosts[rank]);
    let leaders = Vec::from_iter((0..hosts.len()).filter(is_first));
    let leads = leaders.contains(&(world.rank() as usize));

    let mut findings = Findings::default();
    let ports = if leads { diagnostics::examine(&mut findings) } else { Ports::default() };
    let ports = world.allgather_value(&ports)?;
    if leads {
        let node = |&rank: &usize| pairs::Node {
            rank: rank as u32,
            host: &hosts[rank],
            ports: &ports[rank],
        };
        pairs::examine(&Vec::from_iter(leaders.iter().map(node)), &mut findings)?;
    }

    let all = world.allgather_value(&findings)?;
    if world.rank() != 0 {
        return Ok((String::new(), true));
    }
    let mut report = String::new();
    for &rank in &leaders {
        report += &format!("{}\n", hosts[rank]);
        report.extend(all[rank].lines.iter().map(|line| format!("  {line}\n")));
    }
    if world.size() == 1 {
        report += "To check between nodes too: mpiexec -hosts A,B -ppn 1 ferrule-info --check\n";
    }
    let problems: usize = all.iter().map(|findings| findings.problems).sum();
    Ok((report + &format!("problems found: {problems}\n"), problems == 0))
}
