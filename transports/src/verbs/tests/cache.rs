//! The registration cache, told of changes by the real kernel. That no stale byte arrives is
//! tested in the lab, where a registration really holds pages.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::verbs::{Options, can_watch_memory};
use ferrule_base::settings::verbs::{CacheMode, Uncached};
use ferrule_datatype::Buffer;
use memmap2::{Advice, MmapMut, UncheckedAdvice};

use ferrule_base::counters::Counter;

use super::cluster::{Cluster, OPTIONS, link};
use super::fabric::Model;
use crate::Transfer;
use crate::transport::Rma;
use crate::verbs::device::Access;

const MIB: usize = 1 << 20;

const COPYING: Options = Options { uncached: Uncached::Copy, ..OPTIONS };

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
    // The transport's own buffers and credits are registered in other ways.
    let is_users = |it: &&(_, Access)| !matches!(it.1, Access::Local | Access::Shared);
    let port = &cluster.processes[0].ports[0];
    port.with_nic(|nic| nic.regions.values().filter(is_users).map(|(range, _)| range.len()).sum())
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

/// Puts `local` into a window of process 1, or gets it from there, as often as `count`.
fn transfer_often(cluster: &mut Cluster, local: &mut [u8], count: usize) {
    let mut window = vec![0_u8; local.len()];
    let start = window.as_mut_ptr().expose_provenance();
    // SAFETY: the window outlives the registration, and only the device touches it.
    let registration = unsafe { cluster.processes[1].verbs.register(start..start + local.len()) };
    let key = registration.as_ref().unwrap().key();
    for number in 0..count {
        let (is_put, byte) = (number % 2 == 0, (number / 2 % 255 + 1) as u8);
        local.fill(if is_put { byte } else { 0 });
        // SAFETY: it is left alone until the transfer is over.
        let buffer = unsafe { Buffer::contiguous(local.as_mut_ptr(), local.len()) };
        let start = if is_put { Rma::put } else { Rma::get };
        let started =
            start(&mut cluster.processes[0].verbs, link(1), key, (buffer, 0..local.len()), 0);
        assert_eq!(started, Transfer::Started);
        cluster.run_until(|it| it.processes[0].inbox.transfers.pop().is_some());
        assert!(*local == *vec![byte; local.len()], "transfer {number}");
        // Without a key, the receiver of a message asks for frames.
        assert!(cluster.processes[0].expose(local).is_none());
    }
    assert_eq!(cluster.processes[0].counter(Counter::CacheRegistrations), 0);
}

/// Has the kernel refuse `userfaultfd` to this thread, as Docker's default profile does.
fn deny_userfaultfd() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let rule = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut rules = [
        rule(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        rule(BPF_JMP | BPF_JEQ, 1, libc::SYS_userfaultfd as u32),
        rule(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        rule(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    // SAFETY: the kernel copies the program during the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize), 0);
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER as usize,
                &raw const program
            ),
            0
        );
    }
}

#[test]
fn a_thousand_transfers_register_nothing_where_userfaultfd_is_denied() {
    if std::env::var("NEXTEST_EXECUTION_MODE").as_deref() != Ok("process-per-test") {
        return eprintln!("skipped: a process has one monitor, so this needs a process of its own");
    }
    deny_userfaultfd();
    assert!(can_watch_memory().is_err());
    transfer_often(&mut Cluster::star(0, 1, 1, Model::default(), COPYING), &mut vec![0; MIB], 1000);
}

#[test]
fn memory_that_cannot_be_cached_is_copied() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(MIB as u64).unwrap();
    // SAFETY: nobody else has the file.
    let mut shared = unsafe { MmapMut::map_mut(&file) }.unwrap();
    let star = |options| Cluster::star(0, 1, 2, Model::default(), options);
    transfer_often(&mut star(COPYING), &mut shared, 8);
    for options in
        [Options { cache: CacheMode::Off, ..COPYING }, Options { cache_limit: 0, ..COPYING }]
    {
        transfer_often(&mut star(options), &mut vec![0; MIB], 2);
    }
    let mut cluster = star(COPYING);
    cluster.processes[0].ports[0].with_nic(|nic| nic.hides_pinned_pages = true);
    transfer_often(&mut cluster, &mut vec![0; MIB], 2);
}

#[test]
fn memory_that_takes_the_place_of_refused_memory_is_cached_in_time() {
    let Some(mut cluster) = cluster(COPYING) else { return };
    let map = MmapMut::map_anon(MIB).unwrap().make_read_only().unwrap();
    assert!((0..10).all(|_| cluster.processes[0].expose(&map).is_none()));
    let (map, process) = (map.make_mut().unwrap(), &mut cluster.processes[0]);
    let exposure = (0..20).find_map(|_| process.expose(&map)).unwrap();
    process.verbs.retire(exposure, 0);
    assert!(is_cached(&mut cluster, &map));
}

#[test]
fn freed_memory_is_unpinned_with_no_further_call_while_other_threads_allocate() {
    let Some(mut cluster) = cluster(OPTIONS) else { return };
    let (idle, is_over) = (pinned(&cluster), AtomicBool::new(false));
    let deadline = Instant::now() + Duration::from_secs(60);
    // The heap is watched too, so that the allocator waits for the monitor as it shrinks.
    registers(&mut cluster, &vec![1; 64 << 10]);
    let most = idle + (128 << 10);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) && Instant::now() < deadline {
                drop(Vec::from_iter((0..64).map(|_| vec![1_u8; 60 << 10])));
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        for _ in 0..20 {
            let map = MmapMut::map_anon(4 * MIB).unwrap();
            assert!(is_cached(&mut cluster, &map) && pinned(&cluster) > most);
            drop((map, Vec::from_iter((0..64).map(|_| vec![1_u8; 60 << 10]))));
            while pinned(&cluster) > most {
                assert!(Instant::now() < deadline, "it stays pinned");
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        is_over.store(true, Relaxed);
    });
}
