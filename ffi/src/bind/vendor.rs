//! The vendors' extensions.

use ferrule::request::Request;

use crate::abi::{Abi, Raw};
use crate::{code, handle};

entry_points!("vendor");

/// It makes no progress. A handle that is no request is not pending either.
fn is_complete<A: Abi>(request: A::Handle) -> bool {
    handle::get::<A, Request>("request", request.bits()).map_or(true, Request::is_done)
}
