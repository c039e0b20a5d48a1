//! The figures of a whole job. This is the JSON, field for field; `docs/profile.md` describes it.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_base::fold_ranges;
use ferrule_stack::{Frame, Site};
use serde::Serialize;

use super::finding::Finding;
use super::ranks::{Records, by_host, mean};
use super::words::{plain, without_parameters};
use crate::record::{Calls, Record, Traffic, block_len, keep_greatest, share};

/// It is raised when a field goes or changes its meaning, and not when one is added.
const FORMAT: u32 = 1;

const MOST_SITES: usize = 4;
const MOST_PAIRS: usize = 64;

#[derive(Serialize)]
pub struct Summary {
    pub format: u32,
    pub version: &'static str,
    pub programs: BTreeSet<String>,
    pub size: u32,
    pub hosts: usize,
    pub complete: bool,
    pub seconds: f64,
    pub mpi_share: Spread,
    pub waiting_share: Spread,
    pub findings: Vec<Finding>,
    pub calls: Vec<Function>,
    pub ranks: Vec<Rank>,
    pub pairs: Vec<Pair>,
    pub map: Map,
}

/// Over the ranks.
#[derive(Serialize)]
pub struct Spread {
    pub least: f64,
    pub mean: f64,
    pub most: f64,
}

/// Summed over the ranks.
#[derive(Default, Serialize)]
pub struct Function {
    pub name: String,
    pub count: u64,
    pub seconds: f64,
    pub waiting_seconds: f64,
    pub bytes: u64,
    pub largest_bytes: u64,
    pub sites: Vec<Caller>,
}

#[derive(Serialize)]
pub struct Caller {
    pub place: String,
    /// Of the function's time.
    pub share: f64,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub cores: String,
    pub seconds: f64,
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
    pub run_delay_seconds: f64,
    /// The peer that it has waited for longest.
    pub waited_for: Option<u32>,
}

#[derive(Serialize)]
pub struct Pair {
    pub rank: u32,
    pub peer: u32,
    pub messages: u64,
    pub sent_bytes: u64,
    pub fetched_bytes: u64,
    pub waiting_seconds: f64,
}

/// Each cell is a row's block, a column's block and a value. Those with zero are left out.
#[derive(Serialize)]
pub struct Map {
    pub ranks_per_block: u32,
    /// From the row to the column.
    pub bytes: Vec<(u32, u32, u64)>,
    /// By the row for the column.
    pub waiting_seconds: Vec<(u32, u32, f64)>,
}

impl Summary {
    pub fn new(records: &Records, findings: Vec<Finding>) -> Self {
        let size = records.values().map(|it| it.size).max().unwrap_or_default();
        Self {
            format: FORMAT,
            version: ferrule_base::VERSION,
            programs: records.values().map(|it| it.program.clone()).collect(),
            size,
            hosts: by_host(records).len(),
            complete: records.values().filter(|it| it.is_complete).count() == size as usize,
            seconds: rounded(records.values().map(|it| it.activity.seconds).fold(0.0, f64::max)),
            mpi_share: Spread::of(records, Record::in_mpi),
            waiting_share: Spread::of(records, Record::waiting),
            findings,
            calls: functions(records),
            ranks: records.values().map(Rank::new).collect(),
            pairs: pairs(records),
            map: Map::new(records, size),
        }
    }

    /// `seconds` as a share of the time of all ranks.
    pub fn share(&self, seconds: f64) -> f64 {
        share(seconds, self.ranks.iter().map(|rank| rank.seconds).sum())
    }
}

/// To millionths, which keeps the JSON short.
fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

impl Spread {
    fn of(records: &Records, seconds: fn(&Record) -> f64) -> Self {
        let shares = || records.values().map(|it| it.share(seconds(it)));
        let (least, most) = (shares().fold(1.0, f64::min), shares().fold(0.0, f64::max));
        Self { least: rounded(least), mean: rounded(mean(shares())), most: rounded(most) }
    }
}

impl Rank {
    fn new(record: &Record) -> Self {
        let peers = record.activity.peers.iter().filter(|(_, it)| it.waited > 0.0);
        Self {
            rank: record.rank,
            host: record.host.clone(),
            cores: fold_ranges(record.processors.iter().copied()),
            seconds: rounded(record.activity.seconds),
            mpi_seconds: rounded(record.in_mpi()),
            waiting_seconds: rounded(record.waiting()),
            run_delay_seconds: rounded(record.run_delay),
            waited_for: peers.max_by(|a, b| a.1.waited.total_cmp(&b.1.waited)).map(|it| *it.0),
        }
    }
}

