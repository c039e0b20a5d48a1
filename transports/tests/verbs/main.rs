//! The verbs transport on a simulated device, which can play races and failures that a lab cannot.

mod cache;
mod cluster;
mod costs;
mod device;
mod fabric;
mod frames;
mod heap;
mod transfers;
