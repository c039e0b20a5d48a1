//! Passes on to the recorder what the engine knows.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use ferrule_base::ProcessId;
use ferrule_base::counters::Counter;
use ferrule_engine::{Engine, Idle, Observer};
use ferrule_profile::record::Library;
use ferrule_profile::recorder::{self, Awaited, Moment, Peer};
use parking_lot::Mutex;

use crate::runtime::entry_points::EntryPoints;

/// A record names so many of the peers on each side of its rank, for each transport.
const NEAREST_LINKS: usize = 4;

static ENGINE: OnceLock<&Engine> = OnceLock::new();

/// Only a thread that is inside MPI may ask the engine, so others read this copy.
static KNOWN: Mutex<Option<Library>> = Mutex::new(None);

pub const OBSERVER: Observer = Observer { on_idle, on_send };

pub fn library(engine: &'static Engine, entry_points: &EntryPoints) -> recorder::Library {
    ENGINE.get_or_init(|| engine);
    recorder::Library { functions: entry_points.count, name: entry_points.name, awaited, refresh }
}

pub fn engine() -> &'static Engine {
    ENGINE.get().expect("the recorder has started")
}

/// `None` for a process of another job.
pub fn rank_of(process: ProcessId) -> Option<u32> {
    (process.job == ENGINE.get()?.id().job).then_some(process.rank)
}

fn on_idle(idle: Idle) {
    recorder::note_idle(match idle {
        Idle::Begins => Moment::Begins,
        Idle::Spins => Moment::Spins,
        Idle::Pauses => Moment::Pauses,
    });
}

fn on_send(peer: ProcessId, len: usize) {
    rank_of(peer).inspect(|&rank| recorder::note_send(rank, len));
}

fn awaited(function: &str, found: &mut Vec<Awaited>) {
    // The target of a passive epoch answers at once, unless some other origin holds its lock.
    let is_passive = ["MPI_Win_lock", "MPI_Win_unlock", "MPI_Win_flush"];
    let is_passive = is_passive.iter().any(|start| function.starts_with(start));
    engine().awaited(function.ends_with("robe"), |it| {
        let peer = match it.peer {
            Some(_) if is_passive && !it.is_moving && it.is_request() => Peer::Any,
            Some(process) => rank_of(process).map_or(Peer::Other, Peer::Rank),
            None => Peer::Any,
        };
        found.push(Awaited { id: it.id, peer, is_moving: it.is_moving });
    });
}

pub fn refresh() {
    let (engine, mut links) = (engine(), BTreeMap::<_, Vec<_>>::new());
    for (process, transport, _) in engine.links() {
        links.entry(transport.name().to_owned()).or_default().extend(rank_of(process));
    }
    for ranks in links.values_mut() {
        ranks.sort_unstable();
        let middle = ranks.partition_point(|&rank| rank < engine.id().rank);
        ranks.truncate(middle + NEAREST_LINKS);
        ranks.drain(..middle.saturating_sub(NEAREST_LINKS));
    }
    let counters = engine.counters();
    *KNOWN.lock() = Some(Library {
        links,
        registrations: counters[Counter::CacheRegistrations],
        registration_hits: counters[Counter::CacheHits],
        unexpected_peak: engine.unexpected_peak() as u64,
        ..Library::default()
    });
}

/// As of the last [`refresh`].
pub fn known() -> Library {
    KNOWN.lock().clone().unwrap_or_default()
}
