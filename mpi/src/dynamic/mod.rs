//! Jobs that meet: ports, published names and spawning.
//!
//! No launcher takes part in a meeting, so jobs meet alike under all of them. Spawning is a port,
//! a launch and an accept.

mod meeting;
mod names;
mod port;
mod soft;
mod spawn;

pub use self::names::{lookup, publish, unpublish};
pub use self::port::{Port, PortName};
pub use self::spawn::{Command, parent};
pub(crate) use self::spawn::{forget_parent, is_spawned, join_parent};
