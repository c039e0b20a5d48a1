//! MPI as a safe Rust API.

pub mod attribute;
pub mod collective;
pub mod comm;
pub mod datatype;
pub mod dynamic;
pub mod errhandler;
pub mod error;
pub mod file;
pub mod group;
pub mod info;
pub mod memory;
mod notes;
pub mod object;
pub mod op;
pub mod p2p;
pub mod request;
pub mod runtime;
pub mod session;
mod staging;
pub mod topology;
pub mod window;
