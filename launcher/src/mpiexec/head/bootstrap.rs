//! Starting an agent on another host, by `srun` inside a Slurm allocation and by `ssh` elsewhere.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use ferrule_base::host_name;
use ferrule_base::settings::launch::SSH;

use super::gpus;
use crate::mpiexec::hosts::scheduler::variable;
use crate::mpiexec::protocol::CommandLine;
use crate::mpiexec::{AGENT_FLAG, DIALING_AGENT_FLAG, OWN_PATH, hosts};

/// How the names start of what `srun` needs to find its job and to prove its user. The rest of
/// Slurm's variables would act as options.
const FOR_SRUN: [&str; 6] =
    ["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_JWT", "SLURM_SACK_"];
const SRUN_OPTIONS: [&str; 5] =
    ["--overlap", "--mpi=none", "--cpu-bind=none", "--export=ALL", "--quiet"];
/// So that each node has one agent, and outlives the others.
const SHARED_STEP_OPTIONS: [&str; 5] =
    ["--ntasks-per-node=1", "--input=all", "--no-kill", "--kill-on-bad-exit=0", "--wait=0"];

/// Chooses the command that starts the agent of each host.
pub struct Bootstrap {
    by_slurm: HashSet<String>,
    /// The value of `--gres` for each node that needs one.
    gres: HashMap<String, String>,
    ssh: String,
}

impl Bootstrap {
    pub fn new(by_slurm: HashSet<String>, ssh: Option<&str>, ssh_args: &str) -> Self {
        let ssh = format!("{} {ssh_args}", ssh.unwrap_or_else(|| SSH.get()));
        let mut bootstrap = Self { by_slurm, gres: HashMap::new(), ssh };
        let has_steps = bootstrap.by_slurm.len() > 1 || !is_started_by_slurm();
        if has_steps && gpus::are_counted_by_job_or_task() || bootstrap.is_beside_job() {
            bootstrap.gres = gpus::by_node();
        }
        bootstrap
    }

    /// Slurm's name for `host`, if `srun` is to start its agent.
    pub fn slurm_node(&self, host: &str) -> Option<&String> {
        let is_it = |node: &&String| {
            hosts::is_same(node, host) || host == host_name() && hosts::is_local(node)
        };
        self.by_slurm.get(host).or_else(|| self.by_slurm.iter().find(is_it))
    }

    /// Whether we run on one of the job's nodes, but outside it, as the command of `salloc` may.
    fn is_beside_job(&self) -> bool {
        !is_started_by_slurm() && self.slurm_node(host_name()).is_some()
    }

    /// Whether this host's ranks would lack the job's GPUs as our own children.
    pub fn needs_local_step(&self) -> bool {
        !self.gres.is_empty() && self.is_beside_job()
    }

    pub fn is_in_batch_script(&self) -> bool {
        is_started_by_slurm()
            && variable("SLURM_STEP_ID").is_none()
            && self.slurm_node(host_name()).is_some()
    }

    /// What an agent's step on a node of Slurm's has to ask for.
    pub fn gres(&self, node: &str) -> Option<String> {
        self.gres.get(node).cloned()
    }

    /// The command that runs an agent on `host`. This program has the same path there.
    pub fn command(&self, host: &str) -> io::Result<Command> {
        let Some(node) = self.slurm_node(host) else { return Ok(self.ssh_line(host)?.command()) };
        let mut command = self.srun(&[node]);
        command.arg(own_path()?).arg(AGENT_FLAG);
        Ok(command)
    }

    /// The command that runs an agent on each of Slurm's `nodes`, whose [`Self::gres`] is the same.
    pub fn shared_step(&self, nodes: &[&str]) -> io::Result<Command> {
        let mut command = self.srun(nodes);
        command.args(SHARED_STEP_OPTIONS).arg(own_path()?).arg(DIALING_AGENT_FLAG);
        Ok(command)
    }

    fn srun(&self, nodes: &[&str]) -> Command {
        let (mut command, count) = (Command::new("srun"), nodes.len());
        command.args(SRUN_OPTIONS).args([format!("--nodes={count}"), format!("--ntasks={count}")]);
        command.arg(format!("--nodelist={}", nodes.join(",")));
        command.args(self.gres(nodes[0]).map(|gres| format!("--gres={gres}")));
        let is_option = |name: &OsString| {
            [&b"SLURM_"[..], b"SRUN_"].iter().any(|prefix| name.as_bytes().starts_with(prefix))
                && !FOR_SRUN.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
        };
        for name in std::env::vars_os().map(|(name, _)| name).filter(is_option) {
            command.env_remove(name);
        }
        command
    }

    pub fn ssh_line(&self, host: &str) -> io::Result<CommandLine> {
        let mut words = self.ssh.split_whitespace();
        let program = words.next().unwrap_or("ssh").into();
        // Only this path passes through the remote shell.
        let quoted = shlex::bytes::try_quote(own_path()?.as_os_str().as_bytes());
        let quoted = quoted.expect("a path holds no NUL");
        let args = words.chain([host, "exec"]).map(OsStr::new);
        let args = args.chain([OsStr::from_bytes(&quoted), OsStr::new(AGENT_FLAG)]);
        Ok(CommandLine { program, args: args.map(OsString::from).collect() })
    }
}

fn own_path() -> io::Result<&'static Path> {
    OWN_PATH.as_deref().ok_or(io::Error::other("/proc does not tell our path"))
}

fn is_started_by_slurm() -> bool {
    variable("SLURMD_NODENAME").is_some()
}
