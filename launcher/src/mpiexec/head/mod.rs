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

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, raise};

use self::failure::{Failure, Weight};
use self::hang::Inquiry;
use self::job::Job;
use self::node::{NodeIndex, Nodes};
use self::output::Printer;
use self::plan::{Plan, Planner};
use super::options::Options;
use super::protocol::{Input, JobNumber, Launch, Order, RankId, Report};
use super::{signals, tell};

/// How long ranks get to end by themselves after a failure, and after the user's signal.
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const GRACE_AFTER_SIGNAL: Duration = Duration::from_secs(5);
/// How long after that we still wait for agents and for the reader of our output.
const LAST_WORDS: Duration = Duration::from_secs(2);

enum Event {
    Report(NodeIndex, Report),
    /// The agent has left. The text says why, in case that was not ordered.
    Left(NodeIndex, String),
    Signal(Signal),
    Input(Vec<u8>),
    /// Our standard output takes no more.
    OutputRefused(io::Error),
    Printed,
}

/// Runs the job of the command line, and returns the exit status.
pub fn run(options: Options) -> Result<u8> {
    let planner = Planner::new(&options)?;
    let plan = planner.command_line(&options)?;
    let mut head = Head::new(planner, &options, plan.places.len() == 1);
    head.timeout = options.timeout.map(|limit| (Instant::now() + limit, limit));
    head.start(plan, options.input_rank);
    Ok(head.run())
}

/// Serves the spawn request on standard input, for a process that some other launcher started.
pub fn serve_spawn() -> Result<u8> {
    spawning::shed_inheritance();
    let options = Options::default();
    let mut head = Head::new(Planner::new(&options)?, &options, false);
    head.serves_stranger = true;
    head.nodes.start_local(Some(io::stdin().as_fd().try_clone_to_owned()?.into()));
    Ok(head.run())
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
    timeout: Option<(Instant, Duration)>,
    inquiry: Option<Inquiry>,
    /// What the user will be told.
    verdict: Option<Failure>,
    /// When we leave, whatever is still to come.
    last_moment: Option<Instant>,
    is_ending: bool,
    has_printed: bool,
}

impl Head {
    fn new(planner: Planner, options: &Options, one_writer: bool) -> Self {
        let (mailbox, events) = mpsc::channel();
        let printer = Printer::start(options.label, one_writer, mailbox.clone());
        let sender = mailbox.clone();
        std::thread::spawn(move || {
            signals::incoming().try_for_each(|signal| sender.send(Event::Signal(signal))).is_ok()
        });
        Self {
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
            has_printed: false,
        }
    }

    fn run(mut self) -> u8 {
        self.work_until(|head| head.jobs.is_empty() && (head.is_ending || !head.awaits_stranger()));
        self.nodes.finish();
        self.work_until(|head| head.nodes.have_left());
        self.printer.finish();
        self.work_until(|head| head.has_printed);
        self.verdict.map_or(0, |failure| {
            failure.message.into_iter().for_each(tell);
            failure.status
        })
    }

    fn work_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) && self.last_moment.is_none_or(|last| Instant::now() < last) {
            let suspicions = self.jobs.values().filter_map(Job::deadline);
            let suspicions =
                suspicions.chain(self.inquiry.as_ref().map(|inquiry| inquiry.deadline));
            let deadline =
                suspicions.chain(self.timeout.map(|(end, _)| end)).chain(self.last_moment).min();
            let wait =
                deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            match self.events.recv_timeout(wait) {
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
                self.jobs.values_mut().for_each(|job| job.lose_node(node, &cause));
                if self.awaits_stranger() && self.nodes.is_local(node) {
                    self.fail(Failure::new(cause, 1));
                }
            }
            Event::Signal(signal) => self.obey(signal),
            Event::Input(bytes) => {
                if let Some((node, _)) = self.input {
                    self.nodes.order(node, Order::Input(bytes));
                }
            }
            Event::OutputRefused(error) => self.fail(Failure::of_output(&error)),
            Event::Printed => self.has_printed = true,
        }
    }

    fn hear(&mut self, node: NodeIndex, report: Report) {
        let host = self.nodes.name(node);
        match report {
            Report::Output { .. } => unreachable!("output goes straight to the printer"),
            Report::InputTaken => drop(self.input.as_ref().map(|(_, more)| more.send(()))),
            Report::UsesMpi(job) => self.jobs.get_mut(&job).into_iter().for_each(Job::uses_mpi),
            Report::Fence { job: number, entries } => {
                let Some(job) = self.jobs.get_mut(&number) else { return };
                if let Some(entries) = job.reach_fence(entries) {
                    self.nodes.order_each(job.nodes(), &Order::Release { job: number, entries });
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
                if weight == Weight::Afterwards && !job.is_ending {
                    self.verdict.get_or_insert(failure.clone());
                }
                job.lose_rank(rank.rank, failure, weight);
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
            Signal::SIGTSTP => {
                self.nodes.order_all(&Order::Signal(libc::SIGTSTP));
                self.nodes.flush();
                let _ = raise(Signal::SIGSTOP);
                self.nodes.order_all(&Order::Signal(libc::SIGCONT));
            }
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
        if let Some((_, limit)) = self.timeout.take_if(|(end, _)| *end <= Instant::now()) {
            self.inquire(Some(Failure::of_timeout(limit)));
        }
        if let Some(inquiry) = self.inquiry.take_if(|inquiry| inquiry.is_complete()) {
            if !self.is_ending && !self.jobs.is_empty() {
                tell(inquiry.report());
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
            .flat_map(|(&job, state)| state.running().map(move |rank| RankId { job, rank }));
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
        self.last_moment = Some(Instant::now() + grace + LAST_WORDS);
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
