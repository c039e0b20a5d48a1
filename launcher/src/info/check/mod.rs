//! `ferrule-info --check`: is RDMA in working order here, and between the nodes of a job?
//!
//! It runs as an MPI program. The first rank of each node examines that node and measures its links
//! to its two neighbours in a ring. Rank 0 collects what all of them found, and judges it.
//!
//! Any link may be the broken one. So there is no collective call, and every wait has a deadline.

mod channel;
mod collect;
mod hosts;
mod judge;
mod measure;
mod report;
mod schedule;
mod survey;
#[cfg(test)]
mod tests;

use std::io;
use std::time::{Duration, Instant};

use ferrule::runtime::{self, ThreadLevel, abort, launcher, world};
use ferrule_base::{host_name, log};
use ferrule_transports::diagnostics;

use self::schedule::Schedule;
use self::survey::{Node, NodeReport, Survey};

#[derive(clap::Args)]
#[group(id = "check_options", requires = "check", conflicts_with_all = ["settings", "missing", "program"])]
#[command(next_help_heading = "With --check")]
pub struct Options {
    /// List every node and every link, however many there are
    #[arg(long)]
    all: bool,
    /// Count a link that is slower than the others as a problem
    #[arg(long)]
    strict: bool,
    /// How long a pair of nodes may take before it counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
}

/// Whether all is well. Only rank 0 has anything to `print`.
pub fn run(options: &Options, print: impl FnOnce(&str) -> io::Result<()>) -> io::Result<bool> {
    // SAFETY: only this thread calls MPI.
    unsafe { runtime::init(ThreadLevel::Funneled) }.unwrap_or_else(|it| abort(1, &it.to_string()));
    let leaders = (0..world().size()).filter(|&rank| launcher().node_leader(rank) == rank);
    let schedule = Schedule::new(leaders.collect(), Duration::from_secs(options.timeout.into()));
    let Some(place) = schedule.place_of(world().rank()) else {
        return Ok(leave(&schedule, true));
    };
    let ours = examine(place, &schedule);
    if place != 0 {
        let is_whole = ours.pairs.iter().all(|pair| pair.link.is_ok());
        return Ok(leave(&schedule, collect::deliver(ours, &schedule) && is_whole));
    }
    let survey = Survey::new(schedule.ranks(), collect::gather(ours, &schedule));
    let findings = judge::judge(&survey, options.strict);
    print(&report::write(&survey, &findings, options.all))?;
    if !survey.is_whole() {
        abort(1, "the check does not wait for the nodes that failed it");
    }
    runtime::finalize().unwrap_or_else(|error| abort(1, &error.to_string()));
    Ok(findings.iter().all(|finding| !finding.is_problem))
}

fn examine(place: usize, schedule: &Schedule) -> NodeReport {
    let warnings = log::divert();
    let (facts, ports) = diagnostics::examine();
    let mut node = Node { host: host_name().to_owned(), facts, warnings: Vec::new() };
    let pairs = schedule.turns(place).map(|turn| measure::pair(&turn, &node, &ports)).collect();
    node.warnings.extend(warnings.try_iter());
    NodeReport { place, node, pairs, took_detour: false }
}

/// For the other ranks than 0. One that cannot finalize must not end the job before the report is
/// out, after which rank 0 ends it.
fn leave(schedule: &Schedule, may_finalize: bool) -> bool {
    if may_finalize && runtime::finalize().is_ok() {
        return true;
    }
    std::thread::sleep(schedule.after_rounds(4.0).saturating_duration_since(Instant::now()));
    abort(1, "the check has failed, and rank 0 has not ended it")
}
