//! The hosts that a command line means, and the one on which each of its ranks runs.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferrule_pmi::spawn::App;

use crate::mpiexec::agent::binding::Machine;
use crate::mpiexec::binding::{Level, Selection};
use crate::mpiexec::hosts::rank_file::{self, Slots};
use crate::mpiexec::hosts::{self, Host, MAX_RANKS, scheduler};
use crate::mpiexec::options::{Launcher, MapBy, Options, RankBy};
use crate::mpiexec::placement::{self, Distribution};
use crate::mpiexec::tell;

#[derive(Default)]
pub struct Places {
    /// For each program, the host of each of its ranks.
    pub hosts: Vec<Vec<String>>,
    /// Each rank's processors, if a rank file names them.
    pub processors: Vec<Selection>,
}

/// The hosts of the programs that name none.
pub fn shared_hosts(options: &Options, slurm: Option<&[Host]>) -> Result<Vec<Host>> {
    let first_programs = options.sections.first().and_then(|it| it.app.hosts.as_deref());
    let hosts = match (&options.hosts, first_programs) {
        (Some(hosts), _) => fill(hosts.clone(), options, true),
        (_, Some(list)) => fill(hosts::parse_list(list)?, options, false),
        _ => default_hosts(slurm, options)?,
    };
    select(hosts, options)
}

/// The hosts that one program names.
pub fn own_hosts(app: &App, origin: &Path) -> Result<Option<Vec<Host>>> {
    let from_file = || app.hostfile.as_ref().map(|path| hosts::read_file(&origin.join(path)));
    app.hosts.as_deref().map(hosts::parse_list).or_else(from_file).transpose()
}

pub fn place(options: &Options, shared: &[Host]) -> Result<Places> {
    let placement = &options.placement;
    let names = placement::names(shared);
    match (&placement.map_by, &placement.file) {
        (Some(MapBy::RankFile), path) => {
            let path = path.as_ref().context("expected --map-by rankfile:FILE=PATH")?;
            let slots = if placement.is_physical {
                Slots::Physical
            } else {
                Slots::Logical(placement.cpu())
            };
            let (hosts, processors) = rank_file::read(path, slots, &names)?.into_iter().unzip();
            Ok(Places { processors, ..in_sequence(options, hosts, "the rank file")? })
        }
        (Some(MapBy::Sequence), path) => {
            let hosts = path.as_deref().map_or_else(|| Ok(shared.to_vec()), hosts::read_file)?;
            in_sequence(
                options,
                hosts.into_iter().map(|host| host.name).collect(),
                "the sequence of hosts",
            )
        }
        (Some(MapBy::Indices(indices)), _) => {
            let host = |&index: &u32| {
                let error =
                    || format!("-rankmap: there is no host {index} in a list of {}", names.len());
                names.get(index as usize).map(|&name| name.to_owned()).with_context(error)
            };
            let count = total(options)?.max(indices.len());
            let hosts = indices.iter().cycle().take(count).map(host).collect::<Result<_>>()?;
            in_sequence(options, hosts, "-rankmap")
        }
        _ => distribute(options, shared),
    }
}

/// The programs take `hosts` in order. One without a count takes all that the others leave.
fn in_sequence(options: &Options, hosts: Vec<String>, source: &str) -> Result<Places> {
    let (wanted, known) = (total(options)?, hosts.len());
    let least = wanted + options.sections.iter().filter(|it| it.app.count == 0).count();
    ensure!(least <= known, "the job has {least} ranks, and {source} places only {known}");
    let (mut hosts, mut spare) = (hosts.into_iter(), known - least);
    let take = |count| match count {
        0 => hosts.by_ref().take(1 + std::mem::take(&mut spare)).collect(),
        count => hosts.by_ref().take(count as usize).collect(),
    };
    let hosts = options.sections.iter().map(|it| it.app.count).map(take).collect();
    Ok(Places { hosts, ..Places::default() })
}

fn total(options: &Options) -> Result<usize> {
    let total = options.sections.iter().map(|it| it.app.count as usize).sum();
    ensure!(total <= MAX_RANKS as usize, "a job has at most {MAX_RANKS} ranks");
    Ok(total)
}

