//! How a file is opened.

use serde::{Deserialize, Serialize};

use crate::bail;
use crate::error::Result;

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// MPI's `amode`. Start from one of the constants, as in `Mode { append: true, ..Mode::WRITE }`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mode {
    /// Reading is allowed.
    pub read: bool,
    /// Writing is allowed.
    pub write: bool,
    /// Create the file if it is missing.
    pub create: bool,
    /// With `create`, fail if the file exists.
    pub exclusive: bool,
    /// Delete the file when it is closed.
    pub delete_on_close: bool,
    /// A promise that nothing else has the file open.
    pub unique_open: bool,
    /// Only the shared pointer is used, and never moved back.
    pub sequential: bool,
    /// The pointers start at the end of the file.
    pub append: bool,
}

impl Mode {
    /// Reads a file that exists.
    pub const READ: Self = Self { read: true, write: false, create: false, ..Self::WRITE };
    /// Reads and writes a file, which is created if it is missing.
    pub const READ_WRITE: Self = Self { read: true, ..Self::WRITE };
    /// Writes a file, which is created if it is missing.
    pub const WRITE: Self = Self {
        read: false,
        write: true,
        create: true,
        exclusive: false,
        delete_on_close: false,
        unique_open: false,
        sequential: false,
        append: false,
    };

    pub(super) fn check(self) -> Result<()> {
        let problem = match (self.read, self.write) {
            (false, false) => "allows neither reading nor writing",
            (true, false) if self.create || self.exclusive => {
                "combines MPI_MODE_RDONLY with MPI_MODE_CREATE or MPI_MODE_EXCL"
            }
            (true, true) if self.sequential => "combines MPI_MODE_RDWR with MPI_MODE_SEQUENTIAL",
            _ => return Ok(()),
        };
        bail!(Amode, "amode {problem}")
    }
}
