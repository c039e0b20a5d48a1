//! The judging and the writing, on made-up records of jobs that last ten seconds.

use std::collections::BTreeMap;

use ferrule_base::JobId;
use ferrule_stack::Site;

use super::finding::Kind::{self, *};
use super::*;
use crate::Files;
use crate::record::{Activity, Calls, Probe, Timing, Traffic};

const SECONDS: f64 = 10.0;

/// A rank with a core of its own, on a host of 64, that sends 1 GB to each peer that it waits for.
fn rank(rank: u32, size: u32, waits: &[(u32, f64)]) -> Record {
    let waiting = waits.iter().map(|wait| wait.1).sum();
    let site = Site { file: "/no/such/solver".into(), address: 0x11a9 };
    let calls = Calls {
        name: "MPI_Sendrecv".to_owned(),
        count: 1000,
        seconds: waiting + 0.3,
        waiting,
        bytes: 1 << 30,
        largest: 1 << 21,
        sites: vec![(site, waiting + 0.3)],
    };
    let traffic = |waited| Traffic { messages: 1000, sent: 1 << 30, waited, ..Traffic::default() };
    let mut activity = Activity { seconds: SECONDS, calls: vec![calls], ..Activity::default() };
    activity
        .set_peers(&waits.iter().map(|&(peer, waited)| (peer, traffic(waited))).collect(), size);
    let (host, program) = (format!("node{}", rank / 64), "solver".to_owned());
    let processors = vec![rank % 64];
    Record {
        rank,
        size,
        host,
        program,
        processors,
        is_complete: true,
        activity,
        ..Record::default()
    }
}

/// Each rank waits for the next as long as `waited` says.
fn ring(size: u32, waited: impl Fn(u32) -> f64) -> Vec<Record> {
    (0..size).map(|me| rank(me, size, &[((me + 1) % size, waited(me))])).collect()
}

fn found(records: Vec<Record>) -> Vec<(Kind, Vec<u32>)> {
    let findings = Report::new(records).unwrap().0.findings;
    findings.into_iter().map(|finding| (finding.kind, finding.ranks)).collect()
}

#[test]
fn waits_are_followed_to_the_rank_that_does_not_wait() {
    let records = ring(2048, |me| if me == 700 { 0.0 } else { 4.0 });
    assert_eq!(found(records.clone()), [(LateRank, vec![700])]);
    let text = Report::new(records).unwrap().text();
    assert!(
        text.contains("2,047 ranks waited for rank 700 on node10 for 40% of their time"),
        "{text}"
    );
}

#[test]
fn a_busier_rank_that_nobody_waits_for_is_not_named() {
    let records =
        vec![rank(0, 4, &[(2, 5.0)]), rank(1, 4, &[]), rank(2, 4, &[(3, 0.1)]), rank(3, 4, &[])];
    assert_eq!(found(records), [(LateRank, vec![2])]);
}

#[test]
fn short_waits_do_not_lead_past_the_late_rank() {
    let waiter = rank(0, 4, &[(2, 7.0), (3, 1.0)]);
    let records = vec![waiter, rank(1, 4, &[]), rank(2, 4, &[(3, 1.0)]), rank(3, 4, &[])];
    assert_eq!(found(records)[0], (LateRank, vec![2]));
}

#[test]
fn a_wildcard_blames_the_busiest_of_those_that_send() {
    let mut records = vec![rank(0, 4, &[(0, 6.0)]), rank(1, 4, &[]), rank(2, 4, &[(0, 0.1)])];
    (records[0].activity.peers, records[0].activity.waited_for_any) = (BTreeMap::new(), 6.0);
    assert_eq!(found(records)[0], (LateRank, vec![2]));
}

#[test]
fn a_balanced_job_blames_nobody_however_much_it_waits() {
    for waited in [0.0, 0.5, 8.0] {
        assert_eq!(found(ring(64, |me| waited + f64::from(me % 5) * 0.1)), []);
    }
}

#[test]
fn a_rank_that_lacked_a_processor_is_not_late() {
    let mut records = ring(2, |me| if me == 1 { 0.0 } else { 6.0 });
    records[1].run_delay = 6.0;
    assert_eq!(found(records), [(BusyHost, vec![])]);
}

#[test]
fn a_job_of_milliseconds_blames_nobody() {
    let mut records = ring(2, |me| f64::from(me) * 0.009);
    for record in &mut records {
        record.activity.calls[0].seconds = record.activity.calls[0].waiting;
        record.activity.seconds = 0.01;
    }
    assert_eq!(found(records), []);
}

/// A ring on hosts of their own, whose links take 30 µs and move 1 GB/s, but for that from rank 1.
fn probed(size: u32, waited: f64, round_trip: [f64; 2], per_byte: [f64; 2]) -> Vec<Record> {
    let mut records = ring(size, |_| waited);
    for record in &mut records {
        let times = if record.rank == 1 { [round_trip, per_byte] } else { [[3e-5; 2], [1e-9; 2]] };
        let [round_trip, per_byte] = times.map(|[at_least, at_most]| Timing { at_least, at_most });
        let (peer, transport) = ((record.rank + 1) % size, "verbs".to_owned());
        record.probes.push(Probe { peer, transport, round_trip, per_byte });
        record.host = format!("node{}", record.rank);
    }
    records
}

#[test]
fn a_slow_link_is_named_if_it_has_cost_time() {
    let named = [(SlowLink, vec![1, 2])];
    assert_eq!(found(probed(8, 5.0, [3e-5; 2], [1e-8; 2])), named);
    assert_eq!(found(probed(8, 5.0, [1.5e-3; 2], [1e-9; 2])), named);
    assert_eq!(found(probed(8, 0.1, [1.5e-3; 2], [1e-8; 2])), []);
    assert_eq!(found(probed(8, 5.0, [6e-5; 2], [2e-9; 2])), []);
}

