//! Finds the ranks that others wait for.
//!
//! A rank that is waited for may only be waiting itself. So each waiter's waits are followed from
//! rank to rank, to the busiest one that they reach. That rank is late by as much as it was busier
//! than the waiter. Time in which it had no processor does not count as busy, so a job that is
//! balanced blames nobody, whatever else its machines are running.

use std::collections::BTreeMap;

use super::finding::{Finding, Kind};
use super::ranks::{Records, mean, name};
use super::words::{count, percent, time};
use crate::record::{Record, keep_greatest};

/// A waiter is held up if it loses this share of its time, and so many seconds.
const LEAST_SHARE: f64 = 0.1;
const LEAST_SECONDS: f64 = 0.02;

/// A rank's waits for one peer are followed if they are at least this part of its longest. They are
/// followed beyond the peer if that has itself waited for this part of the rank's waiting.
const FOLLOWED_PART: f64 = 0.5;

const MOST_NAMED: usize = 2;

pub fn find(records: &Records) -> Vec<Finding> {
    let mut held_up = BTreeMap::<u32, Vec<(&Record, f64)>>::new();
    for (waiter, cause) in causes(records) {
        let (waiter, cause) = (&records[&waiter], &records[&cause]);
        let lead = busy_share(cause) - waiter.share(waiter.outside_mpi());
        let lost = lead.min(waiter.share(waiter.waiting()));
        if lost >= LEAST_SHARE && lost * waiter.activity.seconds >= LEAST_SECONDS {
            held_up.entry(cause.rank).or_default().push((waiter, lost));
        }
    }
    let mut held_up = Vec::from_iter(held_up);
    keep_greatest(&mut held_up, MOST_NAMED, |(_, waiters)| waiters.iter().map(|it| it.1).sum());
    held_up.iter().map(|(late, waiters)| describe(&records[late], waiters, records)).collect()
}

/// The share of its time in which a rank was certainly at its own work, or asleep in it.
fn busy_share(record: &Record) -> f64 {
    record.share(record.outside_mpi() - record.run_delay)
}

/// For each rank, the busiest one that it waits for, directly or not. That may be itself.
fn causes(records: &Records) -> BTreeMap<u32, u32> {
    let mut by_work = Vec::from_iter(records.values().map(|it| (it.rank, busy_share(it))));
    keep_greatest(&mut by_work, usize::MAX, |&(_, busy)| busy);
    let mut busiest_sender = BTreeMap::new();
    for &(sender, _) in &by_work {
        let receivers = records[&sender].activity.peers.iter().filter(|(_, it)| it.messages > 0);
        receivers.for_each(|(&receiver, _)| _ = busiest_sender.entry(receiver).or_insert(sender));
    }

    let mut waiters = BTreeMap::<u32, Vec<u32>>::new();
    for (&rank, record) in records {
        // Without a name, the best guess is the busiest of those that it could have been.
        let anyone = busiest_sender.get(&rank).copied().unwrap_or(by_work[0].0);
        let named = record.activity.peers.iter().map(|(&peer, traffic)| (peer, traffic.waited));
        let waits = Vec::from_iter(named.chain([(anyone, record.activity.waited_for_any)]));
        let longest = waits.iter().map(|wait| wait.1).fold(0.0, f64::max);
        for (peer, waited) in waits {
            if waited > 0.0 && waited >= FOLLOWED_PART * longest {
                waiters.entry(peer).or_default().push(rank);
            }
        }
    }

    let waiting = |rank: u32| records[&rank].share(records[&rank].waiting());
    let mut causes = BTreeMap::new();
    for (cause, _) in by_work {
        causes.entry(cause).or_insert(cause);
        let mut reached = vec![cause];
        while let Some(peer) = reached.pop() {
            for &waiter in waiters.get(&peer).into_iter().flatten() {
                if peer == cause || waiting(peer) >= FOLLOWED_PART * waiting(waiter) {
                    causes.entry(waiter).or_insert_with(|| {
                        reached.push(waiter);
                        cause
                    });
                }
            }
        }
    }
    causes
}

fn describe(late: &Record, waiters: &[(&Record, f64)], records: &Records) -> Finding {
    let mut by_call = BTreeMap::<&str, f64>::new();
    for calls in waiters.iter().flat_map(|(waiter, _)| &waiter.activity.calls) {
        *by_call.entry(&calls.name).or_default() += calls.waiting;
    }
    let call = by_call.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("MPI", |it| it.0);
    let (they, their) = if waiters.len() == 1 { ("the waiter", "its") } else { ("they", "their") };
    let mut text = format!(
        "{} waited for {} for {} of {their} time, mostly in {call}. It spent {} outside MPI, and {they} {}.",
        count(waiters.len(), "rank"),
        name(late),
        percent(mean(waiters.iter().map(|it| it.1))),
        time(late.outside_mpi()),
        time(mean(waiters.iter().map(|it| it.0.outside_mpi()))),
    );
    let is_alike = |it: &&Record| busy_share(it) > busy_share(late) - LEAST_SHARE / 2.0;
    if let others @ 1.. = records.values().filter(is_alike).count() - 1 {
        text += &format!(" {} had about as much to do.", count(others, "other rank"));
    }
    let fix = format!(
        "Give rank {} less work or I/O than it has. If it has no more than the others, check its host.",
        late.rank
    );
    Finding { kind: Kind::LateRank, ranks: vec![late.rank], text, fix }
}
