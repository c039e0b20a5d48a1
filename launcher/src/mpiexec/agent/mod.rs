//! One node's side of `mpiexec`: a thread that polls its event queue, its ranks and `SIGCHLD`.
//!
//! Invariant: it waits for nothing else, be it a rank, a file or the head. No rank outlives the
//! agent, however that dies. What a rank that ended well leaves running does, unless a job fails.

pub mod binding;
mod branch;
mod events;
mod group;
mod incoming;
mod job;
mod names;
mod pmi;
mod process;
mod program;
mod rank;
mod reclaim;
mod relay;
mod remote;
mod spawn;
mod stacks;
mod store;
mod witness;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use ferrule_stack::{Request, Stack};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use self::binding::Machine;
use self::events::Event;
pub use self::events::EventSender;
use self::group::ProcessGroup;
use self::job::Job;
use self::process::{Prepared, Starter};
use self::program::Executables;
use self::rank::{Descriptor, Rank};
use self::reclaim::ReclaimServer;
pub use self::remote::{dial_and_serve, serve_on_streams};
use self::spawn::SpawnRequests;
use self::witness::Witness;
pub use self::witness::report_signals;
use super::clock::{self, Time};
use super::protocol::{
    Activity, Input, JobNumber, Launch, OUTPUT_CREDIT, Order, RankExit, RankId, Report, SpawnId,
    output_cost,
};
use super::signals;

/// How long a rank's own handler of `SIGTSTP` may run before `SIGSTOP` follows.
const TIME_TO_STOP: Duration = Duration::from_millis(200);

/// What a descriptor belongs to.
#[derive(Clone, Copy)]
enum Source {
    Events,
    Children,
    SpawnRequest(SpawnId),
    Rank(JobNumber, u32, Descriptor),
}

/// The reports that have yet to be sent.
type Outbox = Vec<Report>;

/// A job whose ranks have yet to be started.
struct Pending {
    launch: Arc<Launch>,
    /// `None` until the programs have been found.
    prepared: Option<Prepared>,
    may_start: bool,
}

/// Where the forwarding of standard input to this node stands.
#[derive(Clone, Copy, PartialEq)]
enum InputState {
    Closed,
    /// The head has been asked for a piece.
    Asked,
    /// The ranks have yet to take the last piece.
    Feeding,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// The ranks have been sent `SIGTSTP`, and get `SIGSTOP` at that time.
    Stopping(Time),
    Stopped,
}

pub struct Agent {
    event_sender: EventSender,
    events: mpsc::Receiver<Event>,
    outbox: Outbox,
    children: SignalFd,
    machine: Machine,
    witness: Witness,
    /// Without it, only ranks whose wrappers close their descriptors fail.
    reclaim: Option<ReclaimServer>,
    pending: BTreeMap<JobNumber, Pending>,
    jobs: BTreeMap<JobNumber, Job>,
    /// The processes that ranks have left running after a clean exit.
    leftovers: Vec<ProcessGroup>,
    requests: SpawnRequests,
    /// For each stream, the cost of the output that the head has yet to print.
    unprinted: [usize; 2],
    input: InputState,
    state: State,
    finishing: bool,
}

impl Agent {
    /// `request` is a socket on which a spawn request waits.
    pub fn new(request: Option<UnixStream>) -> io::Result<Self> {
        // Each rank takes seven descriptors.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        let (event_sender, events) = EventSender::new()?;
        let mut requests = SpawnRequests::default();
        request.into_iter().for_each(|socket| requests.add(socket));
        Ok(Self {
            event_sender,
            events,
            outbox: Vec::new(),
            children: signals::descriptor([Signal::SIGCHLD])?,
            machine: Machine::new(),
            witness: Witness::start(),
            reclaim: ReclaimServer::start().ok(),
            pending: BTreeMap::new(),
            jobs: BTreeMap::new(),
            leftovers: Vec::new(),
            requests,
            unprinted: [0; 2],
            input: InputState::Closed,
            state: State::Running,
            finishing: false,
        })
    }

    pub fn event_sender(&self) -> EventSender {
        self.event_sender.clone()
    }

    /// Works until the head says to finish, and returns what it has left running.
    pub fn run(mut self, send: impl Fn(Report)) -> Result<Vec<ProcessGroup>> {
        while !(self.finishing && self.state == State::Running) {
            for source in self.wait()? {
                self.handle_ready(source)?;
            }
            self.advance();
            for report in self.outbox.drain(..) {
                if let Report::Output { stream, bytes, .. } = &report {
                    self.unprinted[*stream as usize] += output_cost(bytes);
                }
                send(report);
            }
        }
        self.leftovers.iter().for_each(ProcessGroup::release);
        Ok(self.leftovers)
    }