fn distribute(options: &Options, shared: &[Host]) -> Result<Places> {
    let placement = &options.placement;
    let parts_of = |own: Option<Level>| parts(own.or(placement.level()).unwrap_or(Level::Core));
    let per_node = placement.per_node.map(|(each, level)| each.saturating_mul(parts(level)));
    let distribution = Distribution {
        per_node: per_node.or(placement.listed_cpus()),
        turn: match placement.map_by {
            Some(MapBy::Node) => Some(1),
            _ => placement.spans.then(|| parts_of(None)),
        },
        evens_out: options.launcher == Some(Launcher::OpenMpi),
    };
    // How many ranks in a row each host gets, where that differs from the order of mapping.
    let turn = match placement.rank_by {
        None => (distribution.evens_out && distribution.turn.is_none()).then_some(u32::MAX),
        Some(RankBy::Node) => Some(1),
        Some(RankBy::Span(level)) => Some(parts_of(level)),
        Some(RankBy::Slot | RankBy::Fill(_) | RankBy::Alternate(_)) => Some(u32::MAX),
    };
    let (mut free, mut taken) = (distribution.endless(shared), 0);
    let (mut places, mut total) = (Places::default(), 0);
    for app in options.sections.iter().map(|section| &section.app) {
        let own = own_hosts(app, Path::new(""))?;
        let own = own.map(|own| select(fill(own, options, app.hosts.is_none()), options));
        // Hosts that only the first program names serve the others too.
        let own = own.transpose()?.filter(|own| own != shared);
        let slots = distribution.slots(own.as_deref().unwrap_or(shared));
        let slots = slots.take(MAX_RANKS as usize + 1).count();
        let count = if app.count == 0 { slots } else { app.count as usize };
        total += count;
        ensure!(total <= MAX_RANKS as usize, "a job has at most {MAX_RANKS} ranks");
        let (hosts, needed) = match &own {
            Some(own) => (Vec::from_iter(distribution.endless(own).take(count)), count),
            None => {
                taken += count;
                (free.by_ref().take(count).collect(), taken)
            }
        };
        ensure!(
            needed <= slots || !placement.keeps_to_slots,
            "{needed} ranks do not fit into {slots} slots; add slots, or --oversubscribe"
        );
        let hosts = turn.map(|turn| placement::renumber(&hosts, turn)).unwrap_or(hosts);
        places.hosts.push(hosts.into_iter().map(str::to_owned).collect());
    }
    Ok(places)
}

/// How many such parts a node has. Every node is taken to be like this one.
fn parts(level: Level) -> u32 {
    if level == Level::Node { 1 } else { Machine::new().parts(level).len() as u32 }
}

/// Gives the hosts that have no count the slots that the command line's own launcher would.
fn fill(mut hosts: Vec<Host>, options: &Options, is_file: bool) -> Vec<Host> {
    let placement = &options.placement;
    match options.launcher {
        Some(Launcher::Intel) if !options.has_machinefile => {
            hosts::fill_if_all_uncounted(&mut hosts, || parts(Level::Core))
        }
        Some(Launcher::OpenMpi) if is_file => hosts::fill_uncounted(&mut hosts, || {
            (parts(placement.cpu()) / placement.width.unwrap_or(1)).max(1)
        }),
        _ => {}
    }
    hosts
}

/// Leaves hosts out, and sorts them, as the options say.
fn select(mut hosts: Vec<Host>, options: &Options) -> Result<Vec<Host>> {
    let placement = &options.placement;
    hosts.retain(|host| !(placement.skips_local && hosts::is_local(&host.name)));
    ensure!(!hosts.is_empty(), "no rank may run on this host, and there is no other");
    if let Some(descends) = placement.descends {
        hosts.sort_by_key(|host| if descends { u32::MAX - host.slots } else { host.slots });
    }
    if let Some(most) = placement.max_hosts {
        let names = placement::names(&hosts).into_iter().take(most as usize).map(str::to_owned);
        let names = HashSet::<String>::from_iter(names);
        hosts.retain(|host| names.contains(&host.name));
    }
    Ok(hosts)
}

/// The hosts of a command line that names none.
fn default_hosts(slurm: Option<&[Host]>, options: &Options) -> Result<Vec<Host>> {
    let slurm = slurm.filter(|_| !options.ignores_scheduler);
    if let Some((variable, hosts)) = scheduler::chosen_by_user(|| parts(Level::Core))? {
        // A variable left in a login script must not take a job to nodes that it was not given.
        match slurm.and_then(|nodes| hosts.iter().find(|host| !host.is_among(nodes))) {
            Some(Host { name, .. }) => {
                tell(format_args!("ignoring {variable}, since {name} is not in this Slurm job"))
            }
            None => return Ok(hosts),
        }
    }
    if let Some(nodes) = slurm {
        return Ok(nodes.to_vec());
    }
    let allocation = if options.ignores_scheduler { None } else { scheduler::other()? };
    // Counting the cores takes as long as a short job, so it is left out where it changes no rank.
    let needs_slots =
        options.placement.keeps_to_slots || options.sections.iter().any(|it| it.app.count == 0);
    match (allocation, &options.default_hostfile) {
        (Some(nodes), _) => Ok(nodes),
        (_, Some(path)) => Ok(fill(hosts::read_file(path)?, options, true)),
        _ if needs_slots => Ok(fill(vec![Host::local()], options, true)),
        _ => Ok(vec![Host::local()]),
    }
}
