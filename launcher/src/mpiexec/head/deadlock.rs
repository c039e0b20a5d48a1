//! Finds the ranks that wait for each other, and proves that they will go on doing so.
//!
//! The proof takes two rounds of answers, the second asked for after the first is over. A rank that
//! has not moved between its two answers stood still at the moment between the rounds. If all that
//! it had sent had arrived by its first answer, its peers have seen that by their second.

use std::collections::{BTreeMap, HashMap, HashSet};

use ferrule_base::hang::{Action, MOST_PENDING, Wait};
use ferrule_base::{JobId, ProcessId};

use crate::mpiexec::protocol::{Activity, RankId};

/// Calls that may wait for something other than the ranks that we know.
const OUTWARD_CALLS: [&str; 5] =
    ["MPI_File", "MPI_Comm_accept", "MPI_Comm_connect", "MPI_Comm_join", "MPI_Comm_spawn"];
/// Calls that wait for nothing but messages. Another may wait on shared memory, for any rank.
const MESSAGE_CALLS: [&str; 7] =
    ["MPI_Send", "MPI_Ssend", "MPI_Rsend", "MPI_Recv", "MPI_Probe", "MPI_Mprobe", "MPI_Mrecv"];

/// One round. A rank that has not answered has `None`.
pub type Answers = BTreeMap<RankId, Option<Activity>>;

pub struct Cycle {
    /// Each waits for the next, and the last for the first.
    pub ranks: Vec<RankId>,
    /// A rank whose other threads may yet end the cycle. With `None` it is a deadlock.
    pub threaded: Option<RankId>,
}

/// Whether these answers would be a deadlock, had they been given at one moment.
pub fn suspect(answers: &Answers) -> bool {
    cycle(&stuck(answers, |_, _| true)).is_some()
}

pub fn prove(earlier: &Answers, later: &Answers) -> Option<Cycle> {
    let stands_still = |rank, wait: &Wait| {
        let had_delivered = wait_of(&earlier[&rank]).is_some_and(|it| !it.evidence.has_undelivered);
        let is_transferring = wait.pending.iter().any(|it| it.action == Action::Transfer);
        had_delivered && wait.evidence.is_unchanged && !is_transferring
    };
    let is_threaded = |rank| {
        let mut waits = [earlier, later].into_iter().filter_map(|it| wait_of(&it[&rank]));
        waits.any(|wait| wait.evidence.has_other_threads)
    };
    let for_good = stuck(later, |rank, wait| stands_still(rank, wait) && !is_threaded(rank));
    cycle(&for_good).map(|ranks| Cycle { ranks, threaded: None }).or_else(|| {
        let for_now = stuck(later, stands_still);
        let ranks = cycle(&for_now)?;
        let threaded =
            ranks.iter().chain(for_now.keys()).copied().find(|&rank| is_threaded(rank))?;
        Some(Cycle { ranks, threaded: Some(threaded) })
    })
}

fn wait_of(answer: &Option<Activity>) -> Option<&Wait> {
    match answer {
        Some(Activity::Waiting(wait)) => Some(wait),
        _ => None,
    }
}

/// A rank is stuck if it `stands_still`, and all that could release it are stuck.
fn stuck(
    answers: &Answers,
    stands_still: impl Fn(RankId, &Wait) -> bool,
) -> BTreeMap<RankId, Need<'_>> {
    let waits = || answers.iter().filter_map(|(&rank, answer)| Some((rank, wait_of(answer)?)));
    let ranks = HashMap::from_iter(waits().map(|(rank, wait)| (wait.process, rank)));
    let jobs = HashSet::from_iter(waits().map(|(_, wait)| wait.process.job));
    let still = waits().filter(|&(rank, wait)| stands_still(rank, wait));
    let needs = still.filter_map(|(rank, wait)| Some((rank, Need::of(wait, &ranks, &jobs)?)));
    let mut stuck = BTreeMap::from_iter(needs);
    loop {
        let free =
            HashSet::<&RankId>::from_iter(answers.keys().filter(|it| !stuck.contains_key(it)));
        let before = stuck.len();
        stuck.retain(|_, need| match need {
            Need::OneOf(peers) => !peers.iter().any(|peer| free.contains(peer)),
            Need::Anyone { .. } => free.is_empty(),
            Need::Everyone => true,
        });
        if stuck.len() == before {
            return stuck;
        }
    }
}

/// Who could release a rank that sleeps.
#[derive(PartialEq)]
enum Need<'a> {
    OneOf(Vec<RankId>),
    /// `likely` is the peer of its first pending message.
    Anyone {
        call: &'a str,
        likely: Option<RankId>,
    },
    /// It is in `MPI_Finalize`, and so will never release another.
    Everyone,
}

impl<'a> Need<'a> {
    /// `None` if it may be released by something that we do not see.
    fn of(
        wait: &'a Wait,
        ranks: &HashMap<ProcessId, RankId>,
        jobs: &HashSet<JobId>,
    ) -> Option<Self> {
        let call = wait.idle.and(wait.call.as_deref())?;
        let is_among = |calls: &[&str]| calls.iter().any(|name| call.starts_with(name));
        let mut peers = wait.pending.iter().map(|it| ranks.get(&it.message.peer?).copied());
        let has_whole_list = is_among(&MESSAGE_CALLS) && (1..MOST_PENDING).contains(&peers.len());
        match peers.clone().collect::<Option<_>>().filter(|_| has_whole_list) {
            Some(peers) => Some(Self::OneOf(peers)),
            None if call == "MPI_Finalize" => Some(Self::Everyone),
            None if is_among(&OUTWARD_CALLS) => None,
            None if wait.evidence.jobs.iter().any(|job| !jobs.contains(job)) => None,
            None => Some(Self::Anyone { call, likely: peers.next().flatten() }),
        }
    }
}

fn cycle(stuck: &BTreeMap<RankId, Need>) -> Option<Vec<RankId>> {
    let next = |rank: RankId| match &stuck[&rank] {
        Need::OneOf(peers) => Some(peers[0]),
        Need::Anyone { likely: Some(peer), .. } => Some(*peer),
        need => {
            let others = || stuck.iter().filter(|&(&other, _)| other != rank);
            let elsewhere = others().find(|&(_, theirs)| theirs != need);
            elsewhere.or(others().find(|_| *need != Need::Everyone)).map(|(&other, _)| other)
        }
    };
    let (mut path, mut places) = (Vec::new(), HashMap::new());
    let mut rank = *stuck.keys().next()?;
    while !places.contains_key(&rank) {
        places.insert(rank, path.len());
        path.push(rank);
        rank = next(rank)?;
    }
    Some(path.split_off(places[&rank]))
}
