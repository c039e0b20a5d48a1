//! The side of `mpiexec` that the user started: one thread that handles events in turn.
//!
//! Other threads only wait, for an agent, a signal, standard input or the reader of our output.
//! So nothing that blocks can keep the head from ending a job.
//!
//! Invariant: once a job is ending, further failures of its ranks are not reported. So the user
//! reads the first cause, and not the errors that follow from it.

mod arrivals;
mod bootstrap;
mod connecting;
mod containment;
mod crash;
mod deadlock;
mod failure;
mod files;
mod gpus;
mod hang;
mod input;
mod job;
mod lines;
mod mpir;
mod node;
mod output;
mod places;
mod plan;
mod profile;
mod reports;
mod spawning;
mod step;
mod suspension;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use ferrule_pmi::spawn::OUTPUT_LOST;
use nix::sys::signal::Signal;

use self::arrivals::Arrivals;
use self::containment::{Connections, Deaths};
use self::crash::Crashes;
use self::failure::Failure;
use self::hang::HangReport;
use self::input::Forwarder;
use self::job::Job;
use self::mpir::ProcessTable;
use self::node::{NodeIndex, Nodes};
use self::output::Printer;
use self::plan::{Plan, Planner};
use self::profile::Profiles;
use self::spawning::ENDING;
use self::suspension::Suspension;
use super::clock::{self, Time};
use super::options::Options;
use super::pattern::Source;
use super::protocol::{Input, JobNumber, Launch, Order, Program, RankId, Report, Stream};
use super::signals;

/// How long ranks get to end by themselves after a failure.
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After a signal they may be writing a checkpoint, and whoever sent it decides how long that takes.
const GRACE_AFTER_SIGNAL: Duration = Duration::from_secs(u32::MAX as u64);
/// What is left of that once a rank has died, or nobody is there to send a second signal.
const LAST_GRACE: Duration = Duration::from_secs(5);
/// A batch job that has run for this long gets a step, if it has none, to hear Slurm's signals.
const STEP_DELAY: Duration = Duration::from_secs(1);
/// How long after that we still wait for agents and for the reader of our output.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long after that the reader of standard error gets to take the reason.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

enum Event {
    Report(NodeIndex, Report),
    /// The agent has exited or is lost. The text is the cause, if it had no order to finish.
    AgentExited(NodeIndex, String),
    /// An agent of a shared Slurm step has proved its secret.
    Dialed(NodeIndex, TcpStream),
    /// The `srun` of that step has printed an error, or has exited.
    StepComplained(usize),
    Signal(Signal),
    /// `SIGTSTP` has come. The sender tells when the ranks have stopped.
    Suspend(mpsc::Sender<()>),
    Input(io::Result<Vec<u8>>),
    /// That much of the node's output credit can be returned.
    Printed {
        node: NodeIndex,
        stream: Stream,
        cost: usize,
    },
    OutputRefused(Stream, io::Error),
    Flushed(Stream),
}

/// Runs the job of the command line, and returns the exit status.
pub fn run(options: Options) -> Result<u8> {
    let planner = Planner::new(&options)?;
    let plan = planner.command_line(&options)?;
    let mut head = Head::new(planner, &options, plan.places.len() == 1)?;
    head.timeout = options.timeout.map(|limit| (clock::now() + limit, limit));
    head.process_table = ProcessTable::new(plan.places.len());
    head.start(plan);
    head.step_due = Some(clock::now() + STEP_DELAY);
    Ok(head.run())
}

/// Serves the spawn request on standard input, for a process that some other launcher started.
pub fn serve_spawn() -> Result<u8> {
    spawning::drop_inherited_state();
    let options = Options::default();
    let mut head = Head::new(Planner::new(&options)?, &options, false)?;
    head.has_foreign_parent = true;
    head.nodes.start_local(Some(io::stdin().as_fd().try_clone_to_owned()?.into()));
    let status = head.run();
    Ok(if head.has_lost_data { OUTPUT_LOST } else { status.min(1) })
}

struct Head {
    events: mpsc::Receiver<Event>,
    event_sender: mpsc::Sender<Event>,
    planner: Planner,
    nodes: Nodes,
    printer: Printer,
    jobs: BTreeMap<JobNumber, Job>,
    next_job: JobNumber,
    /// A process of another launcher has started us to spawn one job for it.
    has_foreign_parent: bool,
    input: Option<Forwarder>,
    merges_errors: bool,
    /// The job is prepared and reported, but no rank starts.
    is_dry_run: bool,
    /// When the user's time limit ends, and how long it was.
    timeout: Option<(Time, Duration)>,
    hang_report: Option<HangReport>,
    crashes: Crashes,
    connections: Connections,
    deaths: Deaths,
    process_table: ProcessTable,
    profiles: Profiles,
    suspension: Option<Suspension>,
    /// The failure that is printed at the end, and that gives the exit status.
    failure: Option<Failure>,
    /// When `mpiexec` exits, even if agents or output are still pending.
    exit_deadline: Option<Time>,
    is_ending: bool,
    /// The job is ending on a signal, and has no time limit for that.
    is_saving: bool,
    arrivals: Arrivals,
    step_due: Option<Time>,
    /// Some input or output was lost, so the status cannot be 0.
    has_lost_data: bool,
    /// For each stream, the flushes that are under way.
    flushes: [u32; 2],
}

