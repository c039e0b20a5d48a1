//! Adapts Fortran's arguments for the C entry points. The shims that do so are generated.
//!
//! A status has the same layout in both languages, and a `LOGICAL` is 0 or 1 in an `int`.

mod copies;
pub mod integer;
mod loaded;
pub mod profiling;
pub mod section;
pub mod special;
pub mod text;
