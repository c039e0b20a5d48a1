//! Non-blocking and persistent collectives.
//!
//! A job belongs either to its [`Operation`] or, while it runs, to one list that a single engine
//! task goes through. So it advances inside every call that waits or tests, and starting it again
//! allocates nothing.

use std::sync::Arc;

use ferrule_base::abort_on_panic;
use ferrule_engine::{Engine, Lock, Progress, Task};

use super::agreement::Comparison;
use super::cursor::{Channel, Cursor};
use crate::error::Result;
use crate::schedule::Schedule;
use crate::{Call, Error};

static RUNNING: Lock<Running> = Lock::new(Running { jobs: Vec::new(), has_driver: false });

struct Running {
    jobs: Vec<Started>,
    has_driver: bool,
}

pub struct Job {
    pub channel: Channel,
    pub schedule: Arc<Schedule>,
    pub call: Call,
    /// What has to succeed before the first run.
    pub comparison: Option<Box<Comparison>>,
    /// Why a run was given up halfway. A later one could match its messages, so it fails too.
    pub abandoned: Option<ferrule_engine::Error>,
    /// Keeps the channel's contexts open.
    pub _owner: Arc<dyn Send + Sync>,
}

/// Where a job is between its runs, and how the last one ended.
#[derive(Default)]
struct Home {
    job: Option<Job>,
    result: Option<Result<()>>,
}

/// A collective that runs in the background each time that it is started. If it is dropped, a
/// run still goes on to its end.
pub struct Operation(Arc<Lock<Home>>);

impl Operation {
    pub(super) fn new(job: Job) -> Self {
        Self(Arc::new(Lock::new(Home { job: Some(job), result: None })))
    }

    /// Panics if it is running.
    pub fn start(&self) {
        let job = self.0.lock().job.take().expect("only an inactive operation is started");
        let engine = job.channel.engine;
        let mut started = Started { job: Some(job), cursor: None, home: self.0.clone() };
        if abort_on_panic(|| started.advance()) != Progress::Done {
            let mut running = RUNNING.lock();
            running.jobs.push(started);
            let had_driver = std::mem::replace(&mut running.has_driver, true);
            drop(running);
            if had_driver { engine.notify() } else { engine.spawn(Box::new(Driver)) }
        }
    }

    /// How the run ended, once. It makes no progress.
    pub fn poll(&self) -> Option<Result<()>> {
        self.0.lock().result.take()
    }
}

struct Started {
    /// `None` once it has gone home.
    job: Option<Job>,
    cursor: Option<Cursor>,
    home: Arc<Lock<Home>>,
}

impl Started {
    fn advance(&mut self) -> Progress {
        match self.take_steps() {
            Ok(progress) if progress != Progress::Done => progress,
            ended => {
                if let (Err(Error::Engine(loss)), Some(job)) = (&ended, &mut self.job) {
                    job.abandoned = Some(loss.clone());
                }
                *self.home.lock() = Home { job: self.job.take(), result: Some(ended.map(drop)) };
                Progress::Done
            }
        }
    }

    fn take_steps(&mut self) -> Result<Progress> {
        let Some(job) = &mut self.job else { return Ok(Progress::Done) };
        if let Some(loss) = &job.abandoned {
            return Err(loss.clone().into());
        }
        let (channel, schedule, call) = match &job.comparison {
            Some(first) => (&first.channel, &first.schedule, &first.call),
            None => (&job.channel, &*job.schedule, &job.call),
        };
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            none => none.insert(Cursor::new(schedule)?.with_copy_of_short_input(call)),
        };
        let before = cursor.position();
        if cursor.advance(channel, schedule, call).is_some() {
            return Ok(if cursor.position() == before { Progress::Idle } else { Progress::Moved });
        }
        self.cursor.take().map_or(Ok(()), Cursor::finish)?;
        let Some(comparison) = job.comparison.take() else { return Ok(Progress::Done) };
        comparison.verdict()?;
        self.take_steps()
    }
}

struct Driver;

impl Task for Driver {
    fn advance(&mut self, _: &Engine) -> Progress {
        // Jobs call users' operations, so the list is not locked meanwhile.
        let mut jobs = std::mem::take(&mut RUNNING.lock().jobs);
        let mut moved = false;
        jobs.retain_mut(|job| {
            let progress = job.advance();
            moved |= progress != Progress::Idle;
            progress != Progress::Done
        });
        let mut running = RUNNING.lock();
        jobs.append(&mut running.jobs);
        *running = Running { has_driver: !jobs.is_empty(), jobs };
        match (running.has_driver, moved) {
            (false, _) => Progress::Done,
            (true, true) => Progress::Moved,
            (true, false) => Progress::Idle,
        }
    }
}
