//! What a communicator remembers of its calls, so that a repeated one selects and builds nothing.

use std::borrow::Cow;
use std::sync::Arc;

use super::gpu;
use crate::Collective::*;
use crate::schedule::Schedule;
use crate::{Call, Family, Query, Seat, Shape, Table, Tuning, algorithms, shared};

const MOST_PLANS: usize = 32;

/// For all but the latest. The plan of a `v` form grows with the communicator.
const MOST_BYTES: usize = 4 << 20;

/// Plans this near the front are found soon enough, and calls that alternate leave them in place.
const FRONT: usize = 4;

/// How a blocking call can use shared memory.
pub enum Shortcut {
    /// For all of it.
    Whole,
    /// Within our node, before and after the level of the leaders.
    Levels { between: Schedule, leader: u32 },
}

/// How calls of one shape are done.
pub struct Plan {
    shape: Shape,
    pub shortcut: Option<Shortcut>,
    schedule: Option<Arc<Schedule>>,
    between_gpus: Option<Box<Schedule>>,
}

impl Plan {
    /// It is the same on all ranks.
    pub fn may_go_between_gpus(&self) -> bool {
        matches!(self.shortcut, Some(Shortcut::Whole))
            && self.shape.input.len.max(self.shape.output.len) >= gpu::WORTH_A_VOTE
    }

    /// A reduction goes in the order that shared memory has, so both give the same bits.
    pub fn schedule_between_gpus(&mut self, seat: Seat, tuning: &Tuning) -> &Schedule {
        self.between_gpus.get_or_insert_with(|| {
            let forced = Table::parse_choices(
                &["reduce=pairwise", "allreduce=pairwise", "bcast=knomial"].map(String::from),
            );
            let table = forced.expect("they exist").or(tuning.table.clone());
            algorithms::schedule(seat, &self.shape, &Tuning { table, segment: gpu::SEGMENT }).into()
        })
    }

    #[inline]
    pub fn schedule(&mut self, seat: Seat, tuning: &Tuning) -> Cow<'_, Arc<Schedule>> {
        match self.schedule {
            Some(ref kept) => Cow::Borrowed(kept),
            None => Cow::Owned(self.build(seat, tuning)),
        }
    }

    #[cold]
    fn build(&mut self, seat: Seat, tuning: &Tuning) -> Arc<Schedule> {
        let schedule = Arc::new(algorithms::schedule(seat, &self.shape, tuning));
        self.schedule = schedule.is_worth_keeping().then(|| schedule.clone());
        schedule
    }

    fn bytes(&self) -> usize {
        let Shape { input, output, .. } = &self.shape;
        let steps = self.schedule.as_ref().map_or(0, |it| size_of_val(&*it.steps));
        steps + size_of_val(&*input.ends) + size_of_val(&*output.ends)
    }
}

/// The latest come first.
#[derive(Default)]
pub struct Plans(Vec<Plan>);

impl Plans {
    #[inline(always)]
    pub fn find<'a>(
        &mut self,
        call: &Call,
        seat: impl FnOnce() -> Seat<'a>,
        tuning: &Tuning,
    ) -> &mut Plan {
        match self.0.iter().position(|plan| call.has(&plan.shape)) {
            Some(index) if index < FRONT => return &mut self.0[index],
            Some(index) => self.0[..=index].rotate_right(1),
            None => self.add(call.shape(), seat(), tuning),
        }
        &mut self.0[0]
    }

    #[cold]
    fn add(&mut self, shape: Shape, seat: Seat, tuning: &Tuning) {
        let mut bytes = 0;
        let fit = self.0.iter().take(MOST_PLANS - 1).take_while(|plan| {
            bytes += plan.bytes();
            bytes <= MOST_BYTES
        });
        self.0.truncate(fit.count());
        let shortcut = shortcut(seat, &shape, tuning);
        self.0.insert(0, Plan { shortcut, shape, schedule: None, between_gpus: None });
    }
}

fn shortcut(seat: Seat, shape: &Shape, tuning: &Tuning) -> Option<Shortcut> {
    let Seat { placement, rank, remote_size: None, .. } = seat else { return None };
    let bytes = match shape.collective {
        Barrier | Bcast | Reduce | Allreduce => shape.input.len.max(shape.output.len),
        Allgather | Alltoall => shape.output.len / placement.ranks() as usize,
        _ => return None,
    };
    let family = |ranks, nodes| {
        let query = Query {
            collective: shape.collective,
            ranks,
            nodes,
            bytes,
            commutative: shape.commutative,
            consecutive: placement.is_consecutive(),
            may_share: shared::can_do(shape, ranks),
        };
        tuning.table.choose(&query).family
    };
    let residents = placement.residents(placement.node_of(rank)).len() as u32;
    match (family(placement.ranks(), placement.nodes()), shape.collective) {
        (Family::Shared, _) => Some(Shortcut::Whole),
        (Family::TwoLevel, Barrier | Bcast | Allreduce)
            if family(residents, 1) == Family::Shared =>
        {
            let (between, leader) = algorithms::between_nodes(seat, shape, tuning);
            Some(Shortcut::Levels { between, leader })
        }
        _ => None,
    }
}