/// The dearest first.
fn functions(records: &Records) -> Vec<Function> {
    let mut by_name = BTreeMap::<&str, Vec<&Calls>>::new();
    let all = || records.values().flat_map(|record| &record.activity.calls);
    all().for_each(|calls| by_name.entry(&calls.name).or_default().push(calls));
    let sites = BTreeSet::from_iter(all().flat_map(|calls| &calls.sites).map(|it| &it.0));
    let sites = Vec::from_iter(sites.into_iter().cloned());
    let frames = ferrule_stack::resolve(&sites);
    let places = BTreeMap::from_iter(sites.iter().zip(frames.iter().map(|it| place(&it[0]))));

    let mut functions = Vec::from_iter(by_name.into_iter().map(|(name, all)| {
        let sum =
            |value: fn(&Calls) -> u64| all.iter().map(|it| value(it)).fold(0, u64::saturating_add);
        Function {
            name: name.to_owned(),
            count: sum(|it| it.count),
            seconds: rounded(all.iter().map(|it| it.seconds).sum()),
            waiting_seconds: rounded(all.iter().map(|it| it.waiting.min(it.seconds)).sum()),
            bytes: sum(|it| it.bytes),
            largest_bytes: all.iter().map(|it| it.largest).max().unwrap_or_default(),
            sites: callers(&all, &places),
        }
    }));
    keep_greatest(&mut functions, usize::MAX, |function| function.seconds);
    functions
}

/// "update_halo at halo.c:3", "update_halo" or "app+0x11a9"
fn place(frame: &Frame) -> String {
    let function = frame.function.as_deref().map(|name| without_parameters(name).to_owned());
    plain(&match (function, &frame.line) {
        (Some(function), None) => function,
        (function, _) => Frame { function, ..frame.clone() }.to_string(),
    })
}

/// Calls from one place count as one.
fn callers(all: &[&Calls], places: &BTreeMap<&Site, String>) -> Vec<Caller> {
    let mut by_place = BTreeMap::<&str, f64>::new();
    for (site, seconds) in all.iter().flat_map(|calls| &calls.sites) {
        *by_place.entry(&places[site]).or_default() += seconds;
    }
    let whole = by_place.values().sum::<f64>().max(all.iter().map(|it| it.seconds).sum());
    let caller = |(place, seconds): (&str, f64)| Caller {
        place: place.to_owned(),
        share: rounded(share(seconds, whole)),
    };
    let mut callers = Vec::from_iter(by_place.into_iter().map(caller));
    keep_greatest(&mut callers, MOST_SITES, |caller| caller.share);
    callers
}

/// Those with most waiting, and those with most bytes.
fn pairs(records: &Records) -> Vec<Pair> {
    let mut kept = BTreeMap::new();
    for weight in [|it: &Traffic| it.waited, |it: &Traffic| it.bytes() as f64] {
        let mut all = Vec::from_iter(records.values().flat_map(|record| {
            record.activity.peers.iter().map(|(&peer, traffic)| ((record.rank, peer), traffic))
        }));
        keep_greatest(&mut all, MOST_PAIRS, |(_, traffic)| weight(traffic));
        kept.extend(all);
    }
    let pair = |((rank, peer), traffic): (_, &Traffic)| Pair {
        rank,
        peer,
        messages: traffic.messages,
        sent_bytes: traffic.sent,
        fetched_bytes: traffic.fetched,
        waiting_seconds: rounded(traffic.waited),
    };
    kept.into_iter().map(pair).collect()
}

impl Map {
    fn new(records: &Records, size: u32) -> Self {
        let ranks_per_block = block_len(size);
        let (mut bytes, mut waiting) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, f64>::new());
        for record in records.values() {
            let ours = record.rank / ranks_per_block;
            for (&theirs, traffic) in &record.activity.blocks {
                *bytes.entry((ours, theirs)).or_default() += traffic.sent;
                *bytes.entry((theirs, ours)).or_default() += traffic.fetched;
                *waiting.entry((ours, theirs)).or_default() += traffic.waited;
            }
        }
        let bytes = bytes.into_iter().map(|((row, column), bytes)| (row, column, bytes));
        let waiting = waiting.into_iter().map(|((row, column), time)| (row, column, rounded(time)));
        Self {
            ranks_per_block,
            bytes: bytes.filter(|cell| cell.2 > 0).collect(),
            waiting_seconds: waiting.filter(|cell| cell.2 > 0.0).collect(),
        }
    }
}
