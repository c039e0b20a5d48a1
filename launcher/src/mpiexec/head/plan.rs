//! From what the user or a parent asks for, to a host and a program for each rank.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferrule_base::host_name;
use ferrule_pmi::environment::{self, PARENT_PORT};
use ferrule_pmi::spawn::{App, SpawnMessage};

use super::remote::Bootstrap;
use crate::mpiexec::agent::binding::Machine;
use crate::mpiexec::hosts::{self, Host, MAX_RANKS, scheduler};
use crate::mpiexec::options::Options;
use crate::mpiexec::placement::{self, Distribution};
use crate::mpiexec::protocol::{Binding, Level, Program, Variables};
use crate::mpiexec::tell;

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
    "SLURM_TOPOLOGY_ADDR",
];

pub struct Plan {
    pub programs: Vec<Program>,
    /// Each rank's host, and the index of its program.
    pub places: Vec<(String, u32)>,
    pub binding: Binding,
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
        let first_programs = options.apps.first().and_then(|app| app.hosts.as_deref());
        let hosts = match (&options.hosts, first_programs) {
            (Some(hosts), _) => hosts.clone(),
            (_, Some(list)) => hosts::parse_list(list)?,
            _ => default_hosts(allocation.as_deref(), options)?,
        };
        let universe_size = options.universe_size.or(environment::read("MPIEXEC_UNIVERSE_SIZE"));
        Ok(Self { hosts, allocation: allocation.unwrap_or_default(), universe_size })
    }

    pub fn bootstrap(&self, options: &Options) -> Bootstrap {
        let by_slurm = self.allocation.iter().filter(|_| !options.prefer_ssh);
        Bootstrap::new(by_slurm.map(|host| host.name.clone()).collect(), options.ssh.clone())
    }

    pub fn universe_size(&self) -> u32 {
        let slots = || self.hosts.iter().fold(0, |sum: u32, host| sum.saturating_add(host.slots));
        self.universe_size.unwrap_or_else(slots).min(i32::MAX as u32)
    }

    pub fn command_line(&self, options: &Options) -> Result<Plan> {
        let origin = std::env::current_dir().context("cannot tell the working folder")?;
        let is_listed = |name: &OsString| {
            options
                .env_list
                .as_ref()
                .is_none_or(|list| list.iter().any(|listed| name == listed.as_str()))
        };
        let inherited = environment::inheritable().filter(|(name, _)| is_listed(name));
        let env = Vec::from_iter(portable(inherited).chain(options.env.iter().cloned()));
        let per_node = options.per_part.map(|(each, part)| each.saturating_mul(parts(part)));
        let distribution = Distribution {
            per_node: per_node.or(options.distribution.per_node),
            ..options.distribution
        };
        let mut shared = distribution.endless(&self.hosts);
        let mut plan = Plan { programs: Vec::new(), places: Vec::new(), binding: options.binding };
        for app in &options.apps {
            let own = own_hosts(app, &origin)?;
            let slots = || {
                distribution
                    .slots(own.as_ref().unwrap_or(&self.hosts))
                    .take(MAX_RANKS as usize + 1)
                    .count()
            };
            let count = if app.count == 0 { slots() } else { app.count as usize };
            match &own {
                // Hosts that only the first program names serve the others too.
                Some(own) if *own != self.hosts => {
                    plan.add(app, &env, &origin, distribution.endless(own).take(count))?
                }
                _ => plan.add(app, &env, &origin, shared.by_ref().take(count))?,
            }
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
        // Spawned ranks are not bound, since the parents occupy the processors that they would get.
        let binding = Binding { unbound: true, ..Binding::default() };
        let mut plan = Plan { programs: Vec::new(), places: Vec::new(), binding };
        for app in &request.apps {
            let count = app.count as usize;
            match own_hosts(app, &folder)? {
                Some(own) => {
                    plan.add(app, &env, &folder, Distribution::default().endless(&own).take(count))?
                }
                None => plan.add(app, &env, &folder, shared.by_ref().take(count))?,
            }
        }
        ensure!(!plan.places.is_empty(), "no process was asked for");
        Ok(plan)
    }
}

impl Plan {
    fn add<'a>(
        &mut self,
        app: &App,
        env: &Variables,
        origin: &Path,
        hosts: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let index = self.programs.len() as u32;
        self.places.extend(hosts.take(MAX_RANKS as usize + 1).map(|host| (host.to_owned(), index)));
        ensure!(self.places.len() <= MAX_RANKS as usize, "a job has at most {MAX_RANKS} ranks");
        self.programs.push(Program {
            name: app.program.clone(),
            args: app.args.clone(),
            env: [&env[..], &app.env].concat(),
            origin: origin.to_owned(),
            wdir: app.wdir.clone(),
            path: app.path.clone(),
        });
        Ok(())
    }
}

/// How many such parts a node has. Every node is taken to be like this one.
fn parts(level: Level) -> u32 {
    Machine::new().parts(level).len() as u32
}

/// The hosts of a command line that names none.
fn default_hosts(slurm: Option<&[Host]>, options: &Options) -> Result<Vec<Host>> {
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
    match (scheduler::other()?, &options.default_hostfile) {
        (Some(nodes), _) => Ok(nodes),
        (_, Some(path)) => hosts::read_file(path),
        _ => Ok(vec![Host::local()]),
    }
}

fn own_hosts(app: &App, origin: &Path) -> Result<Option<Vec<Host>>> {
    let from_file = || app.hostfile.as_ref().map(|path| hosts::read_file(&origin.join(path)));
    app.hosts.as_deref().map(hosts::parse_list).or_else(from_file).transpose()
}

fn portable(
    env: impl IntoIterator<Item = (OsString, OsString)>,
) -> impl Iterator<Item = (OsString, OsString)> {
    env.into_iter().filter(|(name, _)| !OF_THE_HOST.iter().any(|fixed| name == fixed))
}
