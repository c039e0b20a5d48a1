//! Runs the shared-memory ring and its wake-up protocol through every interleaving.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;

use ferrule_transports::{Header, Retry};
use loom::sync::Arc;
use loom::sync::atomic::fence;
use loom::thread;

use self::bell::{Bell, WaitFlag};
use self::bounce::{BounceBuffers, CAPACITY};
use self::ring::{Body, Consumed, INLINE, Place, Reader, Ring, Slot, Writer};

#[path = "../src/shm/bell.rs"]
mod bell;
#[path = "../src/shm/bounce.rs"]
mod bounce;
#[path = "../src/shm/ring.rs"]
mod ring;

mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};

    pub const SLOTS: usize = 2;
}

const BULK: usize = 256;

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(test);
}

/// Runs `test` on the two ends of a new ring. It must join the threads that it starts.
fn new_ring(test: impl FnOnce(Writer, Reader)) {
    let slot = |_| Slot {
        body: sync::UnsafeCell::new(Body { payload: [0; INLINE], header: Header::default() }),
        stamp: sync::AtomicU32::new(0),
    };
    let consumed = Consumed(sync::AtomicU64::new(0));
    let ring = Box::new(Ring { consumed, slots: std::array::from_fn(slot) });
    let mut bulk = [0; BULK];
    let bulk = NonNull::from(&mut bulk).cast();
    let place = Place { ring: NonNull::from(&*ring), bulk, bulk_len: BULK as u32 };
    // SAFETY: the ring is new, gets one end of each kind, and outlives the test.
    let (writer, reader) = unsafe { (Writer::new(place), Reader::new(place)) };
    test(writer, reader);
}

fn with_ring(test: fn(Writer, Reader)) {
    model(move || new_ring(test));
}

fn no_buffers() -> BounceBuffers {
    // SAFETY: there are none.
    unsafe { BounceBuffers::new(NonNull::dangling(), 0, 0) }
}

fn push_with(writer: &mut Writer, buffers: &mut BounceBuffers, len: usize) -> Result<(), Retry> {
    let (header, fill) = (Header::new(0, [0; 3], len), |room: &mut [u8]| room.fill(len as u8));
    match len <= 8 {
        true => writer.try_push_inline(header, len, fill),
        false => writer.try_push(header, buffers, fill),
    }
}

fn push(writer: &mut Writer, len: usize) -> Result<(), Retry> {
    push_with(writer, &mut no_buffers(), len)
}

/// Waits for a frame of `len` bytes, and returns where its payload lay.
fn await_frame(reader: &mut Reader, buffers: &mut BounceBuffers, len: usize) -> usize {
    let check = |_, payload: &[u8]| {
        assert_eq!(payload, vec![len as u8; len]);
        payload.as_ptr().addr()
    };
    loop {
        match reader.try_pop(buffers, check) {
            Some(address) => return address,
            None => thread::yield_now(),
        }
    }
}

/// What the end that changed a ring does next. True if it has to wake the other.
fn signal(flag: &WaitFlag, bell: &Bell) -> bool {
    fence(SeqCst);
    flag.is_set() && flag.ring(bell)
}

