//! Takes an error to the right error handler.

use std::cell::Cell;
use std::ffi::c_int;

use ferrule::comm::Comm;
use ferrule::errhandler::ErrorHandler;
use ferrule::error::{Error, Result};
use ferrule::{error, runtime};

use crate::abi::{Abi, Raw};
use crate::bind::tool::event;
use crate::code;
use crate::handle::{self, Held, Kind, Object};

/// A handler, and the handle that it is called with.
type Recipient = (ErrorHandler, usize);

/// The object whose error handler hears of a failure. It is looked up only then, so it may be stale.
#[derive(Clone, Copy)]
pub struct Owner {
    handle: usize,
    find: fn(usize) -> Option<Recipient>,
}

thread_local! {
    static BLAMED: Cell<Option<Owner>> = const { Cell::new(None) };
}

impl Owner {
    pub const NOBODY: Self = Self { handle: 0, find: |_| None };

    #[inline(always)]
    pub fn of<A: Abi, T: Object>(handle: usize) -> Self {
        let find = |handle| match handle::get::<A, T>("", handle) {
            Ok(object) => Some((object.error_handler()?, handle)),
            Err(_) => Some((T::default_error_handler()?, A::null(T::KIND))),
        };
        Self { handle, find }
    }

    pub fn null<A: Abi, T: Object>() -> Self {
        Self::of::<A, T>(A::null(T::KIND))
    }

    /// For a call that makes a `T`, and is given the handler for it.
    pub fn unborn<A: Abi, T: Object>(errhandler: usize) -> Self {
        let find = |errhandler| {
            let handler = handle::get::<A, ErrorHandler>("", errhandler).ok()?;
            Some((handler.clone(), A::null(T::KIND)))
        };
        Self { handle: errhandler, find }
    }

    /// Has the error that this call is about to return go here. It is for calls that take an array
    /// of requests, whose row cannot tell.
    #[cold]
    pub fn blame(self) {
        BLAMED.set(Some(self));
    }
}

/// What an entry point returns.
#[inline(always)]
pub fn conclude<A: Abi>(function: &'static str, owner: Owner, result: Result<()>) -> c_int {
    match result {
        Ok(()) => A::SUCCESS,
        Err(error) => raise::<A>(function, owner, error),
    }
}

/// As [`conclude`], for a call that frees the handle at `place`. A failure that has ended the
/// object frees the handle too, but only after the object's own error handler has seen it.
///
/// # Safety
/// `place` is null or valid.
pub unsafe fn conclude_freeing<A: Abi, T: Object, H: Raw>(
    function: &'static str,
    owner: Owner,
    result: Result<()>,
    place: *mut H,
) -> c_int {
    let Err(error) = result else { return A::SUCCESS };
    // SAFETY: the caller promised.
    let (held, bits) = unsafe { (Held::<A, T, H>::new("", place).ok(), handle::peek(place)) };
    let ended = held.filter(|held| held.get_to_free().is_ok_and(|it| it.is_ended_by(&error)));
    let code = raise::<A>(function, owner, error);
    // The handler may have freed it, or put another handle in its place.
    // SAFETY: as above.
    if let Some(held) = ended.filter(|_| unsafe { handle::peek(place) } == bits) {
        held.release();
    }
    code
}

#[cold]
#[inline(never)]
fn raise<A: Abi>(function: &str, owner: Owner, error: Error) -> c_int {
    let (code, detail) = (code::of::<A>(&error), format!("{function}: {error}"));
    code::remember(code, &detail);
    let owner = BLAMED.take().unwrap_or(owner);
    event::raise::<A>(event::ERROR, code);
    let (handler, handle) = (owner.find)(owner.handle).unwrap_or_else(last_resort::<A>);
    invoke::<A>(&handler, handle, code, &detail);
    code
}

/// Calls `handler`, which belongs to `handle`. `detail` is shown if that ends the job.
pub fn invoke<A: Abi>(handler: &ErrorHandler, handle: usize, code: c_int, detail: &str) {
    // An exit status has 8 bits, and must not read as success.
    let status = u8::try_from(code).unwrap_or(u8::MAX).max(1).into();
    let message = || format!("{detail} ({})", code::label::<A>(code));
    match handler {
        ErrorHandler::Fatal => runtime::abort(status, &message()),
        ErrorHandler::Abort => abort::<A>(handle, status, &message()),
        ErrorHandler::Return => {}
        ErrorHandler::User(user) => user.call(handle, code),
    }
}

/// Ends the processes of a communicator, or the whole job if `handle` is none. It works at any time.
pub fn abort<A: Abi>(handle: usize, code: c_int, message: &str) -> ! {
    match ferrule::ulfm::is_on().then(|| handle::get::<A, Comm>("", handle)) {
        Some(Ok(comm)) => comm.abort(code, message),
        _ => runtime::abort(code, message),
    }
}

/// Errors that concern no object go to `MPI_COMM_SELF` since MPI 4.0, and went to `MPI_COMM_WORLD`
/// before. Programs of either age have set the handler of the one that they expect.
fn last_resort<A: Abi>() -> Recipient {
    let [_null, world, this] = A::named(Kind::Comm) else { unreachable!("there are three") };
    let mut handlers = [this, world].into_iter().filter_map(|named| {
        Some((handle::get::<A, Comm>("", named.bits()).ok()?.error_handler(), named.bits()))
    });
    let chosen = handlers.find(|(handler, _)| !matches!(handler, ErrorHandler::Fatal));
    chosen.unwrap_or((ErrorHandler::Fatal, this.bits()))
}

/// The error of a function that is only exported.
#[cold]
pub fn missing() -> Error {
    error!(UnsupportedOperation, "Ferrule does not implement this function")
}
