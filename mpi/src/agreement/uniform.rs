//! Agreeing on an argument that must be the same on every rank.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};

use crate::bail;
use crate::error::Result;

/// The values of consecutive ranks, in constant size.
#[derive(Serialize, Deserialize)]
pub(crate) struct Uniform<T> {
    /// The lowest rank, and its value.
    first: (u32, T),
    /// The lowest rank that has another value.
    other: Option<(u32, T)>,
}

impl<T: PartialEq + Debug> Uniform<T> {
    pub fn new(rank: u32, value: T) -> Self {
        Self { first: (rank, value), other: None }
    }

    pub fn merge(self, higher: Self) -> Self {
        let other = if higher.first.1 == self.first.1 { higher.other } else { Some(higher.first) };
        Self { first: self.first, other: self.other.or(other) }
    }

    /// Fails unless all ranks gave the same for `what`.
    pub fn into_value(self, what: &str) -> Result<T> {
        let Self { first: (first, value), other } = self;
        if let Some((rank, other)) = other {
            bail!(NotSame, "{what} is {value:?} on rank {first}, but {other:?} on rank {rank}");
        }
        Ok(value)
    }
}
