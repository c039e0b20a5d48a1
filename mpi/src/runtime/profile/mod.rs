//! This rank's part of the job's profile.
//!
//! `MPI_Finalize` gathers the records at rank 0, which reports. Until then a thread saves this
//! rank's record in a file now and then, for the case that the job ends in another way.

mod exchange;
mod observer;
mod probe;
mod saver;
mod snapshot;

use std::io::Write;
use std::sync::OnceLock;

use ferrule_base::log;
use ferrule_base::settings::profile::PROFILE;
use ferrule_engine::{ContextId, Engine, Observer};
use ferrule_pmi::Launcher;
use ferrule_profile::{Record, Report, recorder};

use self::exchange::Exchange;
use self::saver::Saver;
pub use self::saver::save_from_signal;
use super::entry_points;
use crate::error::Result;

/// It follows the card of a rank that records a profile. Nobody may wait for a rank that does not.
/// A launcher has room for only one character beyond the longest card.
pub const CARD_SUFFIX: &str = "p";

static SAVER: OnceLock<&Saver> = OnceLock::new();

/// Only calls through the C interface can be timed.
pub fn is_wanted() -> bool {
    *PROFILE.get() && entry_points::get().is_some()
}

pub fn observer() -> Option<Observer> {
    is_wanted().then_some(observer::OBSERVER)
}

/// Starts to record, if that is wanted and has not started.
pub fn start(engine: &'static Engine, launcher: &'static Launcher) {
    let Some(entry_points) = entry_points::get().filter(|_| is_wanted()) else { return };
    SAVER.get_or_init(|| {
        recorder::start(observer::library(engine, entry_points));
        (entry_points.start_timing)();
        Saver::start(launcher)
    });
}

/// For a rank that ends without the others: by an abort, or by an exit outside the world model.
pub fn save_at_end(is_complete: bool) {
    SAVER.get().inspect(|saver| saver.save_at_end(is_complete));
}

/// It is collective over the ranks that record. `barrier` is the context of the world's barriers.
pub fn finish(launcher: &Launcher, barrier: ContextId) -> Result<()> {
    let (Some(saver), Some(entry_points)) = (SAVER.get(), entry_points::get()) else {
        return Ok(());
    };
    if crate::ulfm::is_on() {
        // The exchange below needs every rank, so `mpiexec` makes the report from the files.
        saver.save_at_end(true);
        return Ok(());
    }
    let (rank, size) = (launcher.rank(), launcher.size());
    let records = |rank| Ok(launcher.card(rank)?.ends_with(CARD_SUFFIX));
    let exchange = Exchange::new(observer::engine(), barrier, (rank, size), records)?;

    // The wait for the last rank is part of the profile.
    let function = (0..entry_points.count).find(|&it| (entry_points.name)(it) == "MPI_Finalize");
    let call = function.and_then(recorder::enter);
    let count = exchange.count_ranks();
    call.into_iter().for_each(recorder::Call::leave);
    observer::refresh();
    if count? != size {
        if rank == 0 {
            log::tell("FERRULE_PROFILE is not set on every rank, so the profile lacks some");
        }
        saver.save_at_end(true);
        return Ok(());
    }

    let mut record = saver.stop();
    record.probes = probe::time_links(&exchange, &record)?;
    let records = exchange.gather(postcard::to_stdvec(&record)?)?;
    if rank == 0 {
        let report = Report::new(decode(&records)?).expect("it has this rank's record");
        // The text is all that was asked for, so there is nowhere to say that it is lost.
        let text = format!("ferrule: {}\n", saver.files().publish(&report).0);
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
    exchange.release()?;
    saver.files().remove(rank);
    Ok(())
}

fn decode(mut bytes: &[u8]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (record, rest) = postcard::take_from_bytes(bytes)?;
        records.push(record);
        bytes = rest;
    }
    Ok(records)
}
