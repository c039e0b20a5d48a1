//! Starting an agent on another host, by `srun` inside a Slurm allocation and by `ssh` elsewhere.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrule_base::VERSION;
use ferrule_base::settings::launch::SSH;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::mpiexec::keepalive::Keepalive;
use crate::mpiexec::link::{self, Receiver};
use crate::mpiexec::protocol::{Order, Report};
use crate::mpiexec::{AGENT_FLAG, clock, hosts, signals};

/// What `srun` needs to find its job. The rest of Slurm's variables would act as options.
const FOR_SRUN: [&str; 5] =
    ["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME"];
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
const TIME_TO_HANG_UP: Duration = Duration::from_millis(500);

/// How hosts are reached.
pub struct Reach {
    by_slurm: HashSet<String>,
    ssh: String,
}

impl Reach {
    pub fn new(by_slurm: HashSet<String>, ssh: Option<String>) -> Self {
        Self { by_slurm, ssh: ssh.unwrap_or_else(|| SSH.get().clone()) }
    }

    /// The command that runs an agent on `host`. This program has the same path there.
    pub fn command(&self, host: &str) -> io::Result<Command> {
        let program = std::env::current_exe()?;
        let same = || self.by_slurm.iter().find(|node| hosts::is_same(node, host));
        let mut command;
        if let Some(node) = self.by_slurm.get(host).or_else(same) {
            command = Command::new("srun");
            command.args(SRUN_OPTIONS).arg(format!("--nodelist={node}")).arg(program);
            let is_option = |name: &OsString| {
                [&b"SLURM_"[..], b"SRUN_"].iter().any(|prefix| name.as_bytes().starts_with(prefix))
                    && !FOR_SRUN.iter().any(|needed| name == needed)
            };
            for name in std::env::vars_os().map(|(name, _)| name).filter(is_option) {
                command.env_remove(name);
            }
        } else {
            let mut words = self.ssh.split_whitespace();
            command = Command::new(words.next().unwrap_or("ssh"));
            command.args(words).arg(host).arg("exec").arg(quoted(&program));
        }
        command.arg(AGENT_FLAG);
        Ok(command)
    }
}

/// One word for the remote shell. Nothing else of the user's passes through it.
fn quoted(path: &Path) -> OsString {
    let pieces = Vec::from_iter(path.as_os_str().as_bytes().split(|&byte| byte == b'\''));
    OsString::from_vec([b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat())
}

/// A running `ssh` or `srun`, as the head holds it.
#[derive(Clone)]
pub struct Call {
    group: Pid,
    is_ringing: Arc<AtomicBool>,
}

/// The same, as the thread that listens to it holds it.
pub struct Line {
    host: String,
    call: Call,
    child: Child,
    reports: Receiver<Report>,
    complaints: ChildStderr,
}

impl Call {
    pub fn dial(host: &str, mut command: Command) -> io::Result<(Self, mpsc::Sender<Order>, Line)> {
        signals::detach(&mut command);
        let started =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| {
            io::Error::other(format!("cannot run {:?}: {error}", command.get_program()))
        })?;
        let (Some(input), Some(output), Some(complaints)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are pipes");
        };
        let peer_timeout = link::peer_timeout();
        let orders = link::sender(input, peer_timeout)?;
        // If this fails, the listener learns why.
        let _ = orders.send(Order::Hello { peer_timeout });
        let call =
            Self { group: Pid::from_raw(child.id() as i32), is_ringing: Arc::new(true.into()) };
        let reports = Receiver::new(output);
        Ok((call.clone(), orders, Line { host: host.to_owned(), call, child, reports, complaints }))
    }

    pub fn is_ringing(&self) -> bool {
        self.is_ringing.load(Ordering::Relaxed)
    }

    /// Whether the kernel has stopped the command for using the terminal from the background.
    fn wants_terminal(&self) -> bool {
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let status = waitid(Id::Pid(self.group), flags);
        matches!(status, Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)))
    }

    /// Hangs up, unless the agent answers soon. One that does is then seen off in good order.
    pub fn give_up(&self) {
        let Self { group, is_ringing } = self.clone();
        if is_ringing.load(Ordering::Relaxed) {
            std::thread::spawn(move || {
                std::thread::sleep(TIME_TO_HANG_UP);
                if is_ringing.load(Ordering::Relaxed) {
                    let _ = killpg(group, Signal::SIGKILL);
                }
            });
        }
    }
}

impl Line {
    /// Passes the agent's reports on until they end, and returns why they did.
    pub fn converse(self, pass_on: impl Fn(Report)) -> String {
        let Self { host, call, mut child, mut reports, complaints } = self;
        let (sender, last_complaint) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(last_line(complaints))));
        // A slow login or file server looks like a dead host, so `ssh` or `srun` judges which it is.
        let peer_timeout = link::peer_timeout();
        let mut notice_due = Some(clock::now() + peer_timeout);
        let version = reports.agent_version(|| {
            if notice_due.take_if(|due| *due <= clock::now()).is_some() {
                let seconds = peer_timeout.as_secs();
                pass_on(Report::Notice(format!("still waiting for {host} after {seconds} s")));
            }
            match call.wants_terminal() {
                true => Err(io::Error::other("the login asks a question; it must need no answer")),
                false => Ok(()),
            }
        });
        call.is_ringing.store(false, Ordering::Relaxed);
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
        let has_hung_up = error.kind() == io::ErrorKind::UnexpectedEof;
        let complaint =
            has_hung_up.then(|| last_complaint.recv_timeout(TIME_TO_HANG_UP).ok()?).flatten();
        let _ = killpg(call.group, Signal::SIGKILL);
        let _ = child.wait();
        let cause = match has_hung_up {
            true => complaint.unwrap_or("the agent of mpiexec there has ended".to_owned()),
            false => error.to_string(),
        };
        format!("{what} {host}: {cause}")
    }
}

/// Succeeds if the agent stays after the job, and so its `srun` must too.
fn listen(reports: &mut Receiver<Report>, pass_on: impl Fn(Report)) -> io::Result<()> {
    let keepalive = reports.keepalive.insert(Keepalive::new(link::peer_timeout())).clone();
    loop {
        match reports.receive()? {
            // The job can run without it.
            Report::Listening(invitation) => drop(keepalive.connect(invitation)),
            Report::Staying => return Ok(()),
            report => pass_on(report),
        }
    }
}

fn last_line(stream: ChildStderr) -> Option<String> {
    let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    let lines = lines.map(|line| String::from_utf8_lossy(&line).trim().to_owned());
    lines.filter(|line| !line.is_empty()).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_path_survives_a_shell() {
        let path = "/a b/it's/$HOME/`x`/\"q\"\\";
        let mut script = OsString::from("printf %s ");
        script.push(quoted(Path::new(path)));
        let output = Command::new("sh").arg("-c").arg(script).output().unwrap();
        assert_eq!(output.stdout, path.as_bytes());
    }
}
