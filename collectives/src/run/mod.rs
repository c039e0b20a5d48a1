//! Runs calls on a communicator.

mod agreement;
mod background;
mod cursor;
mod tags;

use std::sync::{Arc, OnceLock};

use ferrule_base::settings::collectives::CHECK;
use ferrule_engine::{ContextId, Engine, Lock};

use self::agreement::{Comparison, Form};
use self::background::Job;
pub use self::background::Operation;
use self::cursor::{Channel, Cursor};
use self::tags::{Class, Tags};
use crate::error::Result;
use crate::schedule::Schedule;
use crate::{Call, Error, Neighbours, Placement, Seat, Shape, Tuning, algorithms};

/// How many shapes of calls a communicator remembers.
const MOST_PLANS: usize = 32;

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

/// How calls of one shape are done.
struct Plan {
    shape: Shape,
    schedule: Arc<Schedule>,
}

struct State {
    tags: Tags,
    /// Those in use drift to the front.
    plans: Vec<Plan>,
}

/// One communicator's collectives. All its ranks must make the same calls in the same order.
pub struct Collectives {
    site: Site,
    checks: bool,
    neighbours: OnceLock<Neighbours>,
    /// Taken out for the length of a call, so that no lock is held while waiting.
    state: Lock<Option<Box<State>>>,
}

impl Collectives {
    pub fn new(site: Site) -> Self {
        let state = State { tags: Tags::new(site.remote.is_some()), plans: Vec::new() };
        let state = Lock::new(Some(Box::new(state)));
        Self { site, checks: *CHECK.get(), neighbours: OnceLock::new(), state }
    }

    /// It must be set before a neighbourhood collective.
    pub fn neighbours(&self) -> &OnceLock<Neighbours> {
        &self.neighbours
    }

    #[inline]
    pub fn run(&self, call: &Call) -> Result<()> {
        self.with_state(|state| {
            if self.checks {
                self.compare(state, call, Form::Blocking)?;
            }
            let channel = self.channel(state.tags.next(Class::Blocking));
            Cursor::run(&channel, &self.plan(&mut state.plans, call).schedule, call)
        })
    }

    /// `owner` keeps the communicator's contexts open.
    pub fn start(&self, call: Call, owner: Arc<dyn Send + Sync>) -> Result<Operation> {
        let operation = self.with_state(|state| {
            let comparison =
                self.checks.then(|| Box::new(self.comparison(state, &call, Form::Nonblocking)));
            let job = self.job(state, Class::Nonblocking, call, owner);
            Ok(Operation::new(Job { comparison, ..job }))
        })?;
        operation.start();
        Ok(operation)
    }

    /// As [`Self::start`], but the caller starts it, any number of times.
    pub fn prepare(&self, call: Call, owner: Arc<dyn Send + Sync>) -> Result<Operation> {
        self.with_state(|state| {
            if self.checks {
                self.compare(state, &call, Form::Persistent)?;
            }
            Ok(Operation::new(self.job(state, Class::Persistent, call, owner)))
        })
    }

    #[inline(always)]
    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let Some(mut state) = self.state.lock().take() else { return Err(Error::Concurrent) };
        let result = work(&mut state);
        *self.state.lock() = Some(state);
        result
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

    #[inline]
    fn plan<'a>(&self, plans: &'a mut Vec<Plan>, call: &Call) -> &'a mut Plan {
        let found = plans.iter().position(|plan| call.has(&plan.shape));
        let index = found.unwrap_or_else(|| self.add_plan(plans, call));
        // Calls that alternate near the front are not worth moving.
        if index < 4 {
            return &mut plans[index];
        }
        plans[..=index].rotate_right(1);
        &mut plans[0]
    }

    #[cold]
    fn add_plan(&self, plans: &mut Vec<Plan>, call: &Call) -> usize {
        let shape = call.shape();
        let schedule = Arc::new(algorithms::schedule(self.seat(), &shape, self.site.tuning));
        plans.truncate(MOST_PLANS - 1);
        plans.insert(0, Plan { shape, schedule });
        0
    }

    fn job(&self, state: &mut State, class: Class, call: Call, owner: Arc<dyn Send + Sync>) -> Job {
        let schedule = self.plan(&mut state.plans, &call).schedule.clone();
        let channel = self.channel(state.tags.next(class));
        Job { channel, schedule, call, comparison: None, _owner: owner }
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
