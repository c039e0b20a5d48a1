//! Reads and writes.

use crate::verbs::device::{Depths, RemoteOp};
use crate::{Key, Transfer};
use ferrule_datatype::Buffer;

use ferrule_base::counters::Counter;

use super::cluster::{Cluster, OPTIONS, link};
use super::fabric::{Model, REMOTE_ACCESS_ERROR};
use crate::transport::Rma;

fn data(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn start(cluster: &mut Cluster, me: usize, op: RemoteOp, local: &mut [u8], key: Key) {
    // SAFETY: each test keeps its memory until the transfer is over.
    let buffer = unsafe { Buffer::contiguous(local.as_mut_ptr(), local.len()) };
    let (verbs, local) = (&mut cluster.processes[me].verbs, (buffer, 0..local.len()));
    let started = match op {
        RemoteOp::Read => verbs.get(link(0), key, local, 0),
        RemoteOp::Write => verbs.put(link(0), key, local, 0),
    };
    assert_eq!(started, Transfer::Started);
}

/// Process 1 does it to process 0.
fn transfer(cluster: &mut Cluster, op: RemoteOp, local: &mut [u8], key: Key) {
    start(cluster, 1, op, local, key);
    cluster.run_until(|it| it.processes[1].inbox.transfers.pop().is_some());
}

fn span<T>(memory: &mut [T]) -> std::ops::Range<usize> {
    let range = memory.as_mut_ptr_range();
    range.start.expose_provenance()..range.end.addr()
}

#[test]
fn a_long_read_is_cut_to_the_ports_limit_spread_over_the_rails_and_never_copied() {
    let model = Model { max_message: 100_000, ..Model::default() };
    let mut cluster = Cluster::star(1, 1, 3, model, OPTIONS);
    let (source, mut target) = (data(20_000_001), vec![0; 20_000_001]);
    let exposure = cluster.processes[0].expose(&source).unwrap();
    transfer(&mut cluster, RemoteOp::Read, &mut target, exposure.key());
    cluster.processes[0].verbs.retire(exposure, 0);
    assert!(source == target);
    assert!(cluster.processes.iter().all(|it| it.counter(Counter::VerbsCopied) == 0));
    for port in &cluster.processes[1].ports {
        assert!(port.with_nic(|nic| nic.bytes_fetched) > source.len() / 4);
    }
}

#[test]
fn memory_of_any_size_is_written_and_read_whether_or_not_it_can_be_pinned() {
    let mut cluster = Cluster::star(2, 1, 2, Model::default(), OPTIONS);
    let mut window = vec![0_u8; 3 << 20];
    // SAFETY: the window outlives this, and is only looked at through the device.
    let registration = unsafe { cluster.processes[0].verbs.register(span(&mut window)) };
    let registration = registration.unwrap();
    for refuses in [true, false] {
        // Refusal on the second rail also undoes a registration on the first.
        cluster.processes[1].ports[1].with_nic(|nic| nic.refuses_to_pin = refuses);
        for len in [0, 1, 220, 221, 8192, 8193, 2_500_000] {
            let (remote, mut back) = (registration.key().at(len % 100), vec![0; len]);
            transfer(&mut cluster, RemoteOp::Write, &mut data(len), remote);
            transfer(&mut cluster, RemoteOp::Read, &mut back, remote);
            assert!(back == data(len), "{len} bytes");
        }
    }
}

/// Returns how many work requests it took.
fn flush(cluster: &mut Cluster, key: Key) -> u64 {
    const TOKEN: u64 = 7;
    let posts = |cluster: &Cluster| cluster.processes[1].counter(Counter::VerbsWorkRequests);
    let before = posts(cluster);
    assert_eq!(cluster.processes[1].verbs.flush(link(0), key, TOKEN), Transfer::Started);
    cluster.run_until(|it| it.processes[1].inbox.transfers.contains(&TOKEN));
    cluster.processes[1].inbox.transfers.clear();
    posts(cluster) - before
}

#[test]
fn only_a_flush_proves_that_writes_have_landed() {
    let mut late = 0;
    for seed in 0..24_u64 {
        // With a shallow queue, the flush is started while fragments wait for their turn.
        let depths =
            Depths { sends: if seed.is_multiple_of(2) { 4 } else { 128 }, ..Depths::WANTED };
        let model = Model { depths, lands_late: true, max_message: 20_000, ..Model::default() };
        let mut cluster = Cluster::star(seed, 1, 1 + seed as u16 % 3, model, OPTIONS);
        let mut words = vec![0_u64; 1 << 16];
        let memory = span(&mut words);
        // SAFETY: the words outlive this, and change only in a step of the fabric.
        let registration = unsafe { cluster.processes[0].verbs.register(memory.clone()) };
        let registration = registration.unwrap();
        let remote = registration.key();
        let first = std::ptr::with_exposed_provenance::<u8>(memory.start);
        // SAFETY: as above.
        let holds =
            |bytes: &[u8]| unsafe { std::slice::from_raw_parts(first, bytes.len()) } == bytes;

        for (len, waits) in [(8, true), (100, false), (300_000, true), (400_000, false)] {
            let mut bytes = vec![(len % 251) as u8; len];
            if waits {
                transfer(&mut cluster, RemoteOp::Write, &mut bytes, remote);
                late += u32::from(!holds(&bytes));
            } else {
                start(&mut cluster, 1, RemoteOp::Write, &mut bytes, remote);
            }
            flush(&mut cluster, remote);
            assert!(holds(&bytes), "seed {seed}, {len} bytes");
            cluster.settle();
            cluster.processes[1].poll();
            cluster.processes[1].inbox.transfers.clear();
        }

        transfer(&mut cluster, RemoteOp::Write, &mut 1_u64.to_ne_bytes(), remote.at(500_000));
        assert_eq!(flush(&mut cluster, remote), 1, "one rail was written");
        assert_eq!(flush(&mut cluster, remote), 0, "none was");
        // SAFETY: as above.
        assert_eq!(unsafe { first.add(500_000).cast::<u64>().read() }, 1);
    }
    assert!(late > 24, "the device is not late enough to tell");
}

#[test]
fn exposed_memory_cannot_be_written_and_the_failed_transfer_is_let_go() {
    let mut cluster = Cluster::star(4, 1, 1, Model::default(), OPTIONS);
    let (source, mut other) = (data(9 << 20), vec![1; 9 << 20]);
    let exposure = cluster.processes[0].expose(&source).unwrap();
    start(&mut cluster, 1, RemoteOp::Write, &mut other, exposure.key());
    cluster.run_until(|it| !it.processes[1].inbox.failures.is_empty());
    let writer = &mut cluster.processes[1];
    assert!(writer.inbox.failures[0].1.contains(&format!("status {REMOTE_ACCESS_ERROR}")));
    writer.detach(0);
    cluster.settle();
    assert!(cluster.processes[1].inbox.transfers.is_empty() && source == data(9 << 20));
}
