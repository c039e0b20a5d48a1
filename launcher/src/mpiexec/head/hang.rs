//! The hang report: what each rank waits for, with like ranks folded, and the cycle of a deadlock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use ferrule_base::hang::Wait;
use ferrule_base::{ProcessId, fold_ranges};

use super::failure::Failure;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::{Activity, JobNumber, RankId};

/// A rank that waits in MPI answers within about 0.2 s.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);
const MOST_STEPS_SHOWN: usize = 12;

/// Calls that may wait for something other than the ranks that we know.
const OUTWARD_CALLS: [&str; 5] =
    ["MPI_File", "MPI_Comm_accept", "MPI_Comm_connect", "MPI_Comm_join", "MPI_Comm_spawn"];

/// A report whose answers are coming in.
pub struct HangReport {
    pub deadline: Time,
    /// The failure that ends the job once the report is printed.
    pub then_fail: Option<Failure>,
    answers: BTreeMap<RankId, Option<Activity>>,
    unanswered: usize,
}

impl HangReport {
    pub fn new(ranks: impl Iterator<Item = RankId>) -> Self {
        let answers = BTreeMap::from_iter(ranks.map(|rank| (rank, None)));
        Self {
            deadline: clock::now() + TIME_TO_ANSWER,
            then_fail: None,
            unanswered: answers.len(),
            answers,
        }
    }

