//! A parent's connection to one agent: the streams of the `ssh` or `srun` that runs it, or the socket
//! that it has dialed.

use std::io::{self, BufRead, BufReader};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrule_base::VERSION;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::control::{self, Receiver};
use super::keepalive::Keepalive;
use super::protocol::{Order, Report};
use super::{clock, signals};

/// How long `ssh` or `srun` gets to finish what it is doing, once we are done with it.
pub const TIME_TO_EXIT: Duration = Duration::from_millis(500);

/// Runs the command that starts an agent, which gets `orders`.
pub fn start(
    host: &str,
    mut command: Command,
    orders: mpsc::Receiver<Order>,
) -> io::Result<ReportReader> {
    signals::detach(&mut command);
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| {
        io::Error::other(format!("cannot run {:?}: {error}", command.get_program()))
    })?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
    send_orders(input.into(), orders)?;
    let shell = RemoteShell {
        group: Pid::from_raw(child.id() as i32),
        is_connecting: Arc::new(true.into()),
    };
    let (host, reports) = (host.to_owned(), Receiver::new(output));
    Ok(ReportReader { host, carrier: Carrier::Command(shell, child), reports })
}

/// As [`start`], for an agent that has dialed.
pub fn accept(
    host: &str,
    socket: TcpStream,
    orders: mpsc::Receiver<Order>,
) -> io::Result<ReportReader> {
    send_orders(socket.try_clone()?.into(), orders)?;
    let (host, reports) = (host.to_owned(), Receiver::new(socket.try_clone()?));
    Ok(ReportReader { host, carrier: Carrier::Socket(socket), reports })
}

fn send_orders(to: OwnedFd, orders: mpsc::Receiver<Order>) -> io::Result<()> {
    let peer_timeout = control::peer_timeout();
    control::send_all(to, peer_timeout, Some(Order::Hello { peer_timeout }), orders)
}

/// A handle on the `ssh` or `srun` that runs an agent.
#[derive(Clone)]
pub struct RemoteShell {
    group: Pid,
    is_connecting: Arc<AtomicBool>,
}

/// For the thread that reads the agent's reports.
pub struct ReportReader {
    host: String,
    carrier: Carrier,
    reports: Receiver<Report>,
}

enum Carrier {
    Command(RemoteShell, Child),
    Socket(TcpStream),
}

impl RemoteShell {
    pub fn is_connecting(&self) -> bool {
        self.is_connecting.load(Ordering::Relaxed)
    }

    /// Whether the kernel has stopped the command for using the terminal from the background.
    fn wants_terminal(&self) -> bool {
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let status = waitid(Id::Pid(self.group), flags);
        matches!(status, Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)))
    }

    pub fn kill(&self) {
        _ = killpg(self.group, Signal::SIGKILL);
    }

    /// Kills the command unless its agent answers soon. One that answers gets `Order::Finish`.
    pub fn cancel(&self) {
        let shell = self.clone();
        if shell.is_connecting() {
            std::thread::spawn(move || {
                std::thread::sleep(TIME_TO_EXIT);
                if shell.is_connecting() {
                    shell.kill();
                }
            });
        }
    }
}

impl ReportReader {
    pub fn shell(&self) -> Option<RemoteShell> {
        if let Carrier::Command(shell, _) = &self.carrier { Some(shell.clone()) } else { None }
    }

    /// Passes the agent's reports on until they end, and returns why they did.
    pub fn relay(self, pass_on: impl Fn(Report)) -> String {
        let (shell, Self { host, mut carrier, mut reports }) = (self.shell(), self);
        let stderr =
            if let Carrier::Command(_, child) = &mut carrier { child.stderr.take() } else { None };
        let last_error_line = stderr.map(|stderr| {
            let (sender, line) = mpsc::channel();
            std::thread::spawn(move || drop(sender.send(last_line(stderr))));
            line
        });
        // A slow login or file server looks like a dead host, so `ssh` or `srun` judges which it is.
        let peer_timeout = control::peer_timeout();
        let mut notice_due = Some(clock::now() + peer_timeout);
        let version = reports.agent_version(|| {
            if notice_due.take_if(|due| *due <= clock::now()).is_some() {
                let seconds = peer_timeout.as_secs();
                pass_on(Report::Notice(format!("still waiting for {host} after {seconds} s")));
            }
            match shell.iter().any(RemoteShell::wants_terminal) {
                true => Err(io::Error::other("the login asks a question; it must need no answer")),
                false => Ok(()),
            }
        });
        shell.inspect(|it| it.is_connecting.store(false, Ordering::Relaxed));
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
        let has_exited =
            matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
        let error_line =
            has_exited.then(|| last_error_line?.recv_timeout(TIME_TO_EXIT).ok()?).flatten();
        match carrier {
            Carrier::Command(shell, mut child) => {
                shell.kill();
                _ = child.wait();
            }
            Carrier::Socket(socket) => _ = socket.shutdown(Shutdown::Both),
        }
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
    pass_on(Report::Answering);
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
