//! The library's own tags. They are negative, so no receive of the user's matches them.
//!
//! The 2^30 from -1000 down belong to `ferrule_collectives`.

/// Of a communicator's `nth` agreement. Any number of them may be under way at once.
pub fn agreement(nth: u32) -> i32 {
    -(3 << 29) - (nth % (1 << 28)) as i32
}

/// Passes a window's memory to the neighbours.
pub const WINDOW: i32 = -101;

/// Pairs the two ends of partitioned communication.
pub const PARTITIONED: i32 = -100;
