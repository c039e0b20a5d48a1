//! The hosts that the environment names: a batch system's, or another MPI's variables.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result, ensure};
use ferrule_pmi::allocation;

use super::{
    Host, expand_ranges, fill_if_all_uncounted, parse_count, parse_list, read_file, read_lines,
};

type Source = (&'static str, fn(&OsStr) -> Result<Vec<Host>>);

const FILE: fn(&OsStr) -> Result<Vec<Host>> = |path| read_file(path.as_ref());
const LIST: fn(&OsStr) -> Result<Vec<Host>> = |list| parse_list(&list.to_string_lossy());

/// PBS and Torque, LSF, Grid Engine, LoadLeveler and Cobalt.
const SCHEDULERS: [Source; 7] = [
    ("PBS_NODEFILE", FILE),
    ("LSB_MCPU_HOSTS", |pairs| lsf_pairs(&pairs.to_string_lossy())),
    ("LSB_DJOB_HOSTFILE", FILE),
    ("LSB_HOSTS", LIST),
    ("PE_HOSTFILE", |path| read_lines(path.as_ref(), grid_engine_line)),
    ("LOADL_HOSTFILE", FILE),
    ("COBALT_NODEFILE", FILE),
];
const HYDRA: [Source; 1] = [("HYDRA_HOST_FILE", FILE)];
const INTEL: [Source; 2] = [("I_MPI_HYDRA_HOST_FILE", FILE), ("I_MPI_HYDRA_HOSTS_GROUP", LIST)];

/// A variable's value. Scripts unset one by making it empty.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The first of `sources` that is set, and its hosts.
fn first_of(sources: &[Source]) -> Result<Option<(&'static str, Vec<Host>)>> {
    let found = sources.iter().find_map(|&(name, read)| Some((name, read(&variable(name)?))));
    found.map(|(name, hosts)| Ok((name, hosts.context(name)?))).transpose()
}

/// The hosts in Hydra's or Intel MPI's variables, and the variable. `cores` counts a node's.
pub fn chosen_by_user(cores: impl FnOnce() -> u32) -> Result<Option<(&'static str, Vec<Host>)>> {
    let Some((name, mut hosts)) = first_of(&INTEL)? else { return first_of(&HYDRA) };
    fill_if_all_uncounted(&mut hosts, cores);
    Ok(Some((name, hosts)))
}

/// The nodes of the Slurm job that we run in.
pub fn slurm() -> Result<Option<Vec<Host>>> {
    let text = |name| Some(variable(name)?.to_string_lossy().into_owned());
    let Some(nodes) = text("SLURM_JOB_NODELIST").or(text("SLURM_NODELIST")) else {
        return Ok(None);
    };
    let names = expand_ranges(&nodes).context("SLURM_JOB_NODELIST")?;
    // Inside a step, the first describes that step, which may have fewer nodes.
    let counts = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"].into_iter();
    let mut counts = counts.filter_map(allocation::per_node);
    let slots = counts.find(|slots| slots.len() == names.len()).unwrap_or(vec![1; names.len()]);
    Ok(Some(names.iter().zip(slots).map(|(name, slots)| Host::new(name, Some(slots))).collect()))
}

/// The nodes of the job that we run in, under any other batch system.
pub fn other() -> Result<Option<Vec<Host>>> {
    Ok(first_of(&SCHEDULERS)?.map(|(_, hosts)| hosts))
}

/// Whether a batch system may signal the processes that we start.
pub fn is_in_job() -> bool {
    let mut names = SCHEDULERS.iter().map(|&(name, _)| name).chain(["SLURM_JOB_ID"]);
    names.any(|name| variable(name).is_some())
}

/// Parses `a 4 b 2`.
fn lsf_pairs(text: &str) -> Result<Vec<Host>> {
    let words = Vec::from_iter(text.split_whitespace());
    let (pairs, odd) = words.as_chunks();
    ensure!(!pairs.is_empty() && odd.is_empty(), "expected a host and its slots, in turn");
    pairs.iter().map(|&[name, slots]| with_slots(name, slots)).collect()
}

/// Parses `a 4 all.q@a UNDEFINED`. The queue and the processors are not needed.
fn grid_engine_line(line: &str) -> Result<Host> {
    let mut words = line.split_whitespace();
    with_slots(words.next().unwrap_or_default(), words.next().unwrap_or("1"))
}

fn with_slots(name: &str, slots: &str) -> Result<Host> {
    Ok(Host::new(&Host::parse(name)?.name, Some(parse_count(slots)?)))
}

#[cfg(test)]
mod tests {
    use super::super::parse_lines;
    use super::*;

    #[test]
    fn each_schedulers_form_is_read() {
        let hosts = parse_list("a:4,b:2").unwrap();
        assert_eq!(lsf_pairs("a 4\tb 2 ").unwrap(), hosts);
        let file = "a 4 all.q@a UNDEFINED\r\n\r\nb\t2 all.q@b 0,0:0,1\r\n";
        assert_eq!(parse_lines(file, grid_engine_line).unwrap(), hosts);
        for pairs in [" ", "a", "a 4 b", "a four", "-a 1"] {
            assert!(lsf_pairs(pairs).is_err(), "{pairs}");
        }
    }
}
