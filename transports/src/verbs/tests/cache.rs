//! The registration cache, told of changes by the real kernel. That no stale byte arrives is
//! tested in the lab, where a registration really holds pages.

use std::time::Duration;

use crate::verbs::{Options, can_watch_memory};
use ferrule_base::settings::verbs::CacheMode;
use memmap2::{Advice, MmapMut, UncheckedAdvice};

use ferrule_base::counters::Counter;

use super::cluster::{Cluster, OPTIONS};
use super::fabric::Model;
use crate::transport::Rma;

const MIB: usize = 1 << 20;

fn cluster(options: Options) -> Option<Cluster> {
    let watching =
        can_watch_memory().inspect_err(|error| eprintln!("skipped: no userfaultfd: {error}"));
    watching.ok().map(|()| Cluster::star(0, 1, 1, Model::default(), options))
}

/// Whether it took a new registration.
fn registers(cluster: &mut Cluster, bytes: &[u8]) -> bool {
    let process = &mut cluster.processes[0];
    let before = process.counter(Counter::CacheRegistrations);
    let exposure = process.expose(bytes).unwrap();
    process.verbs.retire(exposure, 0);
    process.counter(Counter::CacheRegistrations) > before
}

/// Other tests unmap memory meanwhile, and a hit is passed over while such a change is pending.
fn is_cached(cluster: &mut Cluster, bytes: &[u8]) -> bool {
    (0..1000).any(|attempt| {
        std::thread::sleep(Duration::from_micros(attempt * 10));
        !registers(cluster, bytes)
    })
}

fn pinned(cluster: &Cluster) -> usize {
    // The first two are the buffers and the credits.
    let port = &cluster.processes[0].ports[0];
    port.with_nic(|nic| nic.regions.values().skip(2).map(|(range, _)| range.len()).sum())
}

#[test]
fn a_registration_lasts_until_one_of_its_pages_is_dropped() {
    let Some(mut cluster) = cluster(OPTIONS) else { return };
    let map = MmapMut::map_anon(4 * MIB).unwrap();
    for _ in 0..20 {
        assert!(
            registers(&mut cluster, &map[..2 * MIB]) && is_cached(&mut cluster, &map[..2 * MIB])
        );
        assert!(is_cached(&mut cluster, &map[100..MIB]));
        // SAFETY: the pages hold only zeros, as they will afterwards.
        unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, MIB / 2, 1) }.unwrap();
    }
}

/// Puts new pages at `place` with no event. They are System V's, or anonymous ones after those.
fn replace_in_silence(place: &[u8], anonymous: bool) {
    let (start, len) = (place.as_ptr().cast_mut().cast(), place.len());
    // SAFETY: the pages hold only zeros, as they will afterwards.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, len, 0o600);
        assert_eq!(libc::shmat(id, start, libc::SHM_REMAP), start);
        libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
        if anonymous {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            assert_eq!(
                libc::mmap(start, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0),
                start
            );
        }
    }
}

#[test]
fn pages_that_are_replaced_with_no_event_are_registered_again() {
    let Some(mut cluster) = cluster(OPTIONS) else { return };
    for (anonymous, is_watched_again) in [(false, false), (true, false), (true, true)] {
        let map = MmapMut::map_anon(4 * MIB).unwrap();
        assert!(is_cached(&mut cluster, &map[..2 * MIB]));
        replace_in_silence(&map[MIB..3 * MIB], anonymous);
        assert!(!is_watched_again || is_cached(&mut cluster, &map[2 * MIB..3 * MIB]));
        assert!(registers(&mut cluster, &map[..2 * MIB]), "{anonymous} {is_watched_again}");
        assert!(!anonymous || is_cached(&mut cluster, &map[..2 * MIB]));
    }
}

#[test]
fn a_buffer_that_spans_mappings_is_cached() {
    let Some(mut cluster) = cluster(OPTIONS) else { return };
    let map = MmapMut::map_anon(2 * MIB).unwrap();
    map.advise_range(Advice::DontDump, MIB, MIB).unwrap();
    assert!(is_cached(&mut cluster, &map));
}

#[test]
fn nothing_stays_pinned_where_a_forked_child_would_lack_it() {
    let Some(mut cluster) = cluster(OPTIONS) else { return };
    cluster.processes[0].ports[0].with_nic(|nic| nic.hides_pinned_pages = true);
    assert!(registers(&mut cluster, &vec![1; MIB]));
    assert_eq!(pinned(&cluster), 0);
}

#[test]
fn shared_memory_is_never_cached_and_nothing_is_when_the_cache_is_off() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(MIB as u64).unwrap();
    // SAFETY: nobody else has the file.
    let shared = unsafe { MmapMut::map_mut(&file) }.unwrap();
    let off = Options { cache: CacheMode::Off, ..OPTIONS };
    for (options, bytes) in [(OPTIONS, &shared[..]), (off, &vec![1; MIB])] {
        let Some(mut cluster) = cluster(options) else { return };
        assert!((0..3).all(|_| registers(&mut cluster, bytes)));
        assert_eq!(pinned(&cluster), 0);
    }
}

#[test]
fn it_stays_within_its_own_limit_and_the_one_for_pinning() {
    let map = MmapMut::map_anon(32 * MIB).unwrap();
    let tight = Options { memlock: || Some(8 * MIB), ..OPTIONS };
    for options in [Options { cache_limit: 4 * MIB, ..OPTIONS }, tight] {
        let Some(mut cluster) = cluster(options) else { return };
        for part in map.chunks(MIB) {
            assert!(is_cached(&mut cluster, part) && pinned(&cluster) <= 4 * MIB);
        }
        assert!(registers(&mut cluster, &map[..MIB]));
        let exposure = cluster.processes[0].expose(&map);
        assert_eq!(exposure.is_some(), (options.memlock)().is_none());
    }
}
