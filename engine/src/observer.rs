//! What a profiler is told. Only code that is slow anyway calls it, so a short message pays nothing.

use std::cell::Cell;

use ferrule_base::ProcessId;

use crate::endpoint::Endpoints;
use crate::ids::ContextId;
use crate::progress::Idle;
use crate::request::{Requests, Stage};
use crate::tag::Tags;

/// So many requests are looked at, so that a look is quick however many there are.
const MOST_REQUESTS: usize = 256;

/// The id of what is no request.
const NAMED: u32 = u32::MAX;

thread_local! {
    /// The member of a context that this thread waits for without a request, as in shared memory.
    static AWAITED_MEMBER: Cell<Option<(ContextId, u32)>> = const { Cell::new(None) };
}

/// Its functions are called with no lock held.
#[derive(Clone, Copy, Debug)]
pub struct Observer {
    pub on_idle: fn(Idle),
    /// Takes the receiver and the length of a message that the library has sent for the program.
    pub on_send: fn(ProcessId, usize),
}

/// Something that a thread may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// Tells those with the same peer apart.
    pub id: u32,
    /// `None` for a wildcard.
    pub peer: Option<ProcessId>,
    /// Its data is under way, and needs nothing more of the peer.
    pub is_moving: bool,
}

impl Awaited {
    /// Whether it is a request. Otherwise the waiting code has named the peer as the cause.
    pub fn is_request(&self) -> bool {
        self.id != NAMED
    }
}

/// Returns the one that was set before.
pub fn set_awaited_member(member: Option<(ContextId, u32)>) -> Option<(ContextId, u32)> {
    AWAITED_MEMBER.replace(member)
}

/// Visits what this thread may be waiting for, by rising id. `probing` says that it is the last probe that failed.
pub fn awaited(
    probing: bool,
    (tags, requests, endpoints): (&Tags, &Requests, &Endpoints),
    mut visit: impl FnMut(Awaited),
) {
    let member = |id: u32, context: ContextId, rank: Option<u32>| {
        let peer = rank.and_then(|rank| tags.contexts()[context].member(rank));
        Awaited { id, peer, is_moving: false }
    };
    if let Some((context, rank)) = AWAITED_MEMBER.get() {
        return visit(member(NAMED, context, Some(rank)));
    }
    if probing {
        let is_open = |id| tags.contexts().iter().any(|context| context.id() == id);
        let probe = tags.failed_probe().filter(|&(id, _)| is_open(id));
        return probe.into_iter().for_each(|(id, pattern)| visit(member(0, id, pattern.source)));
    }
    let pending = requests.stages().take(MOST_REQUESTS).filter_map(|(id, stage)| {
        let endpoint = match stage {
            Stage::Posted(context, ticket) => {
                return Some(member(id.0, context, tags.pattern(ticket).source));
            }
            Stage::Serving(..) => return None,
            _ => &endpoints[stage.endpoint()?],
        };
        let is_transfer = matches!(stage, Stage::Rma(_) | Stage::RtsMatched(_));
        let is_moving = is_transfer && !endpoint.paths().is_empty();
        Some(Awaited { id: id.0, peer: Some(endpoint.process()), is_moving })
    });
    pending.for_each(visit);
}
