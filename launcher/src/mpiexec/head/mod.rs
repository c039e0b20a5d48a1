//! The side of `mpiexec` that the user started: one thread that handles events in turn.
//!
//! Other threads only wait, for an agent, a signal, standard input or the reader of our output.
//! So nothing that blocks can keep the head from ending a job.
//!
//! Invariant: once a job is ending, nothing that its ranks do is news. That is why the user reads
//! one cause, and not each survivor's complaint.

mod failure;
mod hang;
mod input;
mod job;
mod node;
mod output;
mod plan;
mod remote;
mod spawning;
mod suspension;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use ferrule_pmi::spawn::OUTPUT_LOST;
use nix::sys::signal::Signal;

use self::failure::{Failure, Weight};
use self::hang::Inquiry;
use self::job::Job;
use self::node::{NodeIndex, Nodes};
use self::output::Printer;
use self::plan::{Plan, Planner};
use self::suspension::Suspension;
use super::clock::{self, Time};
use super::options::Options;
use super::protocol::{Input, JobNumber, Launch, Order, RankId, Report, Stream};

/// How long ranks get to end by themselves after a failure, and after the user's signal.
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const GRACE_AFTER_SIGNAL: Duration = Duration::from_secs(5);
/// How long after that we still wait for agents and for the reader of our output.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How long after that the reader of standard error gets to take the reason.
const LAST_LINE: Duration = Duration::from_secs(1);

enum Event {
    Report(NodeIndex, Report),
    /// The agent has left. The text says why, in case that was not ordered.
    Left(NodeIndex, String),
    Signal(Signal),
    /// `SIGTSTP` has come. The sender tells when the ranks have stopped.
    Suspend(mpsc::Sender<()>),
    Input(io::Result<Vec<u8>>),
    /// That much of the node's window is free again.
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
    head.start(plan, options.input_rank);
    Ok(head.run())
}

/// Serves the spawn request on standard input, for a process that some other launcher started.
pub fn serve_spawn() -> Result<u8> {
    spawning::shed_inheritance();
    let options = Options::default();
    let mut head = Head::new(Planner::new(&options)?, &options, false)?;
    head.serves_stranger = true;
    head.nodes.start_local(Some(io::stdin().as_fd().try_clone_to_owned()?.into()));
    let status = head.run();
    Ok(if head.has_lost_data { OUTPUT_LOST } else { status.min(1) })
}

struct Head {
    events: mpsc::Receiver<Event>,
    mailbox: mpsc::Sender<Event>,
    planner: Planner,
    nodes: Nodes,
    printer: Printer,
    jobs: BTreeMap<JobNumber, Job>,
    next_job: JobNumber,
    /// The process that started us wants one job spawned.
    serves_stranger: bool,
    /// The node whose rank reads standard input, and the way to ask for more of it.
    input: Option<(NodeIndex, mpsc::Sender<()>)>,
    /// When the user's time limit ends, and how long it was.
    timeout: Option<(Time, Duration)>,
    inquiry: Option<Inquiry>,
    suspension: Option<Suspension>,
    /// What the user will be told.
    verdict: Option<Failure>,
    /// When we leave, whatever is still to come.
    last_moment: Option<Time>,
    is_ending: bool,
    /// Some input or output was lost, so the status cannot be 0.
    has_lost_data: bool,
    /// For each stream, the flushes that are under way.
    flushes: [u32; 2],
}

impl Head {
    fn new(planner: Planner, options: &Options, one_writer: bool) -> io::Result<Self> {
        let (mailbox, events) = mpsc::channel();
        let printer = Printer::start(options.label, one_writer, &mailbox)?;
        suspension::watch_signals(mailbox.clone())?;
        Ok(Self {
            nodes: Nodes::new(planner.reach(options), mailbox.clone(), printer.clone()),
            events,
            mailbox,
            planner,
            printer,
            jobs: BTreeMap::new(),
            next_job: 0,
            serves_stranger: false,
            input: None,
            timeout: None,
            inquiry: None,
            verdict: None,
            last_moment: None,
            is_ending: false,
            suspension: None,
            has_lost_data: false,
            flushes: [0; 2],
        })
    }

    fn run(&mut self) -> u8 {
        self.work_until(|head| head.jobs.is_empty() && (head.is_ending || !head.awaits_stranger()));
        self.nodes.finish(self.is_ending);
        self.work_until(|head| head.nodes.have_left());
        // A job that has ended well in time keeps its output, however slow the reader.
        self.timeout.take_if(|_| !self.is_ending);
        self.flush(Stream::Out);
        self.flush(Stream::Err);
        self.tell_verdict();
        self.work_until(|head| head.flushes == [0; 2]);
        // The last writes may have failed, or the user may have lost patience with their reader.
        self.tell_verdict();
        self.last_moment = self.last_moment.map(|last| last.max(clock::now() + LAST_LINE));
        self.work_until(|head| head.flushes[Stream::Err as usize] == 0);
        self.verdict.as_ref().map_or(0, |failure| failure.status).max(self.has_lost_data.into())
    }

