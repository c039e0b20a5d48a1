//! Where a job's time goes.
//!
//! In each rank the [`recorder`] times the program's MPI calls, and sums them up in a [`Record`]
//! whose size does not grow with the job. One process makes a [`Report`] of all records. It gets
//! them by message if the job ends well, and otherwise from the [`Files`] that the ranks have saved.

mod files;
pub mod record;
pub mod recorder;
mod report;

pub use self::files::Files;
pub use self::record::Record;
pub use self::report::Report;
