//! Runs calls on a communicator.

mod check;
mod cursor;
mod gpu;
mod nonblocking;
mod plan;
mod tags;

use std::sync::{Arc, OnceLock};

use ferrule_base::abort_on_panic;
use ferrule_base::settings::collectives::CHECK;
use ferrule_engine::{ContextId, Engine, Lock};

use self::check::{Comparison, Form};
pub use self::cursor::{Channel, Cursor};
pub use self::nonblocking::Nonblocking;
use self::plan::{Plan, Plans, Shortcut};
use self::tags::{Class, Tags};
use crate::error::Result;
use crate::schedule::Schedule;
use crate::shared::{NodeSteps, Sharing};
use crate::{Call, Error, Neighbours, Placement, Reducer, Seat, Tuning};

/// What collectives need to know of a communicator.
pub struct Site {
    pub engine: &'static Engine,
    pub rank: u32,
    /// The context of the local group.
    pub context: ContextId,
    pub placement: Placement,
    /// An intercommunicator's own context, and the size of its remote group.
    pub remote: Option<(ContextId, u32)>,
    pub tuning: &'static Tuning,
}

struct State {
    tags: Tags,
    plans: Plans,
    sharing: Sharing,
}

/// One communicator's collectives. All its ranks must make the same calls in the same order.
pub struct Collectives {
    site: Site,
    checks: bool,
    neighbours: OnceLock<Neighbours>,
    /// Taken out for the length of a call, so that no lock is held while waiting.
    state: Lock<Option<Box<State>>>,
    /// Why a call was given up halfway. Its messages and its place in the segment could be taken for
    /// those of a later call, so the state is not put back, and every later call fails.
    abandoned: OnceLock<Error>,
}

impl Collectives {
    pub fn new(site: Site) -> Self {
        let tags = Tags::new(site.remote.is_some());
        let state = State { tags, plans: Plans::default(), sharing: Sharing::NEW };
        let state = Lock::new(Some(Box::new(state)));
        Self {
            site,
            checks: *CHECK.get(),
            neighbours: OnceLock::new(),
            state,
            abandoned: OnceLock::new(),
        }
    }

    /// It must be set before a neighbourhood collective.
    pub fn neighbours(&self) -> &OnceLock<Neighbours> {
        &self.neighbours
    }

    pub fn run(&self, call: &Call) -> Result<()> {
        self.with_state(|state| {
            if self.checks {
                self.compare(state, call, Form::Blocking)?;
            }
            let tag = state.tags.next(Class::Blocking);
            let plan = state.plans.find(call, || self.seat(), self.site.tuning);
            if let Some(shortcut) = &plan.shortcut
                && let Some(steps) =
                    state.sharing.steps_for(call, || (self.channel(tag), self.seat()))?
            {
                return match steps.memory().has_drivers() {
                    false => self.run_shortcut(shortcut, steps, call, tag),
                    true => self.run_beside_gpus(plan, steps, call, tag),
                };
            }
            Cursor::run(&self.channel(tag), &plan.schedule(self.seat(), self.site.tuning), call)
        })
    }

    #[inline(always)]
    fn run_shortcut(
        &self,
        shortcut: &Shortcut,
        steps: &mut NodeSteps,
        call: &Call,
        tag: i32,
    ) -> Result<()> {
        match shortcut {
            Shortcut::Whole => steps.run(call),
            Shortcut::Levels { between, leader } => {
                steps.run_in_levels(call, &self.channel(tag), between, *leader)
            }
        }
    }

    /// For a node on which some rank's data may be on a GPU.
    #[inline(never)]
    fn run_beside_gpus(
        &self,
        plan: &mut Plan,
        steps: &mut NodeSteps,
        call: &Call,
        tag: i32,
    ) -> Result<()> {
        if plan.may_go_between_gpus() {
            let has_kernel = call.reducer.as_ref().is_none_or(Reducer::has_gpu_kernel);
            if steps.vote(has_kernel && call.on_gpus().next().is_some())? {
                let schedule = plan.schedule_between_gpus(self.seat(), self.site.tuning);
                return Cursor::run(&self.channel(tag), schedule, call);
            }
        }
        let shortcut = plan.shortcut.as_ref().expect("it has a segment for that");
        gpu::on_host(call, self.site.rank, |call| self.run_shortcut(shortcut, steps, call, tag))
    }

