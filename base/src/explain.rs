//! System errors in words.

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

/// An I/O error in words, with the fix where there is a usual one.
pub fn explain(error: &std::io::Error) -> String {
    match (error.raw_os_error().map(Errno::from_raw), getrlimit(Resource::RLIMIT_NOFILE)) {
        (Some(Errno::EMFILE), Ok((limit, _))) => format!(
            "the process has used up its {limit} file descriptors; raise the limit with `ulimit -n`"
        ),
        _ => error.to_string(),
    }
}
