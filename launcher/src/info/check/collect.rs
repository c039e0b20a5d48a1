//! Brings every node's report to rank 0.
//!
//! The nodes form groups, each of which reports through its first node, the *collector*. So no node
//! needs a link to all others. A node that gets no receipt takes a detour, straight to rank 0.

use std::iter::once;
use std::ops::Range;
use std::time::Instant;

use ferrule::p2p::Mode::{Standard, Synchronous};
use ferrule_base::log;

use super::channel::{Channel, Tag, wait};
use super::schedule::Schedule;
use super::survey::NodeReport;

/// The deadline of each step, in rounds after the last.
const COLLECTED: f64 = 0.2;
const FORWARDED: f64 = 0.4;
const RECEIPT: f64 = 0.5;
const DETOUR: f64 = 0.7;
const END: f64 = 0.8;

/// The places in the group of `place`.
fn group(place: usize, schedule: &Schedule) -> Range<usize> {
    let count = schedule.ranks().len();
    let size = count.isqrt() + 1;
    let first = place / size * size;
    first..count.min(first + size)
}

fn channel(place: usize, tag: Tag, until: f64, schedule: &Schedule) -> Channel {
    Channel { rank: schedule.ranks()[place], tag, deadline: schedule.after_rounds(until) }
}

/// For the other nodes than the first. Whether the report took the usual way.
pub fn deliver(mut ours: NodeReport, schedule: &Schedule) -> bool {
    let group = group(ours.place, schedule);
    let send = |reports: &[NodeReport], to, until| {
        channel(to, Tag::Report, until, schedule).send_value(&reports, Synchronous)
    };
    let delivered = if ours.place == group.start {
        let reports = collect_group(ours, schedule);
        send(&reports, 0, FORWARDED).map(|()| send_receipts(&reports, schedule))
    } else {
        let receipt = channel(group.start, Tag::Receipt, RECEIPT, schedule);
        let sent = send(std::slice::from_ref(&ours), group.start, COLLECTED);
        if sent.and_then(|()| receipt.receive(&mut Vec::new())).is_ok() {
            return true;
        }
        ours.took_detour = true;
        if let Err(cause) = send(&[ours], 0, DETOUR) {
            complain(&cause);
        }
        return false;
    };
    delivered.inspect_err(|cause| complain(cause)).is_ok()
}

/// Rank 0 may not even know this node's name.
fn complain(cause: &str) {
    log::tell(format_args!("cannot bring this node's report to rank 0: {cause}"));
}

/// For the first node. Returns the reports that have come in time.
pub fn gather(ours: NodeReport, schedule: &Schedule) -> Vec<NodeReport> {
    let count = schedule.ranks().len();
    let mut reports = collect_group(ours, schedule);
    send_receipts(&reports, schedule);
    let collectors = (1..count).filter(|&place| group(place, schedule).start == place);
    reports.extend(receive_from(collectors, FORWARDED, schedule));
    let mut is_missing = vec![true; count];
    reports.iter().for_each(|report| is_missing[report.place] = false);
    reports.extend(receive_from((0..count).filter(|&place| is_missing[place]), END, schedule));
    reports
}

/// The collector's own report comes first.
fn collect_group(ours: NodeReport, schedule: &Schedule) -> Vec<NodeReport> {
    let members = group(ours.place, schedule).skip(1);
    once(ours).chain(receive_from(members, COLLECTED, schedule)).collect()
}

fn send_receipts(group: &[NodeReport], schedule: &Schedule) {
    for member in &group[1..] {
        // Without it, the member takes the detour.
        _ = channel(member.place, Tag::Receipt, RECEIPT, schedule).send(&mut Vec::new(), Standard);
    }
}

/// Takes one message from each place, in the order of their arrival. A receive from any source
/// would fail as soon as one of them is lost.
fn receive_from(
    places: impl Iterator<Item = usize>,
    until: f64,
    schedule: &Schedule,
) -> Vec<NodeReport> {
    let deadline: Instant = schedule.after_rounds(until);
    let channel = |place| Channel { rank: schedule.ranks()[place], tag: Tag::Report, deadline };
    let (mut pending, mut reports) = (Vec::from_iter(places.map(channel)), Vec::new());
    while !pending.is_empty()
        && let Ok(index) = wait(deadline, || pending.iter().position(|it| it.probe().is_some()))
    {
        reports.extend(pending.swap_remove(index).receive_value::<Vec<_>>().unwrap_or_default());
    }
    reports
}
