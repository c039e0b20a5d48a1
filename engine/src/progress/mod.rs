//! How threads wait, and how the service thread stands in for a program that computes.
//!
//! Any number of threads may wait. Each spins for itself. Of those that sleep, the first is the
//! *leader*: it arms the transports and waits in the kernel, and the others wait for it. Whoever
//! changes something while any of them sleeps wakes them all.

mod background;
mod backoff;
mod sleepers;
mod wakeup;

pub use self::background::Background;
pub use self::backoff::{Backoff, Contention, Idle, Next};
pub use self::sleepers::Sleepers;
pub use self::wakeup::{Wakeup, look_again_at, take_deadline};
