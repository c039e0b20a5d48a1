use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Operation, Runs, Scheduler, Waker};
use crate::error::Error;

/// Counts its polls, and ends only if it is aborted.
struct Counted {
    polls: Arc<AtomicUsize>,
    is_aborted: bool,
}

impl Operation for Counted {
    type Output = ();

    fn poll(&mut self, _: Option<Waker>) -> Option<()> {
        self.polls.fetch_add(1, Relaxed);
        self.is_aborted.then_some(())
    }

    fn abort(&mut self, _: Error) {
        self.is_aborted = true;
    }
}

fn spawn(scheduler: &mut Scheduler, runs: Runs) -> (Waker, impl Fn() -> usize + use<>) {
    let polls = Arc::<AtomicUsize>::default();
    let operation = Counted { polls: polls.clone(), is_aborted: false };
    (scheduler.spawn(Box::new(operation), runs), move || polls.load(Relaxed))
}

/// Whether anything moved.
fn pass(scheduler: &mut Scheduler, background_only: bool) -> bool {
    let Some(mut batch) = scheduler.take_ready(background_only) else { return false };
    let moved = batch.run();
    assert!(!scheduler.put_back(batch));
    moved
}

fn end(scheduler: &mut Scheduler, waker: Waker) {
    scheduler.abort(waker, Error::System("enough".into()));
    assert!(pass(scheduler, false));
}

#[test]
fn an_idle_operation_is_not_polled() {
    let scheduler = &mut Scheduler::default();
    let [(_, idle), (waker, woken)] = [(); 2].map(|()| spawn(scheduler, Runs::InCalls));
    assert!(pass(scheduler, false));
    for _ in 0..10 {
        assert!(!scheduler.has_ready());
        scheduler.wake(waker);
        scheduler.wake(waker);
        assert!(scheduler.has_ready() && pass(scheduler, false));
    }
    assert_eq!((idle(), woken()), (1, 11));
}

#[test]
fn a_wake_during_a_poll_is_kept_and_other_operations_go_on() {
    let scheduler = &mut Scheduler::default();
    let (waker, polls) = spawn(scheduler, Runs::InCalls);
    let mut batch = scheduler.take_ready(false).unwrap();
    scheduler.wake(waker);
    let (_, other) = spawn(scheduler, Runs::InCalls);
    assert!(pass(scheduler, false));
    assert_eq!((polls(), other()), (0, 1));
    batch.run();
    assert!(scheduler.put_back(batch) && pass(scheduler, false));
    assert_eq!(polls(), 2);
}

#[test]
fn a_stale_waker_does_not_reach_the_next_operation_in_its_slot() {
    let scheduler = &mut Scheduler::default();
    let (mut stale, _) = spawn(scheduler, Runs::InCalls);
    end(scheduler, stale);
    // More than the generations of a slot.
    for _ in 0..600 {
        let (waker, polls) = spawn(scheduler, Runs::InCalls);
        pass(scheduler, false);
        scheduler.abort(stale, Error::System("stale".into()));
        assert!(!scheduler.has_ready());
        end(scheduler, waker);
        assert_eq!((waker.slot(), polls()), (0, 2));
        stale = waker;
    }
    assert_eq!(size_of::<Option<Waker>>(), 4);
}

#[test]
fn the_service_thread_gets_only_background_operations() {
    let scheduler = &mut Scheduler::default();
    let (_, in_calls) = spawn(scheduler, Runs::InCalls);
    assert!(!scheduler.has_background());
    let (waker, in_background) = spawn(scheduler, Runs::InBackground);
    assert!(scheduler.has_background() && pass(scheduler, true));
    assert_eq!((in_calls(), in_background()), (0, 1));
    end(scheduler, waker);
    assert_eq!((in_calls(), in_background()), (1, 2));
    assert!(!scheduler.has_background());
}

#[test]
fn a_poll_on_each_pass_is_no_movement_and_misses_no_pass() {
    let scheduler = &mut Scheduler::default();
    let (waker, polls) = spawn(scheduler, Runs::InCalls);
    pass(scheduler, false);
    scheduler.wake_on_each_pass(waker);
    assert!(scheduler.has_ready() && !pass(scheduler, false) && !scheduler.has_ready());
    assert_eq!(polls(), 2);

    scheduler.wake_on_each_pass(waker);
    let batch = scheduler.take_ready(false).unwrap();
    assert!(scheduler.has_ready() && scheduler.take_ready(false).is_none());
    assert!(scheduler.put_back(batch));
}

#[test]
fn a_deadline_wakes_once_and_ends_with_its_operation() {
    let scheduler = &mut Scheduler::default();
    let (waker, polls) = spawn(scheduler, Runs::InCalls);
    pass(scheduler, false);
    let later = Instant::now() + Duration::from_secs(3600);
    scheduler.wake_at(waker, later);
    assert!(!pass(scheduler, false));
    scheduler.wake_at(waker, Instant::now());
    assert!(scheduler.has_ready() && pass(scheduler, false));
    assert_eq!((polls(), scheduler.deadline()), (2, None));

    scheduler.wake_at(waker, later);
    assert_eq!(scheduler.deadline(), Some(later));
    end(scheduler, waker);
    assert!(scheduler.deadline().is_none() && !scheduler.has_ready());
}