    fn wait(&self) -> Result<Vec<Source>> {
        let reading = |source, fd| (source, fd, PollFlags::POLLIN);
        let mut watched: Vec<(Source, BorrowedFd, PollFlags)> = vec![
            reading(Source::Events, self.event_sender.as_fd()),
            reading(Source::Children, self.children.as_fd()),
        ];
        watched.extend(
            self.requests
                .sockets()
                .map(|(spawn_id, fd)| reading(Source::SpawnRequest(spawn_id), fd)),
        );
        let stalled = self.unprinted.map(|cost| cost >= OUTPUT_CREDIT);
        for (&number, job) in &self.jobs {
            for (&rank, state) in &job.ranks {
                let descriptors = state.descriptors(stalled);
                watched.extend(descriptors.map(|(descriptor, fd)| {
                    (Source::Rank(number, rank, descriptor), fd, descriptor.events())
                }));
            }
        }
        let stop = if let State::Stopping(time) = self.state { Some(time) } else { None };
        let deadline = self.jobs.values().filter_map(Job::deadline).chain(stop).min();
        let timeout = clock::sleep_before(deadline).saturating_add(Duration::from_millis(1));
        let mut fds =
            Vec::from_iter(watched.iter().map(|&(_, fd, events)| PollFd::new(fd, events)));
        match poll(&mut fds, timeout.try_into().unwrap_or(PollTimeout::NONE)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("poll"),
        }
        let ready = watched.iter().zip(&fds).filter(|(_, fd)| fd.any() != Some(false));
        Ok(ready.map(|(&(source, ..), _)| source).collect())
    }

