//! Settings for collective operations.

use std::path::PathBuf;

use super::Bytes;

settings! {
    /// Compare each collective call among its ranks, and fail if they disagree. It slows them down.
    CHECK: bool = "0";
    /// Algorithms to use wherever they can be, such as `allreduce=ring,bcast=knomial:4`.
    ALGORITHMS: Vec<String> = "";
    /// A file of rows that come before those of the built-in table of collective algorithms.
    COLLECTIVE_TABLE: Option<PathBuf> = "";
    /// Long reductions go in segments of this size, and pipelines in eighths of it.
    COLLECTIVE_SEGMENT: Bytes = "512K";
}