    /// The call begins with its first poll. `owner` keeps the communicator's contexts open.
    pub fn start(&self, call: Call, owner: Arc<dyn Send + Sync>) -> Result<Nonblocking> {
        self.with_state(|state| {
            let comparison =
                self.checks.then(|| Box::new(self.comparison(state, &call, Form::Nonblocking)));
            let (channel, schedule) = self.plan_nonblocking(state, Class::Nonblocking, &call);
            Ok(Nonblocking::new(channel, schedule, call, comparison, owner))
        })
    }

    /// As [`Self::start`], for a call that may be run any number of times.
    pub fn prepare(&self, call: Call, owner: Arc<dyn Send + Sync>) -> Result<Nonblocking> {
        self.with_state(|state| {
            if self.checks {
                self.compare(state, &call, Form::Persistent)?;
            }
            let (channel, schedule) = self.plan_nonblocking(state, Class::Persistent, &call);
            Ok(Nonblocking::new(channel, schedule, call, None, owner))
        })
    }

    #[inline(always)]
    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = self.state.lock().take();
        let mut state = state.map_or_else(|| self.await_state(), Ok)?;
        let result = abort_on_panic(
            #[inline(always)]
            || work(&mut state),
        );
        match &result {
            Err(error @ Error::Engine(_)) => self.abandon(error),
            _ => *self.state.lock() = Some(state),
        }
        result
    }

    #[cold]
    fn abandon(&self, error: &Error) {
        self.abandoned.get_or_init(|| error.clone());
    }

    /// The standard forbids it, but threads do share `MPI_COMM_SELF`, to spawn or to open files.
    /// With no other rank to agree with, any order is right, and no call takes long.
    #[cold]
    fn await_state(&self) -> Result<Box<State>> {
        if let Some(error) = self.abandoned.get() {
            return Err(error.clone());
        }
        if self.site.placement.ranks() > 1 || self.site.remote.is_some() {
            return Err(Error::Concurrent);
        }
        loop {
            if let Some(state) = self.state.lock().take() {
                return Ok(state);
            }
            std::thread::yield_now();
        }
    }

    fn seat(&self) -> Seat<'_> {
        let Site { rank, ref placement, remote, .. } = self.site;
        let remote_size = remote.map(|(_, size)| size);
        Seat { rank, placement, remote_size, neighbours: self.neighbours.get() }
    }

    #[inline]
    fn channel(&self, tag: i32) -> Channel {
        let Site { engine, context, ref placement, remote, .. } = self.site;
        let remote = remote.map_or(context, |(remote, _)| remote);
        Channel { engine, local: context, local_size: placement.ranks(), remote, tag }
    }

    fn plan_nonblocking(
        &self,
        state: &mut State,
        class: Class,
        call: &Call,
    ) -> (Channel, Arc<Schedule>) {
        let (seat, tuning) = (self.seat(), self.site.tuning);
        let schedule = state.plans.find(call, || seat, tuning).schedule(seat, tuning).into_owned();
        (self.channel(state.tags.next(class)), schedule)
    }

    fn comparison(&self, state: &mut State, call: &Call, form: Form) -> Comparison {
        let channel = self.channel(state.tags.next(Class::Comparison));
        Comparison::new(channel, self.seat(), self.site.tuning, call, form)
    }

    #[cold]
    fn compare(&self, state: &mut State, call: &Call, form: Form) -> Result<()> {
        let comparison = self.comparison(state, call, form);
        Cursor::run(&comparison.channel, &comparison.schedule, &comparison.call)?;
        comparison.verdict()
    }
}
