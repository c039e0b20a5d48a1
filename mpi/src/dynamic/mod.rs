//! dynamic.
