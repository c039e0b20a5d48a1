//! The library's own tags. They are negative, so no receive of the user's matches them.
//!
//! Those from -1000 down belong to `ferrule_collectives`, and -2 is the engine's `AGREEMENT_TAG`.

/// Passes a window's memory to the neighbours.
pub const WINDOW: i32 = -101;

/// Pairs the two ends of partitioned communication.
pub const PARTITIONED: i32 = -100;
