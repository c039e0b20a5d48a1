//! From what the user or a parent asks for, to a host and a program for each rank.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferrule_base::host_name;
use ferrule_pmi::environment::{self, PARENT_PORT};
use ferrule_pmi::spawn::{App, SpawnMessage};

use super::bootstrap::Bootstrap;
use super::gpus;
use super::places::{self, Places, own_hosts};
use crate::mpiexec::binding::{BindTo, Binding, Selection};
use crate::mpiexec::hosts::{self, Host, MAX_RANKS, scheduler};
use crate::mpiexec::options::{Options, Readers, Section};
use crate::mpiexec::placement::{self, Distribution};
use crate::mpiexec::protocol::{NamePatterns, Program, Variables};

/// Variables that describe a host or a login, and so stay as each agent finds them.
const OF_THE_HOST: &[&str] = &[
    "HOSTNAME",
    "HOST",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "KRB5CCNAME",
    "SLURMD_NODENAME",
    "SLURM_NODEID",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_JOB_GPUS",
    "SLURM_TOPOLOGY_ADDR",
];

pub struct Plan {
    pub programs: Vec<Program>,
    /// Each rank's host, and the index of its program.
    pub places: Vec<(String, u32)>,
    pub readers: Readers,
    pub gpus_per_rank: Option<u16>,
    pub reports_bindings: bool,
    /// The first of these that has an entry binds a node's ranks.
    by_rank: Vec<Selection>,
    by_host: HashMap<String, Binding>,
    by_program: Vec<Binding>,
}

pub struct Planner {
    /// For ranks that are given no hosts of their own.
    hosts: Vec<Host>,
    allocation: Vec<Host>,
    universe_size: Option<u32>,
}

impl Planner {
    pub fn new(options: &Options) -> Result<Self> {
        let allocation = scheduler::slurm()?;
        let hosts = places::shared_hosts(options, allocation.as_deref())?;
        let universe_size = options.universe_size.or(environment::read("MPIEXEC_UNIVERSE_SIZE"));
        Ok(Self { hosts, allocation: allocation.unwrap_or_default(), universe_size })
    }

    pub fn bootstrap(&self, options: &Options) -> Bootstrap {
        let by_slurm = self.allocation.iter().filter(|_| !options.prefer_ssh);
        let by_slurm = by_slurm.map(|host| host.name.clone()).collect();
        Bootstrap::new(by_slurm, options.ssh.as_deref(), &options.ssh_args)
    }

    /// Keeps spawned ranks off a host that is lost, if there is another.
    pub fn avoid(&mut self, lost: &str) {
        let is_other = |host: &Host| !hosts::is_same(&host.name, lost);
        if self.hosts.iter().any(is_other) {
            self.hosts.retain(is_other);
        }
    }

    pub fn universe_size(&self) -> u32 {
        let slots = || self.hosts.iter().fold(0, |sum: u32, host| sum.saturating_add(host.slots));
        self.universe_size.unwrap_or_else(slots).min(i32::MAX as u32)
    }

    pub fn command_line(&self, options: &Options) -> Result<Plan> {
        let placement = &options.placement;
        let Places { hosts, processors } = places::place(options, &self.hosts)?;
        let own = |host: &Host| {
            Some((host.name.clone(), placement.binding(Some(host.binding.as_ref()?))?))
        };
        let is_unbound = placement.bind_to == Some(BindTo::Fixed(Binding::Unbound));
        let mut plan = Plan {
            readers: options.readers.clone(),
            gpus_per_rank: options.gpus_per_rank,
            reports_bindings: options.reports_bindings,
            by_rank: if is_unbound { Vec::new() } else { processors },
            by_host: self.hosts.iter().filter_map(own).collect(),
            ..Plan::empty()
        };
        let binding = placement.binding(placement.bind_to.as_ref());
        for (Section { app, filter, pinning }, hosts) in options.sections.iter().zip(hosts) {
            // The folder that we run in may have been deleted.
            let origin = std::env::current_dir()
                .or_else(|error| app.wdir.clone().filter(|wdir| wdir.is_absolute()).ok_or(error));
            let origin = origin.context("cannot tell the working folder; name one with -wdir")?;
            let inherited = environment::inheritable().filter(|(name, _)| {
                filter.only.as_ref().is_none_or(|only| only.matches(name))
                    && !filter.excluded.matches(name)
            });
            let env = Vec::from_iter(portable(inherited).chain(options.env.iter().cloned()));
            let program =
                Program { excluded: filter.excluded.clone(), ..program(app, &env, &origin) };
            let binding = binding.as_ref().or(pinning.as_ref()).cloned().unwrap_or_default();
            plan.add(program, binding, hosts.iter().map(String::as_str))?;
        }
        Ok(plan)
    }

