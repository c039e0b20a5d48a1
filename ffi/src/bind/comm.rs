//! Communicators.

use std::ffi::c_int;

use ferrule::comm::{Comm, SplitType};
use ferrule::errhandler::{ErrorHandler, Subject};
use ferrule::error::{Class, Result};
use ferrule::info::Info;
use ferrule::{bail, error};

use super::group::likeness;
use super::info::hints;
use crate::abi::Abi;
use crate::argument::choose;
use crate::argument::text::with_length;

entry_points!("comm");

fn of_inter<T>(answer: Option<T>) -> Result<T> {
    answer.ok_or_else(|| error!(Comm, "comm is an intracommunicator, so it has no remote group"))
}

fn hinted(comm: Comm, info: Option<&Info>) -> Comm {
    comm.set_info(&hints(info));
    comm
}

/// A communicator that has no parent to take its error handler from.
fn parentless<A: Abi>(
    tag: &str,
    info: Option<&Info>,
    handler: &ErrorHandler,
    create: impl FnOnce(&str) -> Result<Option<Comm>>,
) -> Result<Option<Comm>> {
    if tag.len() > A::MAX_STRINGTAG_LEN as usize {
        bail!(Arg, "stringtag has {} bytes, but the limit is {}", tag.len(), A::MAX_STRINGTAG_LEN);
    }
    handler.check_suits(Subject::Comm)?;
    let Some(comm) = create(tag)? else { return Ok(None) };
    comm.set_error_handler(handler.clone())?;
    Ok(Some(hinted(comm, info)))
}

fn decode_split_type<A: Abi>(value: c_int) -> Result<SplitType> {
    let choices = [
        (A::COMM_TYPE_SHARED, SplitType::Shared),
        (A::COMM_TYPE_HW_GUIDED, SplitType::HardwareGuided),
        (A::COMM_TYPE_HW_UNGUIDED, SplitType::HardwareUnguided),
        (A::COMM_TYPE_RESOURCE_GUIDED, SplitType::ResourceGuided),
    ];
    choose("split_type", value, Class::Arg, &choices)
}
