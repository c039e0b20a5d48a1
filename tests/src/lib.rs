//! Runs jobs against an installed tree. `docs/testing.md` shows how to write a test.
//!
//! A failure here is a test's failure, so these functions panic.

mod adapter;
mod install;
mod job;
mod outcome;
mod program;
mod running;

pub use adapter::ADAPTERS;
pub use install::{need, optimised_prefix, prefix, prefix_with_all_abis, root};
pub use job::{Job, mpiexec};
pub use outcome::Outcome;
pub use program::{Program, compile, simulated_cuda};
pub use running::Running;

/// Ends a test that cannot run here. `make test` reports the reason and does not count the test.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {{
        eprintln!("skipped: {}", format_args!($($reason)+));
        return;
    }};
}

/// Skips a test unless it runs as root, as one that uses the Slurm lab must.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::is_root() {
            $crate::skip!("needs root");
        }
    };
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
