//! What a process that is stuck waits for.
//!
//! All of it is worked out on demand from the queues, so a message pays nothing for it.

use std::time::Duration;

use ferrule_base::hang::{Action, Label, Pending};
use ferrule_base::{ProcessId, fold_ranges};

use crate::context::Context;
use crate::core::Protocol;
use crate::peer::PeerId;
use crate::request::Stage;
use crate::{ContextId, Engine, Pattern};

/// Called now and then, with no lock held, by a thread for which nothing has moved for some time.
/// It gets that time, or `None` if the program tests in a loop of its own.
pub type StallHook = fn(Option<Duration>);

/// So many operations are listed, and so many messages of each context searched for near misses.
const MOST_LISTED: usize = 256;

impl Engine {
    /// Gives a context a name for reports.
    pub fn name_context(&self, id: ContextId, name: &str) {
        self.with(|core| core.protocol.contexts[id].name = name.into());
    }

    /// The operations under way, oldest slot first. `probing` adds the last probe that failed.
    pub fn pending(&self, probing: bool) -> Vec<Pending> {
        self.with(|core| {
            let protocol = &core.protocol;
            let probe = protocol.failed_probe.filter(|_| probing);
            let probe = probe.and_then(|(id, pattern)| protocol.receiving(id, pattern));
            let operations = protocol.requests.find_all(|_| true).into_iter();
            let operations =
                operations.filter_map(|id| protocol.pending(protocol.requests[id].stage));
            probe.into_iter().chain(operations).take(MOST_LISTED).collect()
        })
    }
}

impl Protocol {
    fn pending(&self, stage: Stage) -> Option<Pending> {
        let with = |action, peer: PeerId, tag, communicator| {
            let message = Label { peer: Some(self.peers[peer].id), tag, communicator };
            Some(Pending { action, message, near_miss: None })
        };
        match stage {
            Stage::Posted(id, ticket) => self.receiving(id, self.matcher.pattern(ticket)),
            Stage::Offered(peer, theirs, tag) => {
                let context =
                    self.contexts.iter().find(|(_, context)| context.leads_to(peer, theirs));
                let name =
                    context.map_or("a freed communicator".to_owned(), |(_, it)| describe(it));
                with(Action::Send, peer, Some(tag), name)
            }
            Stage::Eager(peer) | Stage::Fetching(peer) => {
                with(Action::Transfer, peer, None, String::new())
            }
            Stage::Done => None,
        }
    }

    fn receiving(&self, id: ContextId, Pattern { source, tag }: Pattern) -> Option<Pending> {
        let (_, context) = self.contexts.iter().find(|&(other, _)| other == id)?;
        let peer = source.and_then(|rank| member(context, rank));
        // Messages of the library's own are no mistake of the user's.
        let held = self
            .contexts
            .iter()
            .filter(|(_, it)| it.on_arrival.is_none() && tag.is_none_or(|tag| tag >= 0));
        let near_miss = held.flat_map(|(held_in, other)| {
            let messages = self.matcher.messages(&other.queues).take(MOST_LISTED);
            messages.filter_map(move |(from, held_tag)| {
                let from = member(other, from);
                let differences = [
                    held_in != id,
                    peer.is_some() && from != peer,
                    tag.is_some_and(|tag| tag != held_tag),
                ];
                let is_near = held_tag >= 0
                    && differences.into_iter().filter(|&differs| differs).count() == 1;
                is_near.then(|| Label {
                    peer: from,
                    tag: Some(held_tag),
                    communicator: describe(other),
                })
            })
        });
        let message = Label { peer, tag, communicator: describe(context) };
        Some(Pending { action: Action::Receive, message, near_miss: { near_miss }.next() })
    }
}

fn member(context: &Context, rank: u32) -> Option<ProcessId> {
    let peers = &context.binding.as_ref()?.peers;
    (rank < peers.len()).then(|| peers.get(rank))
}

/// Its name, or else its members, which is the same on all of them.
fn describe(context: &Context) -> String {
    const MOST_SHOWN: usize = 40;
    let Some(binding) = context.binding.as_ref().filter(|_| context.name.is_empty()) else {
        return if context.name.is_empty() { "a new communicator" } else { &context.name }
            .to_owned();
    };
    let ranks = fold_ranges(binding.peers.iter().map(|process| process.rank));
    match ranks.len() <= MOST_SHOWN && binding.peers.jobs().len() == 1 {
        true => format!("a communicator to ranks {ranks}"),
        false => format!("a communicator to {} ranks", binding.peers.len()),
    }
}