    /// `load` tells how many ranks a host runs. Free slots near the parent are used first.
    pub fn spawned(
        &self,
        message: SpawnMessage,
        parent_host: &str,
        load: impl Fn(&str) -> u32,
    ) -> Result<Plan> {
        let SpawnMessage { request, folder, env } = message;
        let env =
            Vec::from_iter(portable(env).chain([(PARENT_PORT.into(), request.parent_port.into())]));
        let mut hosts = self.hosts.clone();
        hosts.sort_by_cached_key(|host| {
            host.name != parent_host && !(parent_host == host_name() && hosts::is_local(&host.name))
        });
        let mut shared = placement::around_load(&hosts, load);
        let mut plan = Plan::empty();
        for app in &request.apps {
            let (count, program) = (app.count as usize, program(app, &env, &folder));
            // The parents occupy the processors that spawned ranks would be bound to.
            let binding = Binding::Unbound;
            match own_hosts(app, &folder)? {
                Some(own) => {
                    plan.add(program, binding, Distribution::default().endless(&own).take(count))?
                }
                None => plan.add(program, binding, shared.by_ref().take(count))?,
            }
        }
        ensure!(!plan.places.is_empty(), "no process was asked for");
        Ok(plan)
    }
}

impl Plan {
    fn empty() -> Self {
        Self {
            programs: Vec::new(),
            places: Vec::new(),
            readers: Readers::none(),
            gpus_per_rank: None,
            reports_bindings: false,
            by_rank: Vec::new(),
            by_host: HashMap::new(),
            by_program: Vec::new(),
        }
    }

    fn add<'a>(
        &mut self,
        program: Program,
        binding: Binding,
        hosts: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let index = self.programs.len() as u32;
        self.places.extend(hosts.take(MAX_RANKS as usize + 1).map(|host| (host.to_owned(), index)));
        ensure!(self.places.len() <= MAX_RANKS as usize, "a job has at most {MAX_RANKS} ranks");
        self.programs.push(program);
        self.by_program.push(binding);
        Ok(())
    }

    /// The binding of the node that has these ranks, each with the index of its program.
    pub fn binding(&self, ranks: &[(u32, u32)]) -> Binding {
        if !self.by_rank.is_empty() {
            let items = ranks.iter().map(|&(rank, _)| self.by_rank[rank as usize].clone());
            return Binding::Listed { items: items.collect(), repeats: false };
        }
        let (host, program) = &self.places[ranks[0].0 as usize];
        self.by_host.get(host).unwrap_or(&self.by_program[*program as usize]).clone()
    }
}

fn program(app: &App, env: &Variables, origin: &Path) -> Program {
    Program {
        name: app.program.clone(),
        args: app.args.clone(),
        env: [&env[..], &app.env].concat(),
        excluded: NamePatterns::default(),
        origin: origin.to_owned(),
        wdir: app.wdir.clone(),
        path: app.path.clone(),
    }
}

fn portable(
    env: impl IntoIterator<Item = (OsString, OsString)>,
) -> impl Iterator<Item = (OsString, OsString)> {
    let mut env = Vec::from_iter(env);
    gpus::drop_this_nodes(&mut env);
    env.into_iter().filter(|(name, _)| !OF_THE_HOST.iter().any(|fixed| name == fixed))
}