    pub fn note(&mut self, rank: RankId, activity: Activity) {
        if let Some(answer @ None) = self.answers.get_mut(&rank) {
            *answer = Some(activity);
            self.unanswered -= 1;
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unanswered == 0 || self.deadline <= clock::now()
    }

    pub fn text(&self) -> String {
        let mut lines = self.fold(
            |rank, activity| {
                Some(match activity {
                    Some(Activity::Waiting(wait)) => {
                        self.wordings(rank, wait, |name| Some(wait.describe(name)))?
                    }
                    Some(Activity::NotStarted) => same("has not called MPI_Init"),
                    Some(Activity::Starting) => same("in MPI_Init"),
                    Some(Activity::Finished) => same("past MPI_Finalize"),
                    Some(Activity::Ended) => {
                        same("ended, but a process that it started holds its output open")
                    }
                    None => same("outside MPI"),
                })
            },
            |ranks| format!("{}: ", name_all(ranks)),
            true,
        );
        lines.extend(self.fold(
            |rank, activity| match activity {
                Some(Activity::Waiting(wait)) => {
                    self.wordings(rank, wait, |name| wait.near_miss(name))
                }
                _ => None,
            },
            |ranks| {
                format!("{}{} ", if ranks.len() > 1 { "each of " } else { "" }, name_all(ranks))
            },
            false,
        ));
        lines.extend(self.deadlock());
        format!("what each rank waits for:\n  {}", lines.join("\n  "))
    }

    fn waits(&self) -> impl Iterator<Item = (RankId, &Wait)> {
        self.answers.iter().filter_map(|(&rank, activity)| match activity {
            Some(Activity::Waiting(wait)) => Some((rank, wait)),
            _ => None,
        })
    }

    /// One text with peers by their ranks, and one with peers by their distance, as in a ring.
    fn wordings(
        &self,
        rank: RankId,
        wait: &Wait,
        text: impl Fn(&dyn Fn(ProcessId) -> String) -> Option<String>,
    ) -> Option<Wordings> {
        let last = self.answers.range(..=RankId { rank: u32::MAX, ..rank }).next_back()?.0;
        let size = i64::from(last.rank) + 1;
        let relative = |peer: ProcessId| {
            if peer.job != wait.process.job || i64::from(peer.rank) >= size {
                return wait.name(peer);
            }
            let ahead = (i64::from(peer.rank) - i64::from(rank.rank)).rem_euclid(size);
            format!("its rank{:+}", if ahead > size / 2 { ahead - size } else { ahead })
        };
        Some([text(&|peer| wait.name(peer))?, text(&relative)?])
    }

    /// A line for each set of ranks that can be put in the same words.
    fn fold(
        &self,
        word: impl Fn(RankId, &Option<Activity>) -> Option<Wordings>,
        subject: impl Fn(&[RankId]) -> String,
        timed: bool,
    ) -> Vec<String> {
        let worded =
            self.answers.iter().filter_map(|(&rank, activity)| Some((rank, word(rank, activity)?)));
        let worded = Vec::from_iter(worded);
        let mut uses = HashMap::<(JobNumber, usize, &str), usize>::new();
        for (rank, wordings) in &worded {
            (0..2)
                .for_each(|form| *uses.entry((rank.job, form, &wordings[form])).or_default() += 1);
        }
        let mut sets = HashMap::<(JobNumber, &str), Vec<RankId>>::new();
        for (rank, [absolute, relative]) in &worded {
            // Two ranks that name each other are clearer apart.
            let is_pattern =
                uses[&(rank.job, 1, &relative[..])] > uses[&(rank.job, 0, &absolute[..])].max(2);
            sets.entry((rank.job, if is_pattern { relative } else { absolute }))
                .or_default()
                .push(*rank);
        }
        let mut sets = Vec::from_iter(sets);
        sets.sort_by_key(|(_, ranks)| ranks[0]);
        let line = |((_, text), ranks): ((_, &str), Vec<RankId>)| {
            format!(
                "{}{text}{}",
                subject(&ranks),
                if timed { self.how_long(&ranks) } else { String::new() }
            )
        };
        sets.into_iter().map(line).collect()
    }

    fn how_long(&self, ranks: &[RankId]) -> String {
        let times = ranks.iter().filter_map(|rank| match &self.answers[rank] {
            Some(Activity::Waiting(wait)) => wait.idle,
            _ => None,
        });
        let seconds = |time: Duration| format!("{:.1}", time.as_secs_f64());
        match times.clone().min().map(seconds).zip(times.max().map(seconds)) {
            None => String::new(),
            Some((least, most)) if least == most => format!(", for {most} s"),
            Some((least, most)) => format!(", for {least} to {most} s"),
        }
    }

    /// A rank is stuck if all that could release it are stuck. Any cycle among those is a deadlock.
    fn deadlock(&self) -> Option<String> {
        let ranks: HashMap<ProcessId, RankId> =
            self.waits().map(|(rank, wait)| (wait.process, rank)).collect();
        let needs = self.waits().filter_map(|(rank, wait)| Some((rank, Need::of(wait, &ranks)?)));
        let mut stuck = BTreeMap::from_iter(needs);
        loop {
            let not_stuck = self.answers.keys().filter(|rank| !stuck.contains_key(rank));
            let not_stuck = HashSet::<&RankId>::from_iter(not_stuck);
            let before = stuck.len();
            stuck.retain(|_, need| match need {
                Need::OneOf(peers) => !peers.iter().any(|peer| not_stuck.contains(peer)),
                Need::Anyone(_) => not_stuck.is_empty(),
                Need::Everyone => true,
            });
            if stuck.len() == before {
                return cycle(&stuck);
            }
        }
    }
}

/// A text that names peers by rank, and the same text with peers named by distance.
type Wordings = [String; 2];

fn same(text: &str) -> Wordings {
    [text.to_owned(), text.to_owned()]
}

/// Who could release a rank that sleeps.
#[derive(PartialEq)]
enum Need<'a> {
    OneOf(Vec<RankId>),
    /// It is in this call, with a wildcard or with no message pending.
    Anyone(&'a str),
    /// It is in `MPI_Finalize`, and so will never release another.
    Everyone,
}

impl<'a> Need<'a> {
    /// `None` if it may be released by something that we do not see.
    fn of(wait: &'a Wait, ranks: &HashMap<ProcessId, RankId>) -> Option<Self> {
        let call = wait.idle.and(wait.call.as_deref())?;
        let peers: Option<Vec<ProcessId>> =
            wait.pending.iter().map(|pending| pending.message.peer).collect();
        match peers.filter(|peers| !peers.is_empty()) {
            _ if call == "MPI_Finalize" => Some(Self::Everyone),
            _ if OUTWARD_CALLS.iter().any(|outward| call.starts_with(outward)) => None,
            Some(peers) => peers
                .iter()
                .map(|peer| ranks.get(peer).copied())
                .collect::<Option<_>>()
                .map(Self::OneOf),
            None => Some(Self::Anyone(call)),
        }
    }
}

fn cycle(stuck: &BTreeMap<RankId, Need>) -> Option<String> {
    let next = |rank: RankId| match &stuck[&rank] {
        Need::OneOf(peers) => Some(peers[0]),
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
    let mut steps = Vec::from_iter(path[places[&rank]..].iter().map(|&rank| name_all(&[rank])));
    if steps.len() > MOST_STEPS_SHOWN {
        steps.splice(MOST_STEPS_SHOWN - 1..steps.len() - 1, ["...".to_owned()]);
    }
    Some(format!("deadlock: {} -> {}", steps.join(" -> "), steps[0]))
}

/// "ranks 0-3,8", of one job.
fn name_all(ranks: &[RankId]) -> String {
    let numbers = fold_ranges(ranks.iter().map(|id| id.rank));
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    match ranks[0].job {
        0 => format!("{noun} {numbers}"),
        job => format!("{noun} {numbers} of spawned job {job}"),
    }
}

#[cfg(test)]
mod tests {
    use ferrule_base::JobId;
    use ferrule_base::hang::{Action, Label, Pending};

    use super::*;

    /// Each rank is in a call and receives from a peer, or is outside MPI if the call is empty.
    fn report(ranks: &[(&str, Option<u32>)]) -> String {
        let process = |rank| ProcessId { job: JobId([0; 16]), rank };
        let mut hang_report =
            HangReport::new((0..ranks.len() as u32).map(|rank| RankId { job: 0, rank }));
        for (rank, &(call, peer)) in (0..).zip(ranks).filter(|(_, (call, _))| !call.is_empty()) {
            let label =
                |peer| Label { peer: Some(process(peer)), tag: Some(1), communicator: "W".into() };
            let pending = peer.map(|peer| Pending {
                action: Action::Receive,
                message: label(peer),
                near_miss: None,
            });
            let idle = Some(Duration::from_secs(2));
            let wait = Wait {
                process: process(rank),
                call: Some(call.into()),
                idle,
                pending: Vec::from_iter(pending),
            };
            hang_report.note(RankId { job: 0, rank }, Activity::Waiting(wait));
        }
        hang_report.text()
    }

    #[test]
    fn a_ring_folds_into_one_line_and_is_a_deadlock() {
        assert_eq!(
            report(&[1, 2, 3, 0].map(|peer| ("MPI_Recv", Some(peer)))),
            "what each rank waits for:\n  \
             ranks 0-3: in MPI_Recv, receiving tag 1 from its rank+1 on W, for 2.0 s\n  \
             deadlock: rank 0 -> rank 1 -> rank 2 -> rank 3 -> rank 0"
        );
    }

    #[test]
    fn waiting_for_a_rank_that_computes_is_no_deadlock() {
        assert_eq!(
            report(&[
                ("", None),
                ("MPI_Recv", Some(0)),
                ("MPI_Recv", Some(0)),
                ("MPI_Barrier", None)
            ]),
            "what each rank waits for:\n  \
             rank 0: outside MPI\n  \
             ranks 1-2: in MPI_Recv, receiving tag 1 from rank 0 on W, for 2.0 s\n  \
             rank 3: in MPI_Barrier, for 2.0 s"
        );
    }

    #[test]
    fn a_rank_that_finalizes_can_close_a_cycle() {
        let text = report(&[("MPI_Finalize", None), ("MPI_Recv", Some(0)), ("", None)]);
        assert!(text.ends_with("deadlock: rank 0 -> rank 1 -> rank 0"), "{text}");
        assert!(
            !report(&[("MPI_Finalize", None), ("MPI_Finalize", None), ("", None)])
                .contains("deadlock")
        );
    }
}
