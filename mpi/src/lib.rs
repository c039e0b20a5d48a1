//! MPI as a safe Rust API.
//!
//! ```no_run
//! ferrule::run(|world| {
//!     if world.rank() == 0 {
//!         world.send(&[1.5, 2.5], 1, 7)?;
//!     } else if world.rank() == 1 {
//!         let (values, _) = world.receive_vec::<f64>(0, 7)?;
//!         println!("rank 0 sent {values:?}");
//!     }
//!     Ok(world.barrier()?)
//! });
//! ```
//!
//! [`run`] hands out the first [`Comm`], whose methods do most of the work. They move slices of
//! [`Equivalent`] types. Every object is a handle that is cheap to clone, and every failure is an
//! [`Error`] with one of MPI's classes.
//!
//! The C and Fortran libraries are thin layers over this crate, so all of MPI is here. Calls that
//! have no form for slices take a [`datatype::Buffer`], and making one of those is `unsafe`.

mod agreement;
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
pub mod ulfm;
pub mod window;

pub use self::comm::Comm;
pub use self::datatype::{Datatype, Equivalent};
pub use self::error::{Error, Result};
pub use self::file::File;
pub use self::group::Group;
pub use self::info::Info;
pub use self::op::Op;
pub use self::request::{Peer, Request, Status};
pub use self::runtime::run;
