//! Times the few network links on which this rank has spent most time.
//!
//! While a job runs, a slow link and a late peer look alike, and so do all links of a ring in which
//! one is slow. At its end, with every rank inside MPI, they can be told apart.

use std::time::{Duration, Instant};

use ferrule_profile::Record;
use ferrule_profile::record::{Probe, Timing, keep_greatest};

use super::exchange::Exchange;
use super::observer;
use crate::error::Result;

const MOST_LINKS: usize = 3;

/// A link is timed if this rank has been stalled on it for this share of its time.
const LEAST_SHARE: f64 = 0.01;

const SHORT: usize = 8;
const LONG: usize = 256 << 10;

/// A timing has from the least to the most rounds, as its time allows.
const LEAST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 9;
const TIME_FOR_ROUNDS: Duration = Duration::from_millis(100);

pub fn time_links(exchange: &Exchange, record: &Record) -> Result<Vec<Probe>> {
    let links = observer::engine().links().into_iter().filter(|(.., shares_memory)| !shares_memory);
    let mut links = Vec::from_iter(links.filter_map(|(process, transport, _)| {
        let peer = observer::rank_of(process)?;
        let traffic = record.activity.peers.get(&peer)?;
        (record.share(traffic.stalled()) >= LEAST_SHARE).then_some((peer, transport, traffic))
    }));
    keep_greatest(&mut links, MOST_LINKS, |(.., traffic)| traffic.stalled());
    let probe = |(peer, transport, _): (u32, ferrule_engine::TransportId, _)| {
        let (round_trip, long) = (time(exchange, peer, SHORT)?, time(exchange, peer, LONG)?);
        let bytes = 2.0 * LONG as f64;
        // Besides the bytes, it takes one round trip and up to one for each rendezvous.
        let at_least = (long.at_least - 3.0 * round_trip.at_most).max(0.0) / bytes;
        let per_byte = Timing { at_least, at_most: long.at_most / bytes };
        Ok(Probe { peer, transport: transport.name().to_owned(), round_trip, per_byte })
    };
    links.into_iter().map(probe).collect()
}

/// Of `len` bytes there and back.
fn time(exchange: &Exchange, peer: u32, len: usize) -> Result<Timing> {
    let (ping, mut answer) = (vec![1; len], vec![1; len]);
    let (mut rounds, start) = (Vec::new(), Instant::now());
    // The first round only starts the counts of hindrance.
    let mut hindrance = exchange.ping(peer, &ping[..SHORT], &mut answer[..SHORT])?;
    while rounds.len() < if start.elapsed() < TIME_FOR_ROUNDS { MOST_ROUNDS } else { LEAST_ROUNDS }
    {
        let (sent, before) = (Instant::now(), hindrance);
        hindrance = exchange.ping(peer, &ping, &mut answer)?;
        rounds.push((sent.elapsed().as_secs_f64(), hindrance - before));
    }
    let at_most = rounds.iter().map(|round| round.0).fold(f64::INFINITY, f64::min);
    let mut unhindered = Vec::from_iter(rounds.iter().map(|(took, hindrance)| took - hindrance));
    unhindered.sort_by(f64::total_cmp);
    Ok(Timing { at_least: unhindered[(rounds.len() - 1) / 2].clamp(0.0, at_most), at_most })
}
