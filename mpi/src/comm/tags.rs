//! The library's own tags. They are negative, so no receive of the user's matches them.

/// Collectives number their calls from here down.
pub const FIRST_COLLECTIVE: i32 = -1000;
