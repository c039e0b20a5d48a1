//! The hang report: what each rank waits for and where, with like ranks folded.
//!
//! It asks every rank, and then gathers the stacks. If the answers show a cycle it asks again, since
//! ranks answer at different times, and each may have waited for the other in turn.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use ferrule_base::hang::{Question, Wait};
use ferrule_base::{ProcessId, fold_ranges};
use ferrule_stack::Stack;

use super::deadlock::{self, Answers, Cycle};
use super::failure::Failure;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::{Activity, JobNumber, Order, RankId};

/// A rank that waits in MPI answers within about 0.3 s.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);
const TIME_TO_ANSWER_AGAIN: Duration = Duration::from_secs(3);
const TIME_FOR_STACKS: Duration = Duration::from_secs(5);
/// A link may learn only in the second round that its frames have arrived, and that counts as
/// movement in the third.
const MOST_ROUNDS: usize = 4;
const MOST_STEPS_SHOWN: usize = 12;
const MOST_STACKS_SHOWN: usize = 16;

/// A report whose answers are coming in.
pub struct HangReport {
    pub deadline: Time,
    /// The failure that ends the job once the report is printed.
    pub then_fail: Option<Failure>,
    /// The answers of each round. The first are printed.
    rounds: Vec<Answers>,
    unanswered: usize,
    stacks: BTreeMap<RankId, Option<Stack>>,
    /// `Some` while the report waits for the stacks of these ranks.
    awaited_stacks: Option<BTreeSet<RankId>>,
    /// Until then, a rank whose stack is in MPI may still give its first answer.
    late_deadline: Time,
    cycle: Option<Cycle>,
}

impl HangReport {
    /// `order_all` gives an order to every agent.
    pub fn start(ranks: impl Iterator<Item = RankId>, order_all: impl Fn(Order)) -> Self {
        let answers = Answers::from_iter(ranks.map(|rank| (rank, None)));
        order_all(Order::Inspect(Question::WaitAndStack));
        Self {
            deadline: clock::now() + TIME_TO_ANSWER,
            then_fail: None,
            unanswered: answers.len(),
            rounds: vec![answers],
            stacks: BTreeMap::new(),
            awaited_stacks: None,
            late_deadline: clock::now() + TIME_TO_ANSWER_AGAIN,
            cycle: None,
        }
    }

    pub fn note(&mut self, rank: RankId, activity: Activity) {
        // A later round waits only for the ranks that answered in the one before.
        let earlier = self.rounds.iter().nth_back(1);
        let is_awaited = earlier.is_none_or(|it| it.get(&rank).is_some_and(Option::is_some));
        if let Some(answer @ None) = self.rounds.last_mut().and_then(|it| it.get_mut(&rank)) {
            *answer = Some(activity);
            self.unanswered -= usize::from(is_awaited);
        }
    }

    pub fn note_stack(&mut self, rank: RankId, stack: Option<Stack>) {
        if self.rounds.len() == 1 {
            let known = self.stacks.entry(rank).or_default();
            *known = stack.or(known.take());
            self.awaited_stacks.iter_mut().for_each(|ranks| _ = ranks.remove(&rank));
        }
    }

    /// Takes the next step if it is time to, and returns whether the report is complete.
    pub fn advance(&mut self, order_all: impl Fn(Order)) -> bool {
        let missing = self.awaited_stacks.as_ref().map_or(self.unanswered, BTreeSet::len);
        if (missing > 0 || self.expects_late_answer()) && clock::now() < self.deadline {
            return false;
        }
        if self.rounds.len() == 1 && self.awaited_stacks.take().is_none() {
            self.ask_for_stacks(&order_all);
            return self.advance(order_all);
        }
        let latest = self.rounds.last().expect("there is a first round");
        self.cycle = self.rounds.iter().nth_back(1).and_then(|it| deadlock::prove(it, latest));
        if self.cycle.is_some() || self.rounds.len() == MOST_ROUNDS || !deadlock::suspect(latest) {
            return true;
        }
        let next = Answers::from_iter(latest.keys().map(|&rank| (rank, None)));
        self.unanswered = latest.values().flatten().count();
        self.deadline = clock::now() + TIME_TO_ANSWER_AGAIN;
        self.rounds.push(next);
        order_all(Order::Inspect(Question::Wait));
        false
    }

    /// On a busy node, a rank that waits may not get the processor in time.
    fn expects_late_answer(&self) -> bool {
        let is_in_mpi = |rank| self.stack(rank).is_some_and(|stack| stack.call.is_some());
        self.awaited_stacks.is_some()
            && clock::now() < self.late_deadline
            && self.answers().iter().any(|(&rank, answer)| answer.is_none() && is_in_mpi(rank))
    }

    /// A rank that waits sends its own, and the others have to be stopped.
    fn ask_for_stacks(&mut self, order_all: &impl Fn(Order)) {
        let (mut awaited, mut sampled) = (BTreeSet::new(), Vec::new());
        for (&rank, activity) in self.answers() {
            match activity {
                Some(Activity::Ended) => continue,
                _ if self.stacks.contains_key(&rank) => continue,
                Some(Activity::Waiting(_)) => {}
                _ => sampled.push(rank),
            }
            awaited.insert(rank);
        }
        order_all(Order::Sample(sampled));
        (self.awaited_stacks, self.deadline) = (Some(awaited), clock::now() + TIME_FOR_STACKS);
    }

