//! Ordered lists of processes, of any jobs: the bodies of MPI's groups.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use ferrule_base::{JobId, NodeId, ProcessId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::card::Card;
use crate::error::Error;

/// Where the cards of a job's processes come from.
pub trait Directory: Send + Sync + 'static {
    fn card(&self, rank: u32) -> Result<Card, String>;

    /// The lowest rank on the same node, which saves fetching every card to learn the layout.
    fn node_leader(&self, rank: u32) -> u32 {
        rank
    }
}

/// Cards that another process passed along.
impl Directory for HashMap<u32, Card> {
    fn card(&self, rank: u32) -> Result<Card, String> {
        self.get(&rank).copied().ok_or_else(|| "we were never given its card".to_owned())
    }
}

/// What we know of one launch.
pub struct Job {
    id: JobId,
    size: u32,
    directory: Box<dyn Directory>,
    fetched: Mutex<HashMap<u32, Card>>,
}

impl Job {
    pub fn new(id: JobId, size: u32, directory: impl Directory) -> Arc<Self> {
        Arc::new(Self { id, size, directory: Box::new(directory), fetched: Mutex::default() })
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub(crate) fn remember(&self, rank: u32, card: Card) {
        self.fetched.lock().insert(rank, card);
    }

    pub(crate) fn known_card(&self, rank: u32) -> Option<Card> {
        self.fetched.lock().get(&rank).copied()
    }

    /// It may have to ask the launcher, and so block.
    pub(crate) fn card(&self, rank: u32) -> Result<Card, Error> {
        if let Some(card) = self.known_card(rank) {
            return Ok(card);
        }
        let card = self.directory.card(rank).map_err(|cause| {
            Error::system(format!("cannot find {}: {cause}", ProcessId { job: self.id, rank }))
        })?;
        self.remember(rank, card);
        Ok(card)
    }
}

/// Ranks of one job at a fixed distance from each other.
#[derive(Clone)]
struct Run {
    job: Arc<Job>,
    /// The run's place in the list.
    start: u32,
    len: u32,
    first: u32,
    stride: i32,
}

impl Run {
    fn rank(&self, step: u32) -> u32 {
        self.first.wrapping_add_signed(self.stride.wrapping_mul(step as i32))
    }

    fn position(&self, process: ProcessId) -> Option<u32> {
        let (distance, stride) =
            (i64::from(process.rank) - i64::from(self.first), i64::from(self.stride));
        let step = u32::try_from(distance / stride).ok().filter(|&step| step < self.len)?;
        (process.job == self.job.id && distance % stride == 0).then_some(self.start + step)
    }
}

/// Beyond this many runs, finding a process goes through a table.
const SEARCHED_RUNS: usize = 16;

#[derive(Default)]
struct List {
    runs: Vec<Run>,
    positions: OnceLock<HashMap<ProcessId, u32>>,
}

impl List {
    fn len(&self) -> u32 {
        self.runs.last().map_or(0, |run| run.start + run.len)
    }

    fn push(&mut self, job: &Arc<Job>, rank: u32) {
        let start = self.len();
        match self.runs.last_mut().filter(|run| Arc::ptr_eq(&run.job, job)) {
            Some(run) if run.len == 1 && rank != run.first => {
                (run.stride, run.len) = (rank.wrapping_sub(run.first) as i32, 2);
            }
            Some(run) if run.rank(run.len) == rank => run.len += 1,
            _ => self.runs.push(Run { job: job.clone(), start, len: 1, first: rank, stride: 1 }),
        }
    }
}

/// Cheap to clone. A list that is regular takes constant space, whatever its length.
#[derive(Clone, Default)]
pub struct Members(Arc<List>);

/// One member, as told to a stranger.
#[derive(Serialize, Deserialize)]
struct Introduction {
    process: ProcessId,
    job_size: u32,
    card: Card,
}

impl Members {
    pub fn empty() -> Self {
        Self::default()
    }

    pub fn whole(job: &Arc<Job>) -> Self {
        let run = Run { job: job.clone(), start: 0, len: job.size, first: 0, stride: 1 };
        Self(Arc::new(List { runs: vec![run], ..List::default() }))
    }

    pub fn len(&self) -> u32 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn locate(&self, index: u32) -> (&Arc<Job>, u32) {
        let run = &self.0.runs[self.0.runs.partition_point(|run| run.start + run.len <= index)];
        (&run.job, run.rank(index - run.start))
    }