#[test]
fn frames_arrive_whole_and_in_order_while_slots_and_bulk_wrap() {
    const LENS: [usize; 4] = [100, 8, 60, 120];
    with_ring(|mut writer, mut reader| {
        let sender = thread::spawn(move || {
            for len in LENS {
                while push(&mut writer, len).is_err() {
                    thread::yield_now();
                }
            }
        });
        for len in LENS {
            await_frame(&mut reader, &mut no_buffers(), len);
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_bounce_buffer_comes_back_with_the_answer_and_the_bulk_area_serves_meanwhile() {
    fn test((mut ask, mut asked): (Writer, Reader), (mut answer, mut answered): (Writer, Reader)) {
        let mut memory = vec![0_u8; CAPACITY];
        let first = NonNull::from(&mut memory[..]).cast();
        // SAFETY: the memory outlives the test, and the two ends differ.
        let [mut ours, mut theirs] = [0, 1].map(|end| unsafe { BounceBuffers::new(first, 1, end) });
        let buffer = first.addr().get();
        let peer = thread::spawn(move || {
            assert_eq!(await_frame(&mut asked, &mut theirs, 100), buffer);
            push_with(&mut answer, &mut theirs, 120).unwrap();
            assert_ne!(await_frame(&mut asked, &mut theirs, 110), buffer);
        });
        push_with(&mut ask, &mut ours, 100).unwrap();
        push_with(&mut ask, &mut ours, 110).unwrap();
        assert_eq!(await_frame(&mut answered, &mut ours, 120), buffer);
        peer.join().unwrap();
        // A full ring must not cost the bounce buffer.
        while push_with(&mut ask, &mut ours, 8).is_ok() {}
        assert!(push_with(&mut ask, &mut ours, 100).is_err());
        assert_eq!((ours.next_for(CAPACITY), ours.next_for(CAPACITY + 1)), (Some(0), None));
    }
    with_ring(|ask, asked| new_ring(|answer, answered| test((ask, asked), (answer, answered))));
}

#[test]
fn a_reader_that_goes_to_sleep_sees_the_frame_or_is_woken() {
    with_ring(|mut writer, reader| {
        let shared = Arc::new((WaitFlag::default(), Bell::default()));
        let theirs = shared.clone();
        let sender = thread::spawn(move || {
            push(&mut writer, 8).unwrap();
            signal(&theirs.0, &theirs.1)
        });
        let (flag, bell) = &*shared;
        bell.set_asleep(true);
        flag.park(1);
        fence(SeqCst);
        let seen = reader.has_frame();
        assert!(sender.join().unwrap() || seen);
    });
}

#[test]
fn a_frame_on_a_link_parked_long_ago_rings_the_bell_or_wakes() {
    with_ring(|mut writer, reader| {
        let shared = Arc::new((WaitFlag::default(), Bell::default()));
        let (flag, bell) = &*shared;
        flag.park(4);
        let theirs = shared.clone();
        let sender = thread::spawn(move || {
            push(&mut writer, 8).unwrap();
            signal(&theirs.0, &theirs.1)
        });
        bell.set_asleep(true);
        fence(SeqCst);
        let rung = bell.is_rung();
        if rung {
            assert_eq!(bell.answer(), 4);
            assert!(!flag.is_set() && reader.has_frame());
        }
        assert!(sender.join().unwrap() || rung);
    });
}

#[test]
fn a_writer_that_goes_to_sleep_finds_room_or_is_woken() {
    with_ring(|mut writer, mut reader| {
        while push(&mut writer, 8).is_ok() {}
        assert!(writer.is_blocked());
        let shared = Arc::new((WaitFlag::default(), Bell::default()));
        let theirs = shared.clone();
        let receiver = thread::spawn(move || {
            reader.try_pop(&mut no_buffers(), |_, _| ()).unwrap();
            signal(&theirs.0, &theirs.1)
        });
        let (flag, bell) = &*shared;
        flag.park(1);
        bell.set_asleep(true);
        fence(SeqCst);
        let sent = push(&mut writer, 8).is_ok();
        assert!(receiver.join().unwrap() || sent || bell.is_rung());
        assert_eq!(writer.is_blocked(), !sent);
        flag.clear();
    });
}

#[test]
fn lines_that_the_reader_still_owns_are_not_offered_as_free() {
    with_ring(|mut writer, mut reader| {
        push(&mut writer, 128).unwrap();
        assert_eq!(writer.free_lines(100, &no_buffers()).count(), 2);
        push(&mut writer, 128).unwrap();
        assert_eq!(writer.free_lines(100, &no_buffers()).count(), 0);
        assert_eq!(reader.try_pop(&mut no_buffers(), |_, payload| payload.len()), Some(128));
    });
}

#[test]
fn looking_at_a_frame_leaves_it_in_the_ring() {
    with_ring(|mut writer, mut reader| {
        assert_eq!(reader.peek(), None);
        push(&mut writer, 8).unwrap();
        reader.prefetch(1);
        let header = reader.peek();
        assert_eq!(reader.try_pop(&mut no_buffers(), |header, _| header), header);
        assert_eq!(reader.peek(), None);
    });
}
