//! Requests and statuses.

mod generalized;
mod several;

use std::ffi::c_int;

use ferrule::error::Result;
use ferrule::request::{Completion, Request, Status};
use ferrule::window::serve_origins;

pub(super) use self::generalized::InC;
use self::generalized::complete;
use self::several::{Call, start_all, wait_all};
use crate::abi::Abi;
use crate::argument::{place, slice};
use crate::handle::{Held, HeldArray};
use crate::status::{Layout, StatusOut};

entry_points!("request");

const REQUESTS: &str = "array_of_requests";
const INDICES: &str = "array_of_indices";

/// `None` for a null or inactive request, which every call treats alike.
#[inline(always)]
fn active(request: Option<&Request>) -> Option<&Request> {
    request.filter(|request| request.is_active())
}

/// Ends a request that is done, and frees its handle unless it is persistent.
#[inline(always)]
fn finish<A: Abi>(held: &Held<A, Request>, request: &Request) -> Result<Completion> {
    Ok(if request.is_persistent() { request.finish_round() } else { held.take()?.finish() })
}

#[inline(always)]
fn set_empty<A: Abi>(status: StatusOut<A>) {
    status.set(&Status::default());
    status.set_error(A::SUCCESS);
}

#[inline(always)]
fn wait<A: Abi>(held: &Held<A, Request>, status: StatusOut<A>) -> Result<()> {
    if held.is_trivial() {
        held.clear();
        set_empty(status);
        return Ok(());
    }
    let Some(request) = active(held.get_optional()?) else {
        serve_origins();
        set_empty(status);
        return Ok(());
    };
    request.wait_unless_suspended()?;
    status.report(finish(held, request)?)
}

#[inline(always)]
fn test<A: Abi>(held: &Held<A, Request>, flag: &mut c_int, status: StatusOut<A>) -> Result<()> {
    let done = held.get_optional()?.is_none_or(Request::test);
    *flag = done.into();
    if done { wait(held, status) } else { check_not_suspended(held.get()?) }
}

#[inline]
fn check_not_suspended(request: &Request) -> Result<()> {
    request.suspension().map_or(Ok(()), Err)
}

fn get_status<A: Abi>(
    request: Option<&Request>,
    flag: &mut c_int,
    status: StatusOut<A>,
) -> Result<()> {
    serve_origins();
    let done = request.is_none_or(Request::test);
    *flag = done.into();
    match active(request) {
        Some(request) if done => status.report(request.peek())?,
        Some(request) => check_not_suspended(request)?,
        None => set_empty(status),
    }
    Ok(())
}

fn free<A: Abi>(held: &Held<A, Request>) -> Result<()> {
    if held.get()?.as_generalized().is_some_and(|generalized| !generalized.abandon()) {
        // The program has a copy of the handle, to complete the request with.
        held.clear();
        return Ok(());
    }
    held.take()?.free()
}

fn set_len(status: &mut impl Layout, len: usize) {
    status.update(|fields| fields.len = len);
}