    fn handle_ready(&mut self, source: Source) -> Result<()> {
        match source {
            Source::Events => {
                self.event_sender.reset();
                while let Ok(event) = self.events.try_recv() {
                    match event {
                        Event::Order(order) => self.handle_order(order),
                        Event::Signal(signal) => self.outbox.push(Report::Signalled(signal)),
                        Event::Found(job, found) => self.found(job, found),
                        Event::Stack(rank, stack, request) => {
                            self.report_stack(rank, stack, request)
                        }
                        Event::HeadLost(error) => return Err(error).context("lost mpiexec"),
                    }
                }
            }
            Source::Children => {
                while self.children.read_signal()?.is_some() {}
                for job in self.jobs.values_mut() {
                    job.reap(&mut self.requests, &mut self.outbox);
                }
            }
            Source::SpawnRequest(spawn_id) => {
                self.outbox.extend(self.requests.handle_ready(spawn_id))
            }
            Source::Rank(job, rank, descriptor) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.handle_ready(rank, descriptor, &mut self.requests, &mut self.outbox);
                }
            }
        }
        Ok(())
    }

    fn handle_order(&mut self, order: Order) {
        match order {
            Order::Hello { .. } | Order::Adopt(..) | Order::StopAdopting | Order::Forward(_) => {
                unreachable!("the thread that receives it deals with it")
            }
            Order::Forget(_) => {}
            Order::Fetched { job, key, entries } => {
                self.jobs.entry(job).and_modify(|job| job.add_fetched(&key, entries));
            }
            Order::Start(launch) => self.search(launch.into()),
            Order::Proceed(job) => {
                self.pending.get_mut(&job).into_iter().for_each(|job| job.may_start = true)
            }
            Order::FenceComplete { job, blocks } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.complete_fence(blocks);
                }
            }
            Order::LookedUp(id, lookup) => {
                if let Some(rank) =
                    self.jobs.get_mut(&id.job).and_then(|it| it.ranks.get_mut(&id.rank))
                {
                    rank.pmi.answer(&names::answer(lookup));
                }
            }
            Order::Signal(signal) if self.witness.take(signal) => {}
            Order::Signal(signal) => {
                // What a rank has left running is ended with the job, and gets no other signal.
                let is_ending = signals::ENDING.iter().any(|&ending| ending as i32 == signal);
                let ranks = self.ranks().filter(|rank| is_ending || rank.is_running());
                ranks.for_each(|rank| rank.signal(signal))
            }
            Order::Suspend => {
                self.signal_all(libc::SIGTSTP);
                self.state = State::Stopping(clock::now() + TIME_TO_STOP);
            }
            Order::Resume => {
                self.signal_all(libc::SIGCONT);
                self.state = State::Running;
            }
            Order::Inspect(question) => {
                let pending = self.pending.values().flat_map(|job| job.launch.rank_ids());
                let pending = pending.map(|rank| Report::Activity(rank, Activity::NotStarted));
                let known = self.ranks().filter_map(|rank| rank.inspect(question));
                self.outbox.extend(Vec::from_iter(known.chain(pending)));
            }
            Order::Sample(ranks) => ranks.into_iter().for_each(|id| self.sample(id)),
            Order::Release(job) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.release();
                }
            }
            Order::End { job, signal, grace } => {
                self.found(
                    job,
                    Err(RankExit::NotStarted { cause: "the job ended".into(), status: 1 }),
                );
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.end(signal, grace);
                }
            }
            Order::Input(bytes) => {
                let ranks = self.jobs.values_mut().flat_map(|job| job.ranks.values_mut());
                ranks.filter(|rank| rank.takes_input()).for_each(|rank| rank.queue_input(&bytes));
                if self.input == InputState::Asked {
                    self.input = InputState::Feeding;
                }
            }
            Order::Printed { stream, cost } => self.unprinted[stream as usize] -= cost,
            Order::RefuseSpawn { spawn_id, cause } => self.requests.refuse(spawn_id, &cause),
            Order::Finish { kill_leftovers } => {
                self.leftovers.retain(|_| !kill_leftovers);
                self.finishing = true;
            }
        }
    }

    fn sample(&mut self, id: RankId) {
        let pending = self.pending.get(&id.job);
        let is_pending = pending.is_some_and(|job| job.launch.rank_ids().any(|it| it == id));
        match self.rank(id) {
            Some(rank) if rank.is_running() => stacks::sample(id, rank.pid(), self.event_sender()),
            None if !is_pending => {}
            _ => self.outbox.push(Report::Stack(id, None)),
        }
    }

    /// A rank dies only after this, so the head hears of its crash before it hears of its end.
    fn report_stack(&mut self, id: RankId, stack: Option<Stack>, request: Option<Request>) {
        match (request.as_ref().and_then(|request| request.crash), stack) {
            (Some(_), _) if self.rank(id).is_some_and(|rank| rank.lost_peer) => {}
            (Some(crash), Some(stack)) => self.outbox.push(Report::Crashed(id, crash, stack)),
            (_, stack) => self.outbox.push(Report::Stack(id, stack)),
        }
        request.into_iter().for_each(Request::confirm);
    }

    /// Starts the search for a job's programs. `Event::Found` follows.
    fn search(&mut self, launch: Arc<Launch>) {
        let (job, event_sender) = (launch.job, self.event_sender());
        let may_start = !launch.awaits_others;
        self.pending.insert(job, Pending { launch: launch.clone(), prepared: None, may_start });
        let name = launch.programs[launch.ranks[0].1 as usize].name.clone();
        let search = move || event_sender.post(Event::Found(job, program::find_all(&launch)));
        if let Err(error) = std::thread::Builder::new().spawn(search) {
            self.found(job, Err(process::failure(&name, &error)));
        }
    }

    fn found(&mut self, job: JobNumber, found: Result<Executables, RankExit>) {
        let Some(pending) = self.pending.get_mut(&job) else { return };
        let launch = &pending.launch;
        match found.and_then(|executables| Prepared::new(launch, executables, &self.machine)) {
            Ok(prepared) => {
                if launch.reports_bindings {
                    self.outbox.extend(prepared.describe_bindings(launch).map(Report::Notice));
                }
                self.outbox.extend(launch.awaits_others.then_some(Report::Ready(job)));
                pending.prepared = Some(prepared);
            }
            Err(exit) => {
                report_unstarted(pending.launch.rank_ids(), &exit, &mut self.outbox);
                self.pending.remove(&job);
            }
        }
    }

    /// Starts ranks that are ready, acts on deadlines, and drops the ranks that are over.
    fn advance(&mut self) {
        match self.state {
            State::Running => self.start_ranks(),
            State::Stopping(time) if time <= clock::now() => {
                self.signal_all(libc::SIGSTOP);
                self.state = State::Stopped;
                self.outbox.push(Report::Suspended);
            }
            _ => {}
        }
        let known = self.leftovers.len();
        self.jobs.retain(|_, job| job.clean_up(&mut self.leftovers, &mut self.outbox));
        if self.leftovers.len() > known {
            self.leftovers.retain(|group| !group.is_empty());
        }
        self.ask_for_input();
    }

    fn ask_for_input(&mut self) {
        if self.input != InputState::Closed && !self.ranks().any(Rank::takes_input) {
            self.input = InputState::Closed;
            self.outbox.push(Report::InputClosed);
        } else if self.input == InputState::Feeding && !self.ranks().any(Rank::has_unread_input) {
            self.input = InputState::Asked;
            self.outbox.push(Report::InputWanted);
        }
    }

    fn start_ranks(&mut self) {
        let ready = self.pending.extract_if(.., |_, job| job.prepared.is_some() && job.may_start);
        for (number, Pending { launch, prepared, .. }) in Vec::from_iter(ready) {
            let load = self.ranks().filter(|rank| rank.is_running()).count();
            let (prepared, reclaim) = (prepared.expect("it is ready"), self.reclaim.as_ref());
            let starter = Starter::new(&launch, prepared, &self.machine, reclaim, load);
            let job = Job::start(&launch, &starter, self.event_sender.clone(), &mut self.outbox);
            self.jobs.insert(number, job);
            if launch.input == Input::Forwarded && !launch.readers.is_empty() {
                self.input = InputState::Feeding;
            }
        }
    }

    fn rank(&self, id: RankId) -> Option<&Rank> {
        self.jobs.get(&id.job)?.ranks.get(&id.rank)
    }

    fn ranks(&self) -> impl Iterator<Item = &Rank> {
        self.jobs.values().flat_map(|job| job.ranks.values())
    }

    fn signal_all(&self, signal: i32) {
        self.ranks().for_each(|rank| rank.signal(signal));
        self.leftovers.iter().for_each(|group| _ = group.signal(signal));
    }
}

fn report_unstarted(ranks: impl Iterator<Item = RankId>, exit: &RankExit, outbox: &mut Outbox) {
    for rank in ranks {
        outbox.extend([Report::Exited { rank, exit: exit.clone() }, Report::Closed(rank)]);
    }
}
