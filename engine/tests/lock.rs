//! A test binary of its own, since whether locks lock is a property of the process.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ferrule_engine::{Lock, allow_threads, is_threaded, serialize_threads};

#[test]
fn a_thread_that_turns_locking_on_waits_for_the_holder_of_a_cell() {
    let lock = Lock::new(0);
    // SAFETY: no guard exists, and the second thread allows threads before it takes the lock.
    unsafe { serialize_threads() };
    let (allowed, was_allowed) = mpsc::channel();
    thread::scope(|scope| {
        let mut held = lock.lock();
        let second = scope.spawn(|| {
            allow_threads();
            allowed.send(()).unwrap();
            *lock.lock()
        });
        was_allowed.recv().unwrap();
        thread::sleep(Duration::from_millis(50));
        *held = 1;
        drop(held);
        assert_eq!(second.join().unwrap(), 1);
    });
    // SAFETY: no guard exists, and locks are on for good.
    unsafe { serialize_threads() };
    assert!(is_threaded());
}