impl Head {
    fn new(planner: Planner, options: &Options, one_writer: bool) -> io::Result<Self> {
        let (event_sender, events) = mpsc::channel();
        let printer = Printer::start(&options.output, one_writer, &event_sender)?;
        suspension::watch_signals(event_sender.clone())?;
        Ok(Self {
            nodes: Nodes::new(planner.bootstrap(options), event_sender.clone(), printer.clone()),
            events,
            event_sender,
            planner,
            printer,
            jobs: BTreeMap::new(),
            next_job: 0,
            has_foreign_parent: false,
            input: None,
            merges_errors: options.merges_errors,
            is_dry_run: options.is_dry_run,
            timeout: None,
            hang_report: None,
            crashes: Crashes::default(),
            connections: Connections::default(),
            deaths: Deaths::new(options.deaths_are_failures),
            process_table: ProcessTable::default(),
            profiles: Profiles::default(),
            failure: None,
            exit_deadline: None,
            is_ending: false,
            is_saving: false,
            arrivals: Arrivals::default(),
            step_due: None,
            suspension: None,
            has_lost_data: false,
            flushes: [0; 2],
        })
    }

    fn run(&mut self) -> u8 {
        self.work_until(|head| {
            head.jobs.is_empty() && (head.is_ending || !head.awaits_spawn_request())
        });
        self.nodes.finish(self.is_ending);
        self.work_until(|head| head.nodes.all_exited());
        self.nodes.finish_steps(self.is_ending);
        // A job that has ended well in time keeps its output, however slow the reader.
        self.timeout.take_if(|_| !self.is_ending);
        std::mem::take(&mut self.profiles).report().into_iter().for_each(|it| self.printer.say(it));
        self.flush(Stream::Out);
        self.flush(Stream::Err);
        self.print_failure();
        self.work_until(|head| head.flushes == [0; 2]);
        // The last writes may have failed, or a signal may have come while they were blocked.
        self.print_failure();
        self.exit_deadline =
            self.exit_deadline.map(|last| last.max(clock::now() + MESSAGE_TIMEOUT));
        self.work_until(|head| head.flushes[Stream::Err as usize] == 0);
        let status = self.failure.as_ref().map_or(self.deaths.status(), |failure| failure.status);
        status.max(self.has_lost_data.into())
    }

    fn flush(&mut self, stream: Stream) {
        self.flushes[stream as usize] += 1;
        self.printer.flush(stream);
    }

    fn print_crashes(&mut self) {
        self.crashes.take_messages().into_iter().for_each(|message| self.printer.say(message));
    }

    fn print_failure(&mut self) {
        self.print_crashes();
        self.say_failure();
        self.flush(Stream::Err);
    }

