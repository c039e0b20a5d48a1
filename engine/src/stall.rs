//! What a process that is stuck waits for.
//!
//! All of it is worked out on demand from the queues, so a message pays nothing for it.

use std::collections::HashSet;
use std::time::Duration;

use ferrule_base::fold_ranges;
use ferrule_base::hang::{Action, Evidence, Label, MOST_PENDING, Pending};
use ferrule_transports::Transports;

use crate::endpoint::{Endpoints, Status};
use crate::ids::{ContextId, EndpointId};
use crate::matching::Pattern;
use crate::request::{Requests, Stage};
use crate::tag::{Context, Route, Tags};

/// Called now and then, with no lock held, by a thread for which nothing has moved for some time.
/// It gets that time, or `None` if the program tests in a loop of its own.
pub type StallHook = fn(Option<Duration>);

/// So many messages of each context are searched for near misses.
const MOST_SEARCHED: usize = 256;

/// The requests under way, oldest slot first. `probing` adds the last probe that failed.
pub fn pending(
    probing: bool,
    tags: &Tags,
    requests: &Requests,
    endpoints: &Endpoints,
) -> Vec<Pending> {
    let with = |action, endpoint: EndpointId, tag, communicator| {
        let message = Label { peer: Some(endpoints[endpoint].process()), tag, communicator };
        Some(Pending { action, message, near_miss: None })
    };
    let of_request = |id| match requests.stage(id) {
        Stage::Posted(id, ticket) => receiving(id, tags.pattern(ticket), tags),
        Stage::RtsSent(endpoint, context, tag) => {
            let ours = tags.contexts().with_route(Route { endpoint, context });
            let name = ours.map_or("a freed communicator".to_owned(), describe);
            with(Action::Send, endpoint, Some(tag), name)
        }
        stage => with(Action::Transfer, stage.endpoint()?, None, String::new()),
    };
    let probe = tags.failed_probe().filter(|_| probing);
    let probe = probe.and_then(|(id, pattern)| receiving(id, pattern, tags));
    let requests = requests.find_all(|_| true).into_iter().filter_map(of_request);
    probe.into_iter().chain(requests).take(MOST_PENDING).collect()
}

/// The engine's part of it. A link may need a pass or two to learn that its frames have arrived.
pub fn evidence(tags: &Tags, endpoints: &Endpoints, transports: &mut Transports) -> Evidence {
    let mut has_undelivered = false;
    for (_, endpoint) in endpoints.iter() {
        has_undelivered |= match endpoint.status() {
            Status::Open(link) => endpoint.has_queued() | !transports.is_flushed(link),
            Status::Unconnected => endpoint.has_queued(),
            // A link is being replaced, or a failure is about to end a wait.
            Status::Changing => true,
            Status::Failed(_) => false,
        };
    }
    let groups = tags.contexts().iter().filter_map(Context::peers);
    let jobs = groups.flat_map(|peers| peers.jobs()).map(|(job, _)| job);
    let jobs = HashSet::<_>::from_iter(jobs).into_iter().collect();
    Evidence { has_undelivered, jobs, ..Evidence::default() }
}

fn receiving(id: ContextId, Pattern { source, tag }: Pattern, tags: &Tags) -> Option<Pending> {
    let context = tags.contexts().iter().find(|context| context.id() == id)?;
    let peer = source.and_then(|rank| context.member(rank));
    // Messages of the library's own are no mistake of the user's.
    let is_users = |it: &&Context| it.waker().is_none() && tag.is_none_or(|tag| tag >= 0);
    let mut near_misses = tags.contexts().iter().filter(is_users).flat_map(|other| {
        tags.unexpected_in(other).take(MOST_SEARCHED).filter_map(move |(from, held_tag)| {
            let from = other.member(from);
            let differences = [
                other.id() != id,
                peer.is_some() && from != peer,
                tag.is_some_and(|tag| tag != held_tag),
            ];
            let is_near = held_tag >= 0 && differences.into_iter().filter(|&it| it).count() == 1;
            is_near.then(|| Label {
                peer: from,
                tag: Some(held_tag),
                communicator: describe(other),
            })
        })
    });
    let message = Label { peer, tag, communicator: describe(context) };
    Some(Pending { action: Action::Receive, message, near_miss: near_misses.next() })
}

/// Its name, or else its members, which is the same on all of them.
fn describe(context: &Context) -> String {
    const MOST_SHOWN: usize = 40;
    let Some(peers) = context.peers().filter(|_| context.name().is_empty()) else {
        return if context.name().is_empty() { "a new communicator" } else { context.name() }
            .to_owned();
    };
    let ranks = fold_ranges(peers.iter().map(|process| process.rank));
    match ranks.len() <= MOST_SHOWN && peers.jobs().len() == 1 {
        true => format!("a communicator to ranks {ranks}"),
        false => format!("a communicator to {} ranks", peers.len()),
    }
}
