//! How a long payload gets into a ring.
//!
//! Ordinary stores are best for a reader that shares a cache with us. For a distant one, each must
//! first take its line back from the reader, and stores that go straight to memory are faster.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

use ferrule_datatype::memory;

use crate::race::{Race, Turn, Way};

/// Below this, waiting for stores to reach memory costs more than it can save.
pub const WORTH_A_CHOICE: usize = 2 << 10;

/// A race for each doubling of the length.
#[derive(Default)]
pub struct Stores([Race; 4]);

impl Stores {
    /// True if the next payload is likely to go through the cache, untimed.
    pub fn copy(&mut self, from: &[u8], to: &mut [u8]) -> bool {
        let class = (from.len() / WORTH_A_CHOICE).ilog2() as usize;
        let race = &mut self.0[class.min(self.0.len() - 1)];
        let turn = race.next_turn();
        let start = matches!(turn, Turn::Timed(_)).then(Instant::now);
        match turn.way() {
            Way::Usual => memory::copy_slice(from, to),
            Way::Other => memory::copy_past_cache(from, to),
        }
        if let Some(start) = start {
            // The stores count only once they are done.
            fence(SeqCst);
            race.record(turn.way(), start.elapsed(), from.len());
        }
        turn == Turn::Winner(Way::Usual)
    }
}
