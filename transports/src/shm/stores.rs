//! How a long payload gets into shared memory.
//!
//! Ordinary stores are best for a reader that shares a cache with us. For a distant one, each must
//! first take its line back from the reader, and stores that go straight to memory are faster.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

use ferrule_datatype::{Buffer, memory};

use crate::race::{Race, Turn, Way};

/// Below this, waiting for stores to reach memory costs more than it can save.
const WORTH_A_CHOICE: usize = 2 << 10;

/// A race for each doubling of the length.
#[derive(Default)]
pub struct Stores([Race; 4]);

impl Stores {
    /// Fills `room` from `offset` in `data`. True if the next payload is likely to go through the
    /// cache, untimed.
    #[inline(always)]
    pub fn pack(&mut self, data: &Buffer, offset: usize, room: &mut [u8]) -> bool {
        match data.bytes() {
            Some(bytes) if room.len() >= WORTH_A_CHOICE => {
                self.copy(&bytes[offset..][..room.len()], room)
            }
            _ => {
                data.pack(offset, room);
                true
            }
        }
    }

    fn copy(&mut self, from: &[u8], to: &mut [u8]) -> bool {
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
