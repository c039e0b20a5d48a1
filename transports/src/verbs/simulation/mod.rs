//! A simulated RDMA device, which can play races and failures that a lab cannot.
//!
//! This crate's tests step the fabric themselves. Those of other crates, which turn on the feature
//! `simulation`, use a [`Network`], which delivers by itself.

mod datagram;
pub(crate) mod device;
pub(crate) mod fabric;
mod model;
mod network;

pub use self::datagram::Impairment;
pub(crate) use self::device::Simulated;
pub use self::fabric::Cut;
pub use self::model::Model;
pub use self::network::Network;
