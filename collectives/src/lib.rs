//! Collective operations.
//!
//! A [`Call`] is one rank's arguments. Its [`Shape`] picks an algorithm from the [`Table`], which
//! writes a schedule: the sends, receives, copies and reductions of that rank. [`Collectives`]
//! keeps a communicator's schedules, and runs them at once, in the background, or many times.
//!
//! A blocking call within a node may go through shared memory instead.
//!
//! All data is handled in packed form, so an algorithm knows nothing of datatypes.

mod algorithms;
mod call;
mod error;
mod placement;
mod pool;
mod reduction;
mod run;
pub mod schedule;
mod select;
mod shape;
pub mod shared;

pub use self::algorithms::schedule;
pub use self::call::{Call, Data};
pub use self::error::Error;
pub use self::placement::Placement;
pub use self::reduction::{Operator, Reducer, UserFunction};
pub use self::run::{Collectives, Nonblocking, Site};
pub use self::select::{Algorithm, Family, Query, Table, Tuning};
pub use self::shape::{Collective, Neighbours, Root, Seat, Shape, Sizes};