    fn work_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) && self.exit_deadline.is_none_or(|last| clock::now() < last) {
            let deadlines = [
                self.hang_report.as_ref().map(|hang_report| hang_report.deadline),
                self.crashes.deadline(),
                self.suspension.as_ref().and_then(|suspension| suspension.deadline),
                self.timeout.map(|(end, _)| end),
                self.exit_deadline,
                self.step_due,
                self.nodes.deadline(),
            ];
            let deadline = self.jobs.values().map(Job::deadline).chain(deadlines).flatten().min();
            match self.events.recv_timeout(clock::sleep_before(deadline)) {
                Ok(event) => self.handle(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => unreachable!("we hold a sender"),
            }
            self.advance();
        }
    }

    fn start(&mut self, mut plan: Plan) -> JobNumber {
        let number = self.next_job;
        self.next_job += 1;
        let hosts = plan.places.iter().map(|(host, _)| &**host);
        let nodes = self.nodes.agents_for(hosts, plan.programs.iter().any(Program::wants_ulfm));
        let readers = (0..).zip(&nodes).filter(|&(rank, _)| plan.readers.contains(rank));
        let input = self.route_input(readers.map(|(_, &node)| node).collect());
        let sources = (0..).zip(&nodes).map(|(rank, &node)| Source {
            id: RankId { job: number, rank },
            job_size: nodes.len() as u32,
            node,
            host: self.nodes.name(node).clone(),
        });
        self.printer.expect(sources.collect());
        let mut shares = BTreeMap::<NodeIndex, Vec<_>>::new();
        for (rank, (&node, &(_, app))) in (0..).zip(nodes.iter().zip(&plan.places)) {
            shares.entry(node).or_default().push((rank, app));
        }
        // A spawned job's universe has room for its parents too, even beyond the slots.
        let running: usize = self.jobs.values().map(|job| job.running().count()).sum();
        let processes = nodes.len() + running + usize::from(self.has_foreign_parent);
        let mut common = Launch {
            job: number,
            id: ferrule_base::JobId::random(),
            size: nodes.len() as u32,
            universe_size: self.planner.universe_size().max(processes as u32),
            mapping: ferrule_pmi::mapping::format(&nodes),
            programs: std::mem::take(&mut plan.programs),
            ranks: Vec::new(),
            binding: Default::default(),
            reports_bindings: plan.reports_bindings,
            gpus_per_rank: plan.gpus_per_rank,
            awaits_others: shares.len() > 1 || self.is_dry_run,
            readers: Vec::new(),
            input,
            merges_errors: self.merges_errors,
            terminal: io::stdout().is_terminal(),
            is_held: self.process_table.holds_ranks(),
        };
        self.profiles.note(&mut common);
        self.nodes.order_many(shares.into_iter().map(|(node, ranks)| {
            let readers =
                ranks.iter().map(|&(rank, _)| rank).filter(|&it| plan.readers.contains(it));
            let (readers, binding) = (readers.collect(), plan.binding(&ranks));
            let launch = Launch { ranks, binding, readers, ..common.clone() };
            (node, Order::Start(launch.into()))
        }));
        self.jobs.insert(number, Job::new(nodes));
        number
    }

    /// `readers` has the node of each rank that reads standard input. A rank cannot read the
    /// terminal itself, since it is not in the foreground process group.
    fn route_input(&mut self, readers: Vec<NodeIndex>) -> Input {
        match readers[..] {
            [] => return Input::Inherited,
            [node] if self.nodes.is_local(node) && !io::stdin().is_terminal() => {
                return Input::Inherited;
            }
            _ => self.input = Some(Forwarder::start(readers, self.event_sender.clone())),
        }
        Input::Forwarded
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Report(node, report) => self.handle_report(node, report),
            Event::Dialed(node, socket) => self.nodes.note_dialed(node, socket),
            Event::StepComplained(step) => self.nodes.note_complaint(step),
            Event::AgentExited(node, cause) => {
                if !self.nodes.note_exit(node, &cause) {
                    return;
                }
                self.suspension.iter_mut().for_each(|suspension| suspension.note(node));
                self.lose_node(node, &cause);
                if self.awaits_spawn_request() && self.nodes.is_local(node) {
                    self.fail(Failure::new(cause, 1));
                }
            }
            Event::Signal(signal) => self.handle_signal(signal, None),
            Event::Suspend(done) => {
                self.suspension = Some(Suspension::start(&mut self.nodes, done))
            }
            Event::Input(piece) => {
                // The job goes on, as it may never read its input.
                let bytes = piece.unwrap_or_else(|error| {
                    self.has_lost_data = true;
                    self.printer.say(format_args!("cannot read the job's input: {error}"));
                    Vec::new()
                });
                let nodes = Vec::from_iter(self.input.iter().flat_map(Forwarder::nodes));
                self.nodes.order_each(&nodes, &Order::Input(bytes));
            }
            Event::Printed { node, stream, cost } => {
                self.nodes.order(node, Order::Printed { stream, cost })
            }
            Event::OutputRefused(stream, error) => self.lose_output(stream, &error),
            Event::Flushed(stream) => self.flushes[stream as usize] -= 1,
        }
    }

    /// A job ends when its reader leaves or its results are being lost. It outlives the loss of
    /// standard error, and of an output that the user has closed.
    fn lose_output(&mut self, stream: Stream, error: &io::Error) {
        self.has_lost_data = true;
        let failure = Failure::of_output(error);
        match (stream, error.raw_os_error()) {
            (Stream::Out, Some(libc::EBADF)) => {
                failure.message.into_iter().for_each(|message| self.printer.say(message))
            }
            (Stream::Out, _) | (_, Some(libc::EPIPE)) => self.fail(failure),
            (Stream::Err, _) => {}
        }
    }

    /// `node` is that of the agent which got the signal, if the head did not.
    fn handle_signal(&mut self, signal: Signal, node: Option<NodeIndex>) {
        match signal {
            Signal::SIGQUIT => self.start_hang_report(None),
            Signal::SIGCONT => self.nodes.resume(),
            _ if !self.arrivals.is_new(signal, node, clock::now()) => {}
            // Slurm follows its own signals with `SIGKILL` when their time is up.
            _ if signals::PASSED_ON.contains(&signal) || self.is_ending && node.is_some() => {
                self.nodes.order_all(&Order::Signal(signal as i32))
            }
            _ if self.is_ending => self.abandon(Some(Signal::SIGKILL), Duration::ZERO),
            _ => {
                self.failure = Some(Failure::of_signal(signal));
                // In this order, no rank can start too late for the signal.
                self.end_all(None, GRACE_AFTER_SIGNAL);
                self.nodes.order_all(&Order::Signal(signal as i32));
                self.is_saving = true;
                if signal == Signal::SIGHUP {
                    self.limit_saving();
                }
            }
        }
    }

    fn limit_saving(&mut self) {
        if self.is_saving {
            self.abandon(None, LAST_GRACE);
        }
    }

    /// Acts on failures, deadlines and finished jobs. It runs after each event.
    fn advance(&mut self) {
        // A rank that fails for want of a peer may have lost it in another job.
        let decided = self.jobs.iter().filter_map(|(&number, job)| Some((job.decided()?, number)));
        let mut decided = Vec::from_iter(decided);
        decided.sort_by_key(|&(severity, _)| std::cmp::Reverse(severity));
        for (_, number) in decided {
            let Some(failure) = self.jobs.get_mut(&number).and_then(Job::take_failure) else {
                continue;
            };
            if !self.refuse_spawn(number, &failure) {
                self.fail_job(number, failure);
            }
        }
        self.spread_failures();
        self.nodes.advance();
        for (number, job) in Vec::from_iter(self.jobs.extract_if(.., |_, job| job.is_over())) {
            self.connections.forget_job(number);
            self.nodes.order_each(job.nodes(), &Order::Forget(number));
            if job.has_failed && !self.is_ending {
                self.say_failure();
            }
        }
        if self.is_saving && self.jobs.values().all(|job| job.running().next().is_none()) {
            self.limit_saving();
        }
        if self.step_due.take_if(|due| *due <= clock::now()).is_some()
            && !self.is_ending
            && !self.jobs.is_empty()
        {
            self.nodes.start_listening_step();
        }
        self.suspension.take_if(|suspension| suspension.conclude(&self.nodes));
        if let Some((_, limit)) = self.timeout.take_if(|(end, _)| *end <= clock::now()) {
            self.start_hang_report(Some(Failure::of_timeout(limit)));
        }
        if self.crashes.deadline().is_some_and(|deadline| deadline <= clock::now()) {
            self.print_crashes();
        }
        if !self.is_ending && self.process_table.publish() {
            self.nodes.order_all(&Order::Release(0));
        }
        let order_all = |order| self.nodes.order_all(&order);
        if let Some(hang_report) = self.hang_report.take_if(|it| it.advance(order_all)) {
            if !self.is_ending && !self.jobs.is_empty() {
                self.printer.say(hang_report.text());
            }
            if let Some(failure) = hang_report.then_fail {
                self.fail(failure);
                self.abandon(Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
            }
        }
    }

    /// Starts a hang report. If `then_fail` is given, the job ends with it after the report.
    fn start_hang_report(&mut self, then_fail: Option<Failure>) {
        let ranks = self
            .jobs
            .iter()
            .flat_map(|(&job, state)| state.open().map(move |rank| RankId { job, rank }));
        let order_all = |order| self.nodes.order_all(&order);
        let hang_report =
            self.hang_report.get_or_insert_with(|| HangReport::start(ranks, order_all));
        hang_report.then_fail = hang_report.then_fail.take().or(then_fail);
    }

    /// Ends every job, unless that is under way.
    fn fail(&mut self, failure: Failure) {
        if !self.is_ending {
            self.failure = Some(failure);
            self.end_all(Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
        }
    }

    /// Ends every job, and exits soon even if an agent or the reader of our output is stuck.
    fn abandon(&mut self, signal: Option<Signal>, grace: Duration) {
        self.is_saving = false;
        let grace = if self.jobs.is_empty() { Duration::ZERO } else { grace };
        self.exit_deadline = Some(clock::now() + grace + EXIT_TIMEOUT);
        self.end_all(signal, grace);
    }

    fn end_all(&mut self, signal: Option<Signal>, grace: Duration) {
        self.is_ending = true;
        self.nodes.cancel_connecting();
        let waiting_parents = self.waiting_parents();
        for number in Vec::from_iter(self.jobs.keys().copied()) {
            self.end(number, signal, grace);
        }
        // A parent that another launcher has started lives on, and would wait for ever.
        waiting_parents.into_iter().for_each(|parent| self.refuse(parent, ENDING.into()));
    }

    fn end(&mut self, number: JobNumber, signal: Option<Signal>, grace: Duration) {
        if let Some(job) = self.jobs.get_mut(&number) {
            job.end();
            let signal = signal.map_or(0, |signal| signal as i32);
            self.nodes.order_each(job.nodes(), &Order::End { job: number, signal, grace });
        }
    }
}
