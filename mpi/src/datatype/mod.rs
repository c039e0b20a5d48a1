//! datatype.
