//! The vendors' extensions.

use std::ffi::c_int;

use ferrule::memory::supports_cuda;
use ferrule::request::Request;

use crate::abi::{Abi, Raw};
use crate::{code, handle};

entry_points!("vendor");

const GPU_SUPPORT_CUDA: c_int = 0;

/// It makes no progress. A handle that is no request is not pending either.
fn is_complete<A: Abi>(request: A::Handle) -> bool {
    handle::get::<A, Request>("request", request.bits()).map_or(true, Request::is_done)
}