#[test]
fn a_link_that_was_timed_on_a_busy_machine_is_not_slow() {
    assert_eq!(found(probed(8, 5.0, [0.0, 1e-2], [1e-9, 1e-7])), []);
}

#[test]
fn ranks_that_share_cores_are_named_unless_the_whole_host_is_crowded() {
    let bound = |sets: [&[u32]; 4]| {
        let mut records = ring(4, |_| 0.0);
        records.iter_mut().zip(sets).for_each(|(record, set)| record.processors = set.into());
        found(records)
    };
    assert_eq!(bound([&[0], &[1], &[2], &[1]]), [(SharedCore, vec![1, 3])]);
    assert_eq!(bound([&[0], &[0, 1], &[1], &[2, 3]]), [(SharedCore, vec![0, 1, 2])]);
    assert_eq!(bound([&[0, 1]; 4]), [(SharedCore, vec![])]);
    assert_eq!(bound([&[0, 1, 2, 3]; 4]), []);
}

#[test]
fn tcp_is_named_only_where_something_faster_should_work() {
    let joined = |peer: u32, has_rdma_device| {
        let mut records = ring(128, |_| 0.0);
        records.iter_mut().for_each(|record| record.library.has_rdma_device = has_rdma_device);
        records[0].library.links.insert("tcp".to_owned(), vec![peer]);
        found(records)
    };
    assert_eq!(joined(1, false), [(TcpWithinHost, vec![0, 1])]);
    assert_eq!(joined(64, true), [(TcpInsteadOfRdma, vec![0, 64])]);
    assert_eq!(joined(64, false), []);
}

#[test]
fn a_failing_cache_and_a_long_queue_are_named() {
    let mut records = ring(4, |_| 0.0);
    let mut set = |rank: usize, counts: (u64, u64, u64)| {
        let it = &mut records[rank].library;
        (it.registrations, it.registration_hits, it.unexpected_peak) = counts;
    };
    set(0, (900, 90_000, 512));
    set(1, (500, 20, 0));
    set(2, (9, 0, 4096));
    assert_eq!(found(records), [(RegistrationMisses, vec![1]), (UnexpectedQueue, vec![2])]);
}

#[test]
fn names_stay_text() {
    const NAME: &str = "<script>&'\"\u{1b}[2J\n\u{202e}";
    let mut records = ring(2, |me| f64::from(me) * 5.0);
    for record in &mut records {
        (record.host, record.program) = (NAME.to_owned(), NAME.to_owned());
        record.activity.calls[0].sites[0].0.file = NAME.into();
    }
    let report = Report::new(records).unwrap();
    let (text, page) = (report.text(), report.page());
    assert_eq!(text.matches("<script>&'\"?[2J??").count(), 3, "{text}");
    assert_eq!(page.matches("&lt;script&gt;&amp;&#39;&quot;?[2J??").count(), 4, "{page}");
    assert!(!page.contains("<script"));
    let json: serde_json::Value = serde_json::from_str(&report.json()).unwrap();
    assert_eq!(json["ranks"][0]["host"], "<script>&'\"?[2J??");
}

/// A grid of 16 by 16 by 8 ranks with one late one, where all also send each other a little.
/// `PROFILE_PAGE=FILE` keeps its page.
#[test]
fn the_report_of_2048_ranks_is_small() {
    const SIZE: u32 = 2048;
    let records = (0..SIZE).map(|me| {
        let waited = if me == 1300 { 0.0 } else { 0.4 + f64::from(me * 7919 % 13) * 0.02 };
        let waits =
            [1, 16, 256, SIZE - 256, SIZE - 16, SIZE - 1].map(|by| ((me + by) % SIZE, waited));
        let mut record = rank(me, SIZE, &waits);
        for block in 0..128 {
            let noise = (me / 16 * 128 + block).wrapping_mul(0x9e37_79b9) >> 30;
            record.activity.blocks.entry(block).or_default().sent += 1 << (19 + 2 * noise);
        }
        record
    });
    let report = Report::new(records.collect()).unwrap();
    let (text, page) = (report.text(), report.page());
    assert!(text.contains("rank 1300 on node20") && text.lines().count() <= 24, "{text}");
    assert!(page.len() < 300 << 10, "{}", page.len());
    assert!(report.json().len() < 1 << 20);
    std::env::var_os("PROFILE_PAGE").inspect(|path| std::fs::write(path, page).unwrap());
}

#[test]
fn saved_records_make_a_report_although_one_is_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::of_job(folder.path(), JobId([0xab; 16]));
    for _ in 0..2 {
        ring(4, |me| f64::from(me.min(1)) * 5.0).iter().for_each(|it| files.save(it).unwrap());
        let bytes = std::fs::read(files.records().join("1")).unwrap();
        std::fs::write(files.records().join("1"), &bytes[..bytes.len() / 2]).unwrap();
        let text = Files::of_records(&files.records()).unwrap().publish_saved().unwrap().unwrap();
        assert!(text.contains("No record was found of 1 rank."), "{text}");
        assert!(text.contains("2 ranks waited for rank 0 on node0"), "{text}");
    }
    for name in ["ferrule-profile-abababab.json", "ferrule-profile-abababab.2.html"] {
        assert!(folder.path().join(name).exists(), "{name}");
    }
    assert!(files.publish_saved().unwrap().is_none());
}