    fn answers(&self) -> &Answers {
        &self.rounds[0]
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
                    None => match self.stack(rank).and_then(|stack| stack.call.as_ref()) {
                        Some(call) => same(&format!("busy in {call}")),
                        None => same("outside MPI"),
                    },
                })
            },
            |ranks| format!("{}: ", name_all(ranks)),
            true,
        );
        lines.extend(self.folded_stacks());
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
        lines.extend(self.cycle.as_ref().map(describe_cycle));
        format!("what each rank waits for:\n  {}", lines.join("\n  "))
    }

    fn stack(&self, rank: RankId) -> Option<&Stack> {
        self.stacks.get(&rank)?.as_ref()
    }

    /// Ranks that compute tend to be each at another line, so not all of them are shown.
    fn folded_stacks(&self) -> Vec<String> {
        let mut sets = HashMap::<(JobNumber, &Stack), Vec<RankId>>::new();
        for (&rank, stack) in &self.stacks {
            stack.iter().for_each(|stack| sets.entry((rank.job, stack)).or_default().push(rank));
        }
        let mut sets = Vec::from_iter(sets);
        sets.sort_by_key(|((_, stack), ranks)| (stack.call.is_none(), ranks[0]));
        let hidden = sets.split_off(sets.len().min(MOST_STACKS_SHOWN)).len();
        sets.sort_by_key(|(_, ranks)| ranks[0]);
        let lines = sets
            .iter()
            .map(|((_, stack), ranks)| format!("stack of {}:{stack:4}", name_all(ranks)));
        lines.chain((hidden > 0).then(|| format!("stacks that are not shown: {hidden}"))).collect()
    }

    /// One text with peers by their ranks, and one with peers by their distance, as in a ring.
    fn wordings(
        &self,
        rank: RankId,
        wait: &Wait,
        text: impl Fn(&dyn Fn(ProcessId) -> String) -> Option<String>,
    ) -> Option<Wordings> {
        let last = self.answers().range(..=RankId { rank: u32::MAX, ..rank }).next_back()?.0;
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
        let worded = self
            .answers()
            .iter()
            .filter_map(|(&rank, activity)| Some((rank, word(rank, activity)?)));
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
        let times = ranks.iter().filter_map(|rank| match &self.answers()[rank] {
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
}

/// A text that names peers by rank, and the same text with peers named by distance.
type Wordings = [String; 2];

fn same(text: &str) -> Wordings {
    [text.to_owned(), text.to_owned()]
}

fn describe_cycle(Cycle { ranks, threaded }: &Cycle) -> String {
    let mut steps = Vec::from_iter(ranks.iter().map(|&rank| name_all(&[rank])));
    if steps.len() > MOST_STEPS_SHOWN {
        steps.splice(MOST_STEPS_SHOWN - 1..steps.len() - 1, ["...".to_owned()]);
    }
    let path = format!("{} -> {}", steps.join(" -> "), steps[0]);
    match threaded {
        None => format!("deadlock: {path}"),
        Some(rank) => format!("cycle: {path}; another thread of {} may end it", name_all(&[*rank])),
    }
}

/// "ranks 0-3,8", of one job.
pub fn name_all(ranks: &[RankId]) -> String {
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
    use ferrule_base::hang::{Action, Evidence, Label, Pending};

    use super::*;

    fn report(ranks: &[(&str, Option<u32>)]) -> String {
        report_with(ranks, |_| {})
    }

    /// Each rank is in a call and receives from a peer, or is outside MPI if the call is empty.
    /// `change` alters the evidence of rank 0, which otherwise shows that it is stuck.
    fn report_with(ranks: &[(&str, Option<u32>)], change: fn(&mut Evidence)) -> String {
        let process = |rank| ProcessId { job: JobId([0; 16]), rank };
        let all = (0..ranks.len() as u32).map(|rank| RankId { job: 0, rank });
        let mut hang_report = HangReport::start(all, drop);
        loop {
            for (rank, &(call, peer)) in (0..).zip(ranks).filter(|(_, (call, _))| !call.is_empty())
            {
                let pending = peer.map(|peer| Pending {
                    action: Action::Receive,
                    message: Label {
                        peer: Some(process(peer)),
                        tag: Some(1),
                        communicator: "W".into(),
                    },
                    near_miss: None,
                });
                let mut wait = Wait {
                    process: process(rank),
                    call: Some(call.into()),
                    idle: Some(Duration::from_secs(2)),
                    pending: Vec::from_iter(pending),
                    evidence: Evidence { is_unchanged: true, ..Evidence::default() },
                };
                if rank == 0 {
                    change(&mut wait.evidence);
                }
                hang_report.note(RankId { job: 0, rank }, Activity::Waiting(wait));
            }
            hang_report.deadline = Time::ZERO;
            if hang_report.advance(drop) {
                return hang_report.text();
            }
        }
    }

    #[test]
    fn a_cycle_is_no_deadlock_while_something_may_end_it() {
        let pair = [("MPI_Recv", Some(1)), ("MPI_Recv", Some(0))];
        assert!(report(&pair).contains("deadlock"));
        assert!(!report_with(&pair, |it| it.is_unchanged = false).contains("->"));
        assert!(!report_with(&pair, |it| it.has_undelivered = true).contains("->"));
        let text = report_with(&pair, |it| it.has_other_threads = true);
        assert!(text.ends_with(
            "\n  cycle: rank 0 -> rank 1 -> rank 0; another thread of rank 0 may end it"
        ));

        let anyone = [("MPI_Recv", None), ("MPI_Recv", Some(0))];
        assert!(report(&anyone).contains("deadlock"));
        assert!(!report_with(&anyone, |it| it.jobs.push(JobId([1; 16]))).contains("->"));
    }

    #[test]
    fn a_collective_may_wait_for_others_than_its_pending_receives() {
        let text = report(&[("MPI_Barrier", Some(1)), ("MPI_Recv", Some(0)), ("", None)]);
        assert!(!text.contains("->"), "{text}");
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
