//! The agreement that outlasts the death of other jobs.
//!
//! An ordinary one that a death disturbs may fail on one rank and succeed on another, and waits for
//! nobody. But the survivors must all have a window or all lack it, and none may give up its
//! memory while another can still reach for it. A job dies as a whole, so each job first agrees
//! within itself, and then only the jobs' first ranks talk to each other.

use ferrule_engine::{AGREEMENT_TAG, Pattern, SendMode};

use crate::comm::Comm;
use crate::datatype::Equivalent;
use crate::runtime::engine;

/// The ranks of a communicator that spans jobs.
pub(crate) struct Survivors<'a> {
    comm: &'a Comm,
    own_ranks: Vec<u32>,
    /// The first rank of each other job.
    leaders: Vec<u32>,
}

impl<'a> Survivors<'a> {
    /// `None` if all ranks are of one job.
    pub fn of(comm: &'a Comm) -> Option<Self> {
        let (mut own_ranks, mut leaders, mut seen) = (Vec::new(), Vec::new(), Vec::new());
        let own_job = engine().id().job;
        for (rank, process) in (0..).zip(comm.members().iter()) {
            if process.job == own_job {
                own_ranks.push(rank);
            } else if !seen.contains(&process.job) {
                seen.push(process.job);
                leaders.push(rank);
            }
        }
        (!leaders.is_empty()).then_some(Self { comm, own_ranks, leaders })
    }

    /// Waits for every rank that lives, and says whether all of them passed true.
    pub fn agree(&self, ours: bool) -> bool {
        let place = self.own_ranks.partition_point(|&rank| rank < self.comm.rank());
        // A binary tree over the own job.
        let children = Vec::from_iter(self.own_ranks.iter().copied().skip(2 * place + 1).take(2));
        let below = ours & self.receive(&children);
        let all = if place == 0 {
            self.send(&self.leaders, below);
            below & self.receive(&self.leaders)
        } else {
            let parent = [self.own_ranks[(place - 1) / 2]];
            self.send(&parent, below);
            below & self.receive(&parent)
        };
        self.send(&children, all);
        all
    }

    /// A rank that is lost needs no answer.
    fn send(&self, ranks: &[u32], value: bool) {
        let (context, byte) = (self.comm.context(), [u8::from(value)]);
        for &rank in ranks {
            // SAFETY: the send is over when it returns.
            let data = unsafe { u8::source(&byte) };
            _ = engine().send(context, rank, AGREEMENT_TAG, data, SendMode::Standard);
        }
    }

    /// A rank that is lost has no say.
    fn receive(&self, ranks: &[u32]) -> bool {
        ranks.iter().fold(true, |all, &rank| {
            let (pattern, mut byte) =
                (Pattern { source: Some(rank), tag: Some(AGREEMENT_TAG) }, [1]);
            // SAFETY: the receive is over when it returns.
            engine().receive(self.comm.context(), pattern, unsafe { u8::target(&mut byte) });
            all && byte == [1]
        })
    }
}
