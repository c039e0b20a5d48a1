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

/// Scattered data is gathered this much at a time, which the nearest cache holds.
const STAGED: usize = 16 << 10;

/// For scattered and for contiguous data, a race for each doubling of the length.
#[derive(Default)]
pub struct Stores([[Race; 12]; 2]);

impl Stores {
    /// Fills `room` from `offset` in `data`. True if the next payload is likely to go through the
    /// cache, untimed.
    #[inline(always)]
    pub fn pack(&mut self, data: &Buffer, offset: usize, room: &mut [u8]) -> bool {
        if room.len() >= WORTH_A_CHOICE {
            return self.pack_the_faster_way(data, offset, room);
        }
        data.pack(offset, room);
        true
    }

    fn pack_the_faster_way(&mut self, data: &Buffer, offset: usize, room: &mut [u8]) -> bool {
        let races = &mut self.0[usize::from(data.bytes().is_some())];
        let class = (room.len() / WORTH_A_CHOICE).ilog2() as usize;
        let race = &mut races[class.min(races.len() - 1)];
        let turn = race.next_turn();
        let start = matches!(turn, Turn::Timed(_)).then(Instant::now);
        match (turn.way(), data.bytes()) {
            (Way::Usual, _) => data.pack(offset, room),
            (Way::Other, Some(all)) => memory::copy_past_cache(&all[offset..][..room.len()], room),
            (Way::Other, None) => gather_past_cache(data, offset, room),
        }
        if let Some(start) = start {
            // The stores count only once they are done.
            fence(SeqCst);
            race.record(turn.way(), start.elapsed(), room.len());
        }
        turn == Turn::Winner(Way::Usual)
    }
}

#[inline(never)]
fn gather_past_cache(data: &Buffer, offset: usize, room: &mut [u8]) {
    let mut stage = [0; STAGED];
    for (index, part) in room.chunks_mut(STAGED).enumerate() {
        let stage = &mut stage[..part.len()];
        data.pack(offset + index * STAGED, stage);
        memory::copy_past_cache(stage, part);
    }
}
