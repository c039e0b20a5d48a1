//! Data moves from buffer to buffer, where a transport has a path.

use ferrule_base::counters::{Counter, Counters};

use super::frames::{random_bytes, scattered};
use super::pair::{Pair, buffer, transports};
use crate::{Access, Path, Transfer};

const TOKEN: u64 = u64::MAX - 1;

/// A pair on each transport that has a path, and that path. Both ends name it alike.
fn pairs() -> impl Iterator<Item = (Pair, Path)> {
    transports().filter_map(|transport| {
        let mut pair = Pair::new(transport);
        let end = &mut pair.ends[0];
        let path = *end.transports.paths(end.link()).first()?;
        Some((pair, path))
    })
}

/// Waits for a transfer of end 1 while end 0 computes. False if it was refused.
fn finish(pair: &mut Pair, path: Path, transfer: Transfer, len: Option<usize>) -> bool {
    if transfer == Transfer::Started {
        assert!(!path.capabilities().uses_cpu);
        pair.run(&[1], |_, end| !end.inbox.transfers.is_empty());
        let [(TOKEN, reported)] = std::mem::take(&mut pair.ends[1].inbox.transfers)[..] else {
            panic!("it is reported once, with its token");
        };
        assert!(len.is_none_or(|len| len == reported));
    }
    transfer != Transfer::Refused
}

#[test]
fn exposed_memory_is_read_in_parts_and_counted() {
    let mut source = random_bytes(700_000);
    for (mut pair, path) in pairs() {
        let exposed = 100..source.len();
        let owner = &mut pair.ends[0].transports;
        assert!(owner.expose(path, &scattered(&mut source), 0..100_000, Access::Read).is_none());
        let exposure = owner.expose(path, &buffer(&mut source), exposed, Access::Read).unwrap();
        // It travels in a frame.
        let key = postcard::from_bytes(&postcard::to_stdvec(&exposure.key()).unwrap()).unwrap();
        if !pair.ends[1].transports.accepts(path, &key) {
            assert!(path.capabilities().uses_cpu, "only the kernel may forbid a path");
            continue;
        }
        let mut copy = vec![0; source.len() - 100];
        for part in [0..1, 1..path.capabilities().min_len, path.capabilities().min_len..copy.len()]
        {
            let into = (buffer(&mut copy), part.clone());
            let transfer = pair.ends[1].transports.get(path, key.at(part.start), into, TOKEN);
            assert!(finish(&mut pair, path, transfer, Some(part.len())));
        }
        assert!(copy == source[100..]);

        let mut gappy = vec![0; 100_000];
        let gappy = scattered(&mut gappy);
        let transfer = pair.ends[1].transports.get(path, key, (gappy.clone(), 0..50_000), TOKEN);
        if finish(&mut pair, path, transfer, Some(50_000)) {
            assert!(gappy.part(0, 50_000).to_vec() == source[100..50_100]);
        }

        pair.ends[0].detach();
        pair.ends[0].transports.retire(exposure, copy.len());
        let mut counters = Counters::default();
        pair.ends[0].transports.count(&mut counters);
        assert_eq!(counters[Counter::ShmSent] + counters[Counter::VerbsSent], copy.len() as u64);
    }
}

#[test]
fn a_put_is_in_the_peers_memory_after_a_flush() {
    for (mut pair, path) in pairs() {
        let mut memory = vec![0_u8; 400_000];
        let (owner, window) = (&mut pair.ends[0], buffer(&mut memory));
        let exposure = owner.transports.expose(path, &window, 0..window.len(), Access::Write);
        let registration = exposure.is_none().then(|| {
            let start = window.as_contiguous().unwrap().expose_provenance();
            // SAFETY: the memory outlives it, and is only looked at after a flush.
            unsafe { owner.register(start..start + window.len()) }
        });
        let key = exposure.as_ref().map(|it| it.key()).or(registration.as_ref().map(|it| it.key()));
        let key = key.unwrap();
        if !pair.ends[1].transports.accepts(path, &key) {
            assert!(path.capabilities().uses_cpu, "only the kernel may forbid a path");
            continue;
        }
        for len in [1, 300, 9000, 390_000] {
            let (mut data, offset) = (random_bytes(len), len % 97);
            let from = (buffer(&mut data), 0..len);
            let transfer = pair.ends[1].transports.put(path, key.at(offset), from, TOKEN);
            assert!(finish(&mut pair, path, transfer, Some(len)));
            let transfer = pair.ends[1].transports.flush(path, key, TOKEN);
            assert!(finish(&mut pair, path, transfer, None));
            assert!(window.part(offset, len).to_vec() == data, "{len} bytes");
        }
        exposure.into_iter().for_each(|it| pair.ends[0].transports.retire(it, 0));
    }
}
