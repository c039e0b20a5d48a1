//! Finds links that are slow, and that have cost the job time.
//!
//! A suspect is judged by the least time that it can have taken, and its equals by the most. So a
//! busy machine makes no link look slow.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Finding, Kind, and_others};
use super::ranks::{Records, name};
use super::words::{bytes, time};
use crate::record::{Probe, Record, Timing, Traffic};

/// A link is slow if it takes so many times as long as its equals.
const RATIO: f64 = 5.0;

/// It is slow, too, if it takes longer than any cluster's network: 2 ms, or 20 MB/s.
const SLOW_ROUND_TRIP: f64 = 2e-3;
const SLOW_PER_BYTE: f64 = 1.0 / 20e6;

/// It is named if it has cost one of its ends this share of its time, and so many seconds.
const LEAST_SHARE: f64 = 0.05;
const LEAST_SECONDS: f64 = 0.02;

struct Link<'a> {
    ends: [&'a Record; 2],
    probe: &'a Probe,
}

impl<'a> Link<'a> {
    /// Links of one class should be equally fast.
    fn class(&self) -> (&'a str, bool) {
        (&self.probe.transport, self.ends[0].host == self.ends[1].host)
    }

    fn ranks(&self) -> [u32; 2] {
        let [first, second] = self.ends.map(|end| end.rank);
        [first.min(second), first.max(second)]
    }

    /// As each end has seen it.
    fn traffic(&self) -> [Traffic; 2] {
        let seen = |by: &Record, peer: &Record| by.activity.peers.get(&peer.rank).copied();
        let [first, second] = self.ends;
        [seen(first, second), seen(second, first)].map(Option::unwrap_or_default)
    }
}

type Measure = fn(&Probe) -> Timing;

const ROUND_TRIP: Measure = |probe| probe.round_trip;
const PER_BYTE: Measure = |probe| probe.per_byte;

pub fn find(records: &Records) -> Option<Finding> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for (record, probe) in
        records.values().flat_map(|it| it.probes.iter().map(move |probe| (it, probe)))
    {
        if let Some(peer) = records.get(&probe.peer) {
            let link = Link { ends: [record, peer], probe };
            classes.entry(link.class()).or_default().push(link);
        }
    }
    let mut slow = Vec::new();
    for links in classes.values() {
        let usual = [ROUND_TRIP, PER_BYTE].map(|measure| usual(links, measure));
        slow.extend(links.iter().filter_map(|link| Some((link, judge(link, usual)?))));
    }
    let (worst, (_, evidence)) = slow.iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let pairs = BTreeSet::from_iter(slow.iter().map(|(link, _)| link.ranks()));
    let [first, second] = worst.ranks().map(|rank| &records[&rank]);
    let text = format!(
        "The {} link between {} and {} is slow: {evidence}.{}",
        worst.probe.transport,
        name(first),
        name(second),
        and_others(pairs.len(), "link")
    );
    let fix = "Check the cables, ports and error counters of both hosts, and that FERRULE_INTERFACES and \
               FERRULE_VERBS_DEVICES choose the fast network.";
    Some(Finding { kind: Kind::SlowLink, ranks: worst.ranks().into(), text, fix: fix.to_owned() })
}

/// The lower quartile, since one bad host can have most of a small job's links.
fn usual(links: &[Link], measure: Measure) -> f64 {
    let mut times = Vec::from_iter(links.iter().map(|it| measure(it.probe).at_most));
    times.sort_by(f64::total_cmp);
    times[times.len() / 4]
}

/// What a slow link has cost in seconds, and why it counts as slow.
fn judge(link: &Link, [usual_trip, usual_per_byte]: [f64; 2]) -> Option<(f64, String)> {
    let [ours, theirs] = link.traffic();
    let slow = |measure: Measure, usual: f64, limit: f64, amount: f64| {
        let timing = measure(link.probe);
        let cost = (timing.at_least * amount).min(ours.stalled().max(theirs.stalled()));
        let matters = cost >= LEAST_SECONDS && link.ends[0].share(cost) >= LEAST_SHARE;
        let usual = Some(usual).filter(|usual| timing.at_least >= RATIO * usual);
        (matters && (usual.is_some() || timing.at_least >= limit)).then_some((cost, timing, usual))
    };
    let compared = |usual: Option<String>| usual.map(|it| format!(", against {it} on other links"));
    let rate = |per_byte: f64| format!("{}/s", bytes(1.0 / per_byte));

    let amount = (ours.bytes() + theirs.bytes()) as f64;
    if let Some((cost, timing, usual)) = slow(PER_BYTE, usual_per_byte, SLOW_PER_BYTE, amount) {
        let usual = compared(usual.map(rate)).unwrap_or_default();
        return Some((cost, format!("it moves {}{usual}", rate(timing.at_most))));
    }
    let trips = (ours.messages + theirs.messages) as f64 / 2.0;
    let (cost, timing, usual) = slow(ROUND_TRIP, usual_trip, SLOW_ROUND_TRIP, trips)?;
    let usual = compared(usual.map(time)).unwrap_or_default();
    Some((cost, format!("a round trip takes {}{usual}", time(timing.at_most))))
}
