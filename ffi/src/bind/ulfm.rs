//! User-level failure mitigation.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule::comm::Comm;
use ferrule::error::Result;
use ferrule::request::{self, Request};
use ferrule::runtime;

use crate::argument::place;
use crate::handle::Object;

entry_points!("ulfm");

/// A program may poll it.
fn is_revoked(comm: &Comm) -> bool {
    request::progress();
    comm.is_revoked()
}

fn agree(comm: &Comm, flag: &mut c_int) -> Result<()> {
    let agreed = comm.agree(*flag)?;
    *flag = agreed.flag;
    agreed.error.map_or(Ok(()), Err)
}

fn start_agree(comm: &Comm, flag: &'static mut c_int) -> Result<Request> {
    comm.start_agree(*flag, |agreed| *flag = agreed)
}

/// The handle is given out at once, since Fortran's variable for it may be a temporary. Until the
/// request is done it stands for a placeholder, whose error handler the program may set.
fn start_shrink(comm: &Comm) -> Result<(Comm, Request)> {
    let placeholder = runtime::this().split(Some(()), 0)?.expect("it has a colour");
    placeholder.set_error_handler(comm.error_handler())?;
    let early = Arc::new(parking_lot::Mutex::new(None));
    let (held, done) = (placeholder.clone(), early.clone());
    let request = comm.start_shrink(move |shrunk| {
        let mut early = done.lock();
        let Some(handle) = held.alias().get() else { return *early = Some(shrunk) };
        shrunk.set_error_handler(held.error_handler()).expect("it is a communicator's");
        shrunk.alias().set(handle);
        // SAFETY: the program may not use the handle until the request is done.
        unsafe { Comm::table().replace(handle, shrunk) };
    })?;
    let shrunk = early.lock().take();
    Ok((shrunk.unwrap_or(placeholder), request))
}
