//! The verbs transport on a simulated device, which can play races and failures that a lab cannot.

mod cache;
mod cluster;
mod costs;
mod credits;
mod datagrams;
mod frames;
pub mod heap;
mod models;
mod network;
mod pairing;
mod routes;
mod site;
mod suspend;
mod timing;
mod transfers;

use super::simulation::{device, fabric};

pub use self::cluster::OPTIONS;
pub use self::device::{Shared, Simulated};
pub use self::fabric::Model;