    fn entries(&self) -> impl Iterator<Item = (&Arc<Job>, u32)> {
        self.0.runs.iter().flat_map(|run| (0..run.len).map(move |step| (&run.job, run.rank(step))))
    }

    fn collect<'a>(entries: impl Iterator<Item = (&'a Arc<Job>, u32)>) -> Self {
        let mut list = List::default();
        entries.for_each(|(job, rank)| list.push(job, rank));
        list.runs.shrink_to_fit();
        Self(Arc::new(list))
    }

    /// Panics if `index` is out of range.
    pub fn get(&self, index: u32) -> ProcessId {
        let (job, rank) = self.locate(index);
        ProcessId { job: job.id, rank }
    }

    pub fn iter(&self) -> impl Iterator<Item = ProcessId> {
        self.entries().map(|(job, rank)| ProcessId { job: job.id, rank })
    }

    pub fn position(&self, process: ProcessId) -> Option<u32> {
        if self.0.runs.len() <= SEARCHED_RUNS {
            return self.0.runs.iter().find_map(|run| run.position(process));
        }
        self.0.positions.get_or_init(|| self.iter().zip(0..).collect()).get(&process).copied()
    }

    /// The members at `indices`, in that order.
    pub fn select(&self, indices: impl IntoIterator<Item = u32>) -> Self {
        Self::collect(indices.into_iter().map(|index| self.locate(index)))
    }

    pub fn concat(&self, other: &Self) -> Self {
        Self::collect(self.entries().chain(other.entries()))
    }

    /// Whether we hold a member's card, so that nobody has to be asked for it.
    pub fn has_card(&self, index: u32) -> bool {
        let (job, rank) = self.locate(index);
        job.known_card(rank).is_some()
    }

    /// The node on which a member runs.
    pub fn node(&self, index: u32) -> Result<NodeId, Error> {
        let (job, rank) = self.locate(index);
        Ok(job.card(job.directory.node_leader(rank))?.node)
    }

    /// Each job once, with the indices of one run of its members.
    pub fn jobs(&self) -> Vec<(JobId, std::ops::Range<u32>)> {
        let mut jobs = Vec::new();
        for run in &self.0.runs {
            if jobs.iter().all(|(id, _)| *id != run.job.id) {
                jobs.push((run.job.id, run.start..run.start + run.len));
            }
        }
        jobs
    }

    /// All that a stranger needs to reach the members, their secrets included.
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let introduce = |(job, rank): (&Arc<Job>, u32)| {
            let process = ProcessId { job: job.id, rank };
            Ok(Introduction { process, job_size: job.size, card: job.card(rank)? })
        };
        let all = self.entries().map(introduce).collect::<Result<Vec<_>, Error>>()?;
        postcard::to_stdvec(&all).map_err(Error::system)
    }

    pub(crate) fn decode(bytes: &[u8], world: &Arc<Job>) -> Result<Self, Error> {
        let all: Vec<Introduction> = postcard::from_bytes(bytes)
            .map_err(|cause| Error::system(format!("a list of processes is garbled: {cause}")))?;
        let mut jobs = HashMap::from([(world.id, world.clone())]);
        for Introduction { process, job_size, card } in &all {
            let new = || Job::new(process.job, *job_size, HashMap::new());
            jobs.entry(process.job).or_insert_with(new).remember(process.rank, *card);
        }
        Ok(Self::collect(all.iter().map(|one| (&jobs[&one.process.job], one.process.rank))))
    }
}

impl PartialEq for Members {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl Eq for Members {}

impl fmt::Debug for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn job(size: u32) -> Members {
        Members::whole(&Job::new(JobId::random(), size, HashMap::new()))
    }

    #[test]
    fn a_regular_selection_is_one_run() {
        let odd_backwards = job(1 << 20).select((0..1 << 20).rev().step_by(2));
        assert_eq!((odd_backwards.len(), odd_backwards.0.runs.len()), (1 << 19, 1));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() })]

        #[test]
        fn a_selection_from_two_jobs_acts_like_a_plain_list(
            order in Just(Vec::from_iter(0..60_u32)).prop_shuffle(),
            len in 0..60_usize,
        ) {
            let both = job(50).concat(&job(10));
            let expected = Vec::from_iter(order[..len].iter().map(|&index| both.get(index)));
            let selected = both.select(order[..len].iter().copied());
            prop_assert_eq!(&Vec::from_iter(selected.iter()), &expected);
            for process in both.iter() {
                let position = expected.iter().position(|&other| other == process);
                prop_assert_eq!(selected.position(process), position.map(|index| index as u32));
            }
        }
    }
}
