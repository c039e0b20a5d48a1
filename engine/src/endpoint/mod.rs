//! What we keep for each process that we talk to, whatever its job.
//!
//! An *endpoint* is one ordered stream of frames each way. Its *link* carries them, and may be
//! closed and replaced; its *paths* move data from buffer to buffer beside the link.

mod closing;
mod handover;
mod link;
mod links;
mod parked;
mod queue;
mod resend;
mod state;
mod table;

pub use self::link::{Need, Trouble};
pub use self::links::{Leaving, Links};
pub use self::queue::{Message, Outgoing, SendMode};
pub use self::state::{Endpoint, LinkEnd, Status, Step};
pub use self::table::Endpoints;
