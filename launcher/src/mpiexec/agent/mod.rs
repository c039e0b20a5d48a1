//! One node's side of `mpiexec`: a single thread that polls the head, its ranks and `SIGCHLD`.
//!
//! Invariant: everything that a rank wrote is reported before its end is. No rank outlives the
//! agent, however that dies.

pub mod binding;
mod job;
mod pmi;
mod process;
mod rank;
mod redirect;
mod spawn;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::binding::Machine;
use self::job::Job;
use self::rank::{Port, Rank};
use self::spawn::Requests;
use super::link::{self, Receiver, Sender};
use super::protocol::{JobNumber, Order, Report, Ticket};

/// Runs as a remote agent, for the head on standard input and output.
pub fn serve_head() -> Result<()> {
    let (orders, reports) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout());
    writeln!(&reports, "{}{}", link::BANNER, ferrule_base::VERSION)?;
    let mut orders = Receiver::new(orders, None);
    let Some(Order::Patience(patience)) = orders.receive()? else {
        anyhow::bail!("the head is confused")
    };
    let reports = Sender::new(reports.as_fd().try_clone_to_owned()?);
    Agent::new(orders, reports, Some(patience))?.run()
}

/// Runs as the head's own agent. `request` is a socket on which a spawn request waits.
pub fn serve_locally(head: UnixStream, request: Option<UnixStream>) -> Result<()> {
    let mut agent = Agent::new(Receiver::new(head.try_clone()?, None), Sender::new(head), None)?;
    request.into_iter().for_each(|socket| agent.requests.add(socket));
    agent.run()
}

/// What a descriptor belongs to.
#[derive(Clone, Copy)]
enum Source {
    Head,
    Children,
    Request(Ticket),
    Rank(JobNumber, u32, Port),
}

/// The reports that have yet to be sent.
type Outbox = Vec<Report>;

struct Agent {
    orders: Receiver<Order>,
    reports: Sender<Report>,
    outbox: Outbox,
    children: SignalFd,
    machine: Machine,
    jobs: BTreeMap<JobNumber, Job>,
    requests: Requests,
    /// How long a remote head may be silent.
    patience: Option<Duration>,
    /// `None` while the head is suspended.
    last_heard: Option<Instant>,
    last_spoke: Instant,
    finishing: bool,
}

impl Agent {
    fn new(
        orders: Receiver<Order>,
        reports: Sender<Report>,
        patience: Option<Duration>,
    ) -> Result<Self> {
        // Each rank takes five descriptors.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self {
            orders,
            reports,
            outbox: Vec::new(),
            children: SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?,
            machine: Machine::new(),
            jobs: BTreeMap::new(),
            requests: Requests::default(),
            patience,
            last_heard: Some(Instant::now()),
            last_spoke: Instant::now(),
            finishing: false,
        })
    }

    fn run(mut self) -> Result<()> {
        while !(self.finishing && self.jobs.is_empty()) {
            let ready = self.wait()?;
            let head_is_ready = matches!(ready.first(), Some(Source::Head));
            if let Some((since, patience)) = self.last_heard.zip(self.patience) {
                ensure!(head_is_ready || since.elapsed() < patience, "mpiexec has fallen silent");
            }
            for source in ready {
                self.attend(source)?;
            }
            self.jobs.retain(|_, job| job.tidy(&mut self.outbox));
            self.speak().context("lost mpiexec")?;
        }
        Ok(())
    }

    fn wait(&self) -> Result<Vec<Source>> {
        let reading = |source, fd| (source, fd, PollFlags::POLLIN);
        let mut watched: Vec<(Source, BorrowedFd, PollFlags)> = vec![
            reading(Source::Head, self.orders.as_fd()),
            reading(Source::Children, self.children.as_fd()),
        ];
        watched.extend(
            self.requests.sockets().map(|(ticket, fd)| reading(Source::Request(ticket), fd)),
        );
        for (&number, job) in &self.jobs {
            for (&rank, state) in &job.ranks {
                let ports = state.ports();
                watched.extend(
                    ports.map(|(port, fd)| (Source::Rank(number, rank, port), fd, port.events())),
                );
            }
        }
        let deadline =
            self.jobs.values().filter_map(Job::deadline).chain(self.next_heartbeat()).min();
        let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
            let left =
                deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            left.try_into().unwrap_or(PollTimeout::MAX)
        });
        let mut fds =
            Vec::from_iter(watched.iter().map(|&(_, fd, events)| PollFd::new(fd, events)));
        match poll(&mut fds, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("poll"),
        }
        let ready = watched.iter().zip(&fds).filter(|(_, fd)| fd.any() != Some(false));
        Ok(ready.map(|(&(source, ..), _)| source).collect())
    }

    fn attend(&mut self, source: Source) -> Result<()> {
        match source {
            Source::Head => {
                let order = self.orders.receive().context("lost mpiexec")?;
                self.last_heard = Some(Instant::now());
                order.into_iter().for_each(|order| self.obey(order));
            }
            Source::Children => {
                while self.children.read_signal()?.is_some() {}
                for job in self.jobs.values_mut() {
                    job.reap(&mut self.requests, &mut self.outbox);
                }
            }
            Source::Request(ticket) => self.outbox.extend(self.requests.attend(ticket)),
            Source::Rank(job, rank, port) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.attend(rank, port, &mut self.requests, &mut self.outbox);
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Patience(patience) => self.patience = Some(patience),
            Order::Start(launch) => {
                let load = self.jobs.values().map(|job| job.running().count()).sum();
                let job = Job::start(&launch, &mut self.machine, load, &mut self.outbox);
                self.jobs.insert(launch.job, job);
            }
            Order::Release { job, entries } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.release(entries);
                }
            }
            Order::Signal(signal) => {
                self.last_heard.take_if(|_| signal == libc::SIGTSTP);
                self.jobs.values().flat_map(Job::running).for_each(|rank| rank.signal(signal));
            }
            Order::Inspect => {
                let ranks = self.jobs.values().flat_map(Job::running);
                self.outbox.extend(ranks.filter_map(Rank::inspect));
            }
            Order::End { job, signal, grace } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.end(signal, grace);
                }
            }
            Order::Input(bytes) => {
                let mut ranks = self.jobs.values_mut().flat_map(|job| job.ranks.values_mut());
                if let Some(reader) = ranks.find(|rank| rank.takes_input()) {
                    reader.queue_input(bytes);
                }
            }
            Order::RefuseSpawn { ticket, cause } => self.requests.refuse(ticket, &cause),
            Order::Finish => self.finishing = true,
        }
    }

    fn next_heartbeat(&self) -> Option<Instant> {
        Some(self.last_spoke + link::heartbeat(self.patience?))
    }

    fn speak(&mut self) -> io::Result<()> {
        let now = Instant::now();
        if !self.outbox.is_empty() {
            self.outbox.drain(..).try_for_each(|report| self.reports.send(Some(&report)))?;
        } else if self.next_heartbeat().is_some_and(|due| due <= now) {
            self.reports.send(None)?;
        } else {
            return Ok(());
        }
        self.last_spoke = now;
        Ok(())
    }
}