    fn flush(&mut self, stream: Stream) {
        self.flushes[stream as usize] += 1;
        self.printer.flush(stream);
    }

    fn tell_verdict(&mut self) {
        if let Some(message) = self.verdict.as_mut().and_then(|failure| failure.message.take()) {
            self.printer.say(message);
        }
        self.flush(Stream::Err);
    }

    fn work_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) && self.last_moment.is_none_or(|last| clock::now() < last) {
            let deadlines = [
                self.inquiry.as_ref().map(|inquiry| inquiry.deadline),
                self.suspension.as_ref().and_then(|suspension| suspension.deadline),
                self.timeout.map(|(end, _)| end),
                self.last_moment,
            ];
            let deadline = self.jobs.values().map(Job::deadline).chain(deadlines).flatten().min();
            match self.events.recv_timeout(clock::sleep_before(deadline)) {
                Ok(event) => self.handle(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => unreachable!("we hold a sender"),
            }
            self.review();
        }
    }

    fn start(&mut self, plan: Plan, input_rank: Option<u32>) -> JobNumber {
        let number = self.next_job;
        self.next_job += 1;
        let nodes = Vec::from_iter(plan.places.iter().map(|(host, _)| self.nodes.reach(host)));
        let input =
            input_rank.and_then(|rank| Some((rank, self.route_input(*nodes.get(rank as usize)?))));
        let mut shares = BTreeMap::<NodeIndex, Vec<_>>::new();
        for (rank, (&node, &(_, app))) in (0..).zip(nodes.iter().zip(&plan.places)) {
            shares.entry(node).or_default().push((rank, app));
        }
        // A spawned job's universe has room for its parents too, even beyond the slots.
        let running: usize = self.jobs.values().map(|job| job.running().count()).sum();
        let processes = nodes.len() + running + usize::from(self.serves_stranger);
        let common = Launch {
            job: number,
            id: ferrule_base::JobId::random(),
            size: nodes.len() as u32,
            universe_size: self.planner.universe_size().max(processes as u32),
            mapping: ferrule_pmi::mapping::format(&nodes),
            programs: plan.programs,
            ranks: Vec::new(),
            binding: plan.binding,
            input,
            terminal: io::stdout().is_terminal(),
        };
        for (node, ranks) in shares {
            self.nodes.order(node, Order::Start(Box::new(Launch { ranks, ..common.clone() })));
        }
        self.jobs.insert(number, Job::new(nodes));
        number
    }

    /// A rank cannot read the terminal itself, since it is not in the foreground process group.
    fn route_input(&mut self, node: NodeIndex) -> Input {
        if self.nodes.is_local(node) && !io::stdin().is_terminal() {
            return Input::Inherited;
        }
        self.input = Some((node, input::forward(self.mailbox.clone())));
        Input::Forwarded
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Report(node, report) => self.hear(node, report),
            Event::Left(node, cause) => {
                self.nodes.has_left(node);
                self.suspension.iter_mut().for_each(|suspension| suspension.note(node));
                self.jobs.values_mut().for_each(|job| job.lose_node(node, &cause));
                if self.awaits_stranger() && self.nodes.is_local(node) {
                    self.fail(Failure::new(cause, 1));
                }
            }
            Event::Signal(signal) => self.obey(signal),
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
                if let Some((node, _)) = self.input {
                    self.nodes.order(node, Order::Input(bytes));
                }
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

    fn hear(&mut self, node: NodeIndex, report: Report) {
        let host = self.nodes.name(node);
        match report {
            Report::Output { .. } | Report::Notice(_) | Report::Listening(_) | Report::Staying => {
                unreachable!("the thread that receives it deals with it")
            }
            Report::Suspended => {
                self.suspension.iter_mut().for_each(|suspension| suspension.note(node))
            }
            Report::InputWanted => drop(self.input.as_ref().map(|(_, more)| more.send(()))),
            Report::UsesMpi(job) => self.jobs.get_mut(&job).into_iter().for_each(Job::uses_mpi),
            Report::Fence { job: number, entries } => {
                let Some(job) = self.jobs.get_mut(&number) else { return };
                if let Some(entries) = job.reach_fence(entries) {
                    self.nodes.order_each(job.nodes(), &Order::Release { job: number, entries });
                }
            }
            Report::Publish { job, name, port } => {
                self.jobs.get_mut(&job).map(|job| job.names.insert(name, port));
            }
            Report::LookUp { rank, name, owner } => {
                if let Some(job) = self.jobs.get(&rank.job) {
                    self.nodes.order(node, Order::LookedUp(rank, job.look_up(&name, owner)));
                }
            }
            Report::Aborted { rank, code, reason, lost_peer } => {
                if let Some(job) = self.jobs.get_mut(&rank.job) {
                    let failure = Failure::of_abort(&job.name(rank.rank, host), code, reason);
                    job.blame(failure, Weight::of_cause(lost_peer));
                }
            }
            Report::Gone { rank, fate } => {
                let Some(job) = self.jobs.get_mut(&rank.job) else { return };
                let (failure, weight) = Failure::of_fate(&job.name(rank.rank, host), fate);
                if matches!(weight, Weight::Afterwards | Weight::AfterSessions) && !job.is_ending {
                    self.verdict.get_or_insert(failure.clone());
                }
                job.lose_rank(rank.rank, failure, weight);
            }
            Report::Closed(RankId { job, rank }) => {
                self.jobs.get_mut(&job).into_iter().for_each(|job| job.close_rank(rank))
            }
            Report::Doing(rank, activity) => {
                if let Some(inquiry) = &mut self.inquiry {
                    inquiry.note(rank, activity);
                }
            }
            Report::Spawn { ticket, commission } => self.spawn((node, ticket), *commission),
            Report::SpawnJoined(ticket) => self.spawn_joined((node, ticket)),
            Report::SpawnClosed(ticket) => self.spawn_closed((node, ticket)),
        }
    }

    fn obey(&mut self, signal: Signal) {
        match signal {
            Signal::SIGQUIT => self.inquire(None),
            Signal::SIGUSR1 | Signal::SIGUSR2 => {
                self.nodes.order_all(&Order::Signal(signal as i32))
            }
            Signal::SIGCONT => self.nodes.resume(),
            _ if self.is_ending => self.abandon(Signal::SIGKILL, Duration::ZERO),
            _ => {
                self.verdict = Some(Failure::of_signal(signal));
                self.abandon(signal, GRACE_AFTER_SIGNAL);
            }
        }
    }

    /// Acts on what events and the clock have brought about.
    fn review(&mut self) {
        // A rank that fails for want of a peer may have lost it in another job.
        let decided = self.jobs.iter().filter_map(|(&number, job)| Some((job.decided()?, number)));
        let mut decided = Vec::from_iter(decided);
        decided.sort_by_key(|&(weight, _)| std::cmp::Reverse(weight));
        for (_, number) in decided {
            let Some(failure) = self.jobs.get_mut(&number).and_then(Job::take_failure) else {
                continue;
            };
            if !self.refuse_spawn(number, &failure) {
                self.fail(failure);
            }
        }
        self.jobs.retain(|_, job| !job.is_over());
        self.suspension.take_if(|suspension| suspension.conclude(&self.nodes));
        if let Some((_, limit)) = self.timeout.take_if(|(end, _)| *end <= clock::now()) {
            self.inquire(Some(Failure::of_timeout(limit)));
        }
        if let Some(inquiry) = self.inquiry.take_if(|inquiry| inquiry.is_complete()) {
            if !self.is_ending && !self.jobs.is_empty() {
                self.printer.say(inquiry.report());
            }
            if let Some(failure) = inquiry.sequel {
                self.fail(failure);
                self.abandon(Signal::SIGTERM, GRACE_AFTER_FAILURE);
            }
        }
    }

    /// Starts a hang report, which may be followed by the job's end.
    fn inquire(&mut self, sequel: Option<Failure>) {
        let ranks = self
            .jobs
            .iter()
            .flat_map(|(&job, state)| state.open().map(move |rank| RankId { job, rank }));
        let inquiry = self.inquiry.get_or_insert_with(|| Inquiry::new(ranks));
        inquiry.sequel = inquiry.sequel.take().or(sequel);
        self.nodes.order_all(&Order::Inspect);
    }

    /// Ends every job, unless that is under way.
    fn fail(&mut self, failure: Failure) {
        if !self.is_ending {
            self.verdict = Some(failure);
            self.end_all(Signal::SIGTERM, GRACE_AFTER_FAILURE);
        }
    }

    /// Ends every job, and leaves soon even if an agent or the reader of our output is stuck.
    fn abandon(&mut self, signal: Signal, grace: Duration) {
        let grace = if self.jobs.is_empty() { Duration::ZERO } else { grace };
        self.last_moment = Some(clock::now() + grace + LAST_WORDS);
        self.end_all(signal, grace);
    }

    fn end_all(&mut self, signal: Signal, grace: Duration) {
        self.is_ending = true;
        self.nodes.give_up_calls();
        for number in Vec::from_iter(self.jobs.keys().copied()) {
            self.end(number, signal, grace);
        }
    }

    fn end(&mut self, number: JobNumber, signal: Signal, grace: Duration) {
        if let Some(job) = self.jobs.get_mut(&number) {
            job.end();
            self.nodes
                .order_each(job.nodes(), &Order::End { job: number, signal: signal as i32, grace });
        }
    }
}
