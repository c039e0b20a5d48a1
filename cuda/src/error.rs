//! Why a call of the driver failed.

use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;

use ferrule_base::log;

use crate::driver::{self, Status, call};

pub type Result<T> = std::result::Result<T, Error>;

/// A sentence for the user. It names the rank, the GPU and the call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(Arc<String>);

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub call: &'static str,
    pub status: Status,
}

impl Failure {
    #[cold]
    pub fn on(self, device: i32) -> Error {
        let fix = match self.status {
            driver::OUT_OF_MEMORY => "leave some memory free",
            driver::NOT_FOUND => "use a newer driver",
            // The faults of kernels. They last, and every later call reports them.
            700..720 => "look for a fault in the program's kernels with compute-sanitizer",
            _ => "check that the buffer lies within its allocation, and is not freed",
        };
        Error(Arc::new(format!("on GPU {device} of {}, {self}; {fix}", log::whoami())))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = c"an unknown error".as_ptr();
        // SAFETY: it stores a pointer to a constant string, or else fails.
        let name = unsafe {
            let known = call!(cuGetErrorName(self.status, &mut name));
            known.map_or(c"an unknown error", |()| CStr::from_ptr(name)).to_string_lossy()
        };
        write!(f, "{} failed with {name} ({})", self.call.trim_end_matches("_v2"), self.status)
    }
}
