//! Sessions and their process sets.

use ferrule::errhandler::{ErrorHandler, Subject};
use ferrule::error;
use ferrule::error::Result;
use ferrule::session::Session;

entry_points!("session");

fn open(handler: &ErrorHandler) -> Result<Session> {
    handler.check_suits(Subject::Session)?;
    crate::profile::declare_entry_points();
    let session = Session::open()?;
    session.set_error_handler(handler.clone())?;
    Ok(session)
}

pub fn nth_set(n: usize) -> Result<&'static str> {
    let sets = Session::PROCESS_SETS;
    sets.get(n).copied().ok_or_else(|| error!(Arg, "n is {n}, but there are {} sets", sets.len()))
}
