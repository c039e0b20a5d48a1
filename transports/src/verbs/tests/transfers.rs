//! Reads, writes and atomics.

use crate::verbs::device::Depths;
use crate::verbs::{Connector, Remote, RemoteOp, Verbs};
use ferrule_datatype::Buffer;

use super::cluster::{Cluster, OPTIONS, link};
use super::device::{Shared, Simulated};
use super::fabric::{Model, REMOTE_ACCESS_ERROR};

fn data(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn start(cluster: &mut Cluster, me: usize, op: RemoteOp, local: &mut [u8], remote: Remote) {
    // SAFETY: each test keeps its memory until the transfer is over.
    let buffer = unsafe { Buffer::contiguous(local.as_mut_ptr(), local.len()) };
    cluster.processes[me].verbs.start(link(0), op, (buffer, 0..local.len()), remote, 0);
}

/// Process 1 does it to process 0.
fn transfer(cluster: &mut Cluster, op: RemoteOp, local: &mut [u8], remote: Remote) {
    start(cluster, 1, op, local, remote);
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
    let exposure = cluster.processes[0].verbs.expose(link(1), &source).unwrap();
    transfer(&mut cluster, RemoteOp::Read, &mut target, exposure.remote());
    cluster.processes[0].verbs.retire(exposure);
    assert!(source == target);
    assert!(cluster.processes.iter().all(|it| it.verbs.traffic().copied == 0));
    for port in &cluster.processes[1].ports {
        assert!(port.with_nic(|nic| nic.bytes_fetched) > source.len() / 4);
    }
}

#[test]
fn memory_of_any_size_is_written_and_read_whether_or_not_it_can_be_pinned() {
    let mut cluster = Cluster::star(2, 1, 2, Model::default(), OPTIONS);
    let mut window = vec![0_u8; 3 << 20];
    // SAFETY: the window outlives this, and is only looked at through the device.
    let published = unsafe { cluster.processes[0].verbs.publish(span(&mut window)) };
    let published = published.unwrap().unwrap();
    for refuses in [true, false] {
        // Refusal on the second rail also undoes a registration on the first.
        cluster.processes[1].ports[1].with_nic(|nic| nic.refuses_to_pin = refuses);
        for len in [0, 1, 220, 221, 8192, 8193, 2_500_000] {
            let (remote, mut back) = (published.remote().at(len % 100), vec![0; len]);
            transfer(&mut cluster, RemoteOp::Write, &mut data(len), remote);
            transfer(&mut cluster, RemoteOp::Read, &mut back, remote);
            assert!(back == data(len), "{len} bytes");
        }
    }
}

#[test]
fn atomics_of_many_peers_and_of_the_owner_count_exactly() {
    const EACH: usize = 300;
    let mut cluster = Cluster::star(3, 4, 2, Model::default(), OPTIONS);
    let owner = &mut cluster.processes[0].verbs;
    owner.attach(link(0), owner.connector().loopback().unwrap());
    let mut counter = [0_u64];
    // SAFETY: the counter outlives this, and is only looked at through the device.
    let published = unsafe { owner.publish(span(&mut counter)) }.unwrap().unwrap();
    let mut olds = vec![[0; 8]; 5 * EACH];
    for (index, old) in olds.iter_mut().enumerate() {
        start(&mut cluster, index % 5, RemoteOp::FetchAdd(1), old, published.remote());
    }
    cluster.run_until(|it| it.processes.iter().all(|it| it.inbox.transfers.len() == EACH));
    let mut olds = Vec::from_iter(olds.into_iter().map(u64::from_ne_bytes));
    olds.sort_unstable();
    assert!(olds.into_iter().eq(0..5 * EACH as u64));

    cluster.processes[1].inbox.transfers.clear();
    let total = 5 * EACH as u64;
    for (expected, found) in [(1, total), (total, total), (total, 7)] {
        let (swap, mut old) = (RemoteOp::CompareSwap { expected, new: 7 }, [0; 8]);
        transfer(&mut cluster, swap, &mut old, published.remote());
        assert_eq!(u64::from_ne_bytes(old), found);
    }
}

/// Returns how many work requests it took.
fn flush(cluster: &mut Cluster, published: Remote) -> u64 {
    const TOKEN: u64 = 7;
    let posts = |cluster: &Cluster| cluster.processes[1].counter("verbs_work_requests");
    let before = posts(cluster);
    cluster.processes[1].verbs.start_flush(link(0), published, TOKEN);
    cluster.run_until(|it| it.processes[1].inbox.transfers.contains(&TOKEN));
    cluster.processes[1].inbox.transfers.clear();
    posts(cluster) - before
}

#[test]
fn only_a_flush_proves_that_writes_and_atomics_have_landed() {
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
        let published = unsafe { cluster.processes[0].verbs.publish(memory.clone()) };
        let published = published.unwrap().unwrap();
        let remote = published.remote();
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

        transfer(&mut cluster, RemoteOp::FetchAdd(1), &mut [0; 8], remote.at(500_000));
        assert_eq!(flush(&mut cluster, remote), 1, "one rail was written");
        assert_eq!(flush(&mut cluster, remote), 0, "none was");
        // SAFETY: as above.
        assert_eq!(unsafe { first.add(500_000).cast::<u64>().read() }, 1);
    }
    assert!(late > 24, "the device is not late enough to tell");
}

#[test]
fn atomics_exclude_each_other_only_on_one_device() {
    let fabric = Shared::new(0);
    let ports = |rails: &[u16]| {
        let open = |&rail| Simulated::new(&fabric, rail, Model::default());
        let devices = Vec::from_iter(rails.iter().map(open));
        let mut verbs = Verbs::new(Connector::new(OPTIONS, move || Ok(devices.clone())));
        // SAFETY: it is no memory.
        unsafe { verbs.publish(0..0) }.unwrap().unwrap().ports()
    };
    let [both, first, second] = [&[0, 1][..], &[0], &[1]].map(ports);
    assert!(both == ports(&[0, 1]) && both != first);
    assert!(both.shares_atomics_with(&first) && !both.shares_atomics_with(&second));
}

#[test]
fn exposed_memory_cannot_be_written_and_the_failed_transfer_is_let_go() {
    let mut cluster = Cluster::star(4, 1, 1, Model::default(), OPTIONS);
    let (source, mut other) = (data(9 << 20), vec![1; 9 << 20]);
    let exposure = cluster.processes[0].verbs.expose(link(1), &source).unwrap();
    start(&mut cluster, 1, RemoteOp::Write, &mut other, exposure.remote());
    cluster.run_until(|it| !it.processes[1].inbox.failures.is_empty());
    let writer = &mut cluster.processes[1];
    assert!(writer.inbox.failures[0].1.contains(&format!("status {REMOTE_ACCESS_ERROR}")));
    writer.detach(0);
    cluster.settle();
    assert!(cluster.processes[1].inbox.transfers.is_empty() && source == data(9 << 20));
}
