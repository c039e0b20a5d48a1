//! The library's own tags. They are negative, so no receive of the user's matches them.

/// Pairs the two ends of partitioned communication.
pub const PARTITIONED: i32 = -100;

/// Collectives number their calls from here down.
pub const FIRST_COLLECTIVE: i32 = -1000;
