//! Why a layout cannot be built.

use crate::MAX_DEPTH;

/// A constructor's refusal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A size or displacement is beyond the address space.
    #[error("the datatype's size or extent does not fit in 63 bits")]
    Overflow,
    /// More than [`MAX_DEPTH`] constructors are nested.
    #[error("datatypes nest at most {MAX_DEPTH} deep")]
    TooDeep,
    /// The dimensions of a subarray or distributed array contradict each other.
    #[error("dimension {dimension}: {problem}")]
    Dimension {
        /// Counted from 0, in the order given.
        dimension: usize,
        /// What is wrong, with the values.
        problem: String,
    },
}
