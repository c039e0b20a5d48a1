//! Agreement and broadcast that outlast the failure of ranks.
//!
//! A [`Member`] is one process's part in one communicator. It does no I/O: its owner gives it
//! messages and failures, and sends what it returns. It needs three things of that owner:
//!
//! - Messages between two live ranks arrive, and in order.
//! - A rank that has been sent a message is reported when it fails. No live rank is.
//! - A process that does not have the communicator answers [`Message::Gone`].

mod agreement;
mod member;
mod message;
mod roster;

pub use self::member::Member;
pub use self::message::{Condition, Message, Number, Value};
