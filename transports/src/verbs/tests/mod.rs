//! The verbs transport on a simulated device, which can play races and failures that a lab cannot.

mod cache;
mod cluster;
mod costs;
mod device;
mod fabric;
mod frames;
mod heap;
mod timing;
mod transfers;

pub use self::cluster::OPTIONS;
pub use self::device::{Shared, Simulated};
pub use self::fabric::Model;
