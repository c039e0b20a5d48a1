//! The shortcuts of sends and receives: values of a named type, straight to or from a link.
//!
//! They refuse nothing. On `None` nothing has happened, and the row's own checks and work follow.
//! Each takes the C arguments of its row, which must be valid as the standard says.

use std::ffi::c_int;
use std::ptr::slice_from_raw_parts_mut;

use ferrule::comm::Comm;
use ferrule::datatype::{Buffer, Datatype};
use ferrule::request::Request;

use crate::abi::{Abi, Raw};
use crate::failure::Owner;
use crate::handle::{Object, TRIVIAL, find};
use crate::status::StatusOut;

#[inline(always)]
pub fn bytes<A: Abi>(buf: *mut u8, count: i64, datatype: A::Handle) -> Option<*mut [u8]> {
    let len = find::<Datatype>(datatype.bits())?.dense_len_on_host(buf, count as usize)?;
    (buf.addr() != A::IN_PLACE).then(|| slice_from_raw_parts_mut(buf, len))
}

#[inline(always)]
pub unsafe fn send<A: Abi>(
    buf: *mut u8,
    count: impl Into<i64>,
    datatype: A::Handle,
    dest: c_int,
    tag: c_int,
    comm: A::Handle,
) -> Option<()> {
    // SAFETY: the program has described these bytes.
    let bytes = unsafe { &*bytes::<A>(buf, count.into(), datatype)? };
    // A negative `dest` becomes a rank that does not exist.
    find::<Comm>(comm.bits())?.try_send(bytes, dest.cast_unsigned(), tag).then_some(())
}

#[inline(always)]
pub unsafe fn start_send<A: Abi>(
    buf: *mut u8,
    count: impl Into<i64>,
    datatype: A::Handle,
    dest: c_int,
    tag: c_int,
    comm: A::Handle,
    request: *mut A::Handle,
) -> Option<()> {
    // SAFETY: the arguments are the program's.
    unsafe {
        let request = request.as_mut()?;
        send::<A>(buf, count, datatype, dest, tag, comm)?;
        *request = Raw::from_bits(TRIVIAL);
    }
    Some(())
}

#[inline(always)]
pub unsafe fn receive<A: Abi>(
    buf: *mut u8,
    count: impl Into<i64>,
    datatype: A::Handle,
    source: c_int,
    tag: c_int,
    comm: A::Handle,
    status: *mut A::Status,
) -> Option<()> {
    // SAFETY: the arguments are the program's.
    let (room, status) =
        unsafe { (&mut *bytes::<A>(buf, count.into(), datatype)?, StatusOut::<A>::of(status)?) };
    let tag = (tag != A::ANY_TAG).then_some(tag);
    status.set(&find::<Comm>(comm.bits())?.try_receive(room, source.cast_unsigned(), tag)?);
    Some(())
}

#[inline(always)]
pub unsafe fn start_receive<A: Abi>(
    buf: *mut u8,
    count: impl Into<i64>,
    datatype: A::Handle,
    source: c_int,
    tag: c_int,
    comm: A::Handle,
    request: *mut A::Handle,
) -> Option<()> {
    let (room, owner) =
        (bytes::<A>(buf, count.into(), datatype)?, Owner::of::<A, Comm>(comm.bits()));
    // SAFETY: the arguments are the program's.
    let (room, request) = unsafe { (Buffer::contiguous(buf, room.len()), request.as_mut()?) };
    let (comm, tag) = (find::<Comm>(comm.bits())?, (tag != A::ANY_TAG).then_some(tag));
    let start = comm.check_receive(source.cast_unsigned(), tag)?;
    *request = Raw::from_bits(Request::table().insert_if_spare(
        owner,
        #[inline(always)]
        || start(room),
    )?);
    Some(())
}
