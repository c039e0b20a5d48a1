//! Runs the schedules of all ranks of a collective in one process.
//!
//! [`check`] follows symbols in place of data, and [`estimate`] follows time. [`suite`] has the
//! cases that every algorithm must pass, and [`tuner`] writes the default table for many nodes.
//! [`shared`] checks the shared-memory collectives, which are no schedules.
#![forbid(unsafe_code)]

mod cost;
mod execution;
mod proof;
mod scenario;
pub mod shared;
pub mod suite;
pub mod tuner;

pub use self::cost::{Link, Machine, estimate};
pub use self::proof::{check, check_schedules};
pub use self::scenario::Scenario;
