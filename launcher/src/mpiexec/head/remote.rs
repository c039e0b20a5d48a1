//! Starting an agent on another host, by `srun` inside a Slurm allocation and by `ssh` elsewhere.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrule_base::settings::launch::SSH;
use ferrule_base::{VERSION, host_name};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::gpus;
use crate::mpiexec::control::{self, Receiver};
use crate::mpiexec::hosts::scheduler::variable;
use crate::mpiexec::keepalive::Keepalive;
use crate::mpiexec::protocol::{Order, Report};
use crate::mpiexec::{AGENT_FLAG, OWN_PATH, clock, hosts, signals};

/// How the names start of what `srun` needs to find its job and to prove its user. The rest of
/// Slurm's variables would act as options.
const FOR_SRUN: [&str; 6] =
    ["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_JWT", "SLURM_SACK_"];
const SRUN_OPTIONS: [&str; 7] = [
    "--overlap",
    "--mpi=none",
    "--cpu-bind=none",
    "--nodes=1",
    "--ntasks=1",
    "--export=ALL",
    "--quiet",
];

/// How long `ssh` or `srun` gets to finish what it is doing, once we are done with it.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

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

    /// The command that runs an agent on `host`. This program has the same path there.
    pub fn command(&self, host: &str) -> io::Result<Command> {
        let program = OWN_PATH.as_ref().ok_or(io::Error::other("/proc does not tell our path"))?;
        let mut command;
        if let Some(node) = self.slurm_node(host) {
            command = Command::new("srun");
            command.args(SRUN_OPTIONS).arg(format!("--nodelist={node}"));
            command.args(self.gres.get(node).map(|gres| format!("--gres={gres}"))).arg(program);
            let is_option = |name: &OsString| {
                [&b"SLURM_"[..], b"SRUN_"].iter().any(|prefix| name.as_bytes().starts_with(prefix))
                    && !FOR_SRUN.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
            };
            for name in std::env::vars_os().map(|(name, _)| name).filter(is_option) {
                command.env_remove(name);
            }
        } else {
            let mut words = self.ssh.split_whitespace();
            command = Command::new(words.next().unwrap_or("ssh"));
            // Only this path passes through the remote shell.
            let quoted = shlex::bytes::try_quote(program.as_os_str().as_bytes());
            let quoted = quoted.expect("a path holds no NUL");
            command.args(words).arg(host).arg("exec").arg(OsStr::from_bytes(&quoted));
        }
        command.arg(AGENT_FLAG);
        Ok(command)
    }
}

fn is_started_by_slurm() -> bool {
    variable("SLURMD_NODENAME").is_some()
}

/// The head's handle on the `ssh` or `srun` that runs an agent.
#[derive(Clone)]
pub struct RemoteShell {
    group: Pid,
    is_connecting: Arc<AtomicBool>,
}

/// The output of that command, for the thread that reads the agent's reports.
pub struct ReportReader {
    host: String,
    shell: RemoteShell,
    child: Child,
    reports: Receiver<Report>,
    stderr: ChildStderr,
}

impl RemoteShell {
    pub fn start(
        host: &str,
        mut command: Command,
    ) -> io::Result<(Self, mpsc::Sender<Order>, ReportReader)> {
        signals::detach(&mut command);
        let started =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| {
            io::Error::other(format!("cannot run {:?}: {error}", command.get_program()))
        })?;
        let (Some(input), Some(output), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are pipes");
        };
        let peer_timeout = control::peer_timeout();
        let orders = control::sender(input, peer_timeout)?;
        // If this fails, the thread that reads the reports finds the cause.
        let _ = orders.send(Order::Hello { peer_timeout });
        let shell =
            Self { group: Pid::from_raw(child.id() as i32), is_connecting: Arc::new(true.into()) };
        let reports = Receiver::new(output);
        Ok((
            shell.clone(),
            orders,
            ReportReader { host: host.to_owned(), shell, child, reports, stderr },
        ))
    }

    pub fn is_connecting(&self) -> bool {
        self.is_connecting.load(Ordering::Relaxed)
    }

    /// Whether the kernel has stopped the command for using the terminal from the background.
    fn wants_terminal(&self) -> bool {
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let status = waitid(Id::Pid(self.group), flags);
        matches!(status, Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)))
    }

    /// Kills the command unless its agent answers soon. One that answers gets `Order::Finish`.
    pub fn cancel(&self) {
        let Self { group, is_connecting } = self.clone();
        if is_connecting.load(Ordering::Relaxed) {
            std::thread::spawn(move || {
                std::thread::sleep(TIME_TO_EXIT);
                if is_connecting.load(Ordering::Relaxed) {
                    let _ = killpg(group, Signal::SIGKILL);
                }
            });
        }
    }
}

impl ReportReader {
    /// Passes the agent's reports on until they end, and returns why they did.
    pub fn relay(self, pass_on: impl Fn(Report)) -> String {
        let Self { host, shell, mut child, mut reports, stderr } = self;
        let (sender, last_error_line) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(last_line(stderr))));
        // A slow login or file server looks like a dead host, so `ssh` or `srun` judges which it is.
        let peer_timeout = control::peer_timeout();
        let mut notice_due = Some(clock::now() + peer_timeout);
        let version = reports.agent_version(|| {
            if notice_due.take_if(|due| *due <= clock::now()).is_some() {
                let seconds = peer_timeout.as_secs();
                pass_on(Report::Notice(format!("still waiting for {host} after {seconds} s")));
            }
            match shell.wants_terminal() {
                true => Err(io::Error::other("the login asks a question; it must need no answer")),
                false => Ok(()),
            }
        });
        shell.is_connecting.store(false, Ordering::Relaxed);
        let (what, error) = match version {
            Ok(version) if version == VERSION => match listen(&mut reports, pass_on) {
                Ok(()) => return format!("{host} has finished"),
                Err(error) => ("lost", error),
            },
            Ok(version) => (
                "cannot use",
                io::Error::other(format!("it has Ferrule {version}, and this host has {VERSION}")),
            ),
            Err(error) => ("cannot reach", error),
        };
        let has_exited = error.kind() == io::ErrorKind::UnexpectedEof;
        let error_line =
            has_exited.then(|| last_error_line.recv_timeout(TIME_TO_EXIT).ok()?).flatten();
        let _ = killpg(shell.group, Signal::SIGKILL);
        let _ = child.wait();
        let cause = match has_exited {
            true => error_line.unwrap_or("the agent of mpiexec there has ended".to_owned()),
            false => error.to_string(),
        };
        format!("{what} {host}: {cause}")
    }
}

/// Returns `Ok` only if the agent outlives the job, in which case its `srun` must not be killed.
fn listen(reports: &mut Receiver<Report>, pass_on: impl Fn(Report)) -> io::Result<()> {
    let keepalive = reports.keepalive.insert(Keepalive::new(control::peer_timeout())).clone();
    loop {
        match reports.receive()? {
            // The job can run without the keep-alive connection.
            Report::Listening(address) => drop(keepalive.connect(address)),
            Report::KeepsStepOpen => return Ok(()),
            report => pass_on(report),
        }
    }
}

fn last_line(stream: ChildStderr) -> Option<String> {
    let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    let lines = lines.map(|line| String::from_utf8_lossy(&line).trim().to_owned());
    lines.filter(|line| !line.is_empty()).last()
}
