//! MPI-IO.

mod datarep;

use std::ffi::c_int;
use std::io::SeekFrom;

use ferrule::bail;
use ferrule::datatype::Datatype;
use ferrule::errhandler::ErrorHandler;
use ferrule::error::{Class, Error, Result};
use ferrule::file::Direction::{self, Read, Write};
use ferrule::file::Position::{self, At, Individual, Shared};
use ferrule::file::{Access, Data, File, Mode, Representation, View};
use ferrule::object::Alias;

pub(super) use self::datarep::register;
use super::info::hints;
use crate::abi::Abi;
use crate::argument::number::natural;
use crate::argument::{Address, choose};
use crate::handle::Object;
use crate::kind;

entry_points!("file");

impl Object for File {
    kind!(File, File);

    fn alias(&self) -> Option<&Alias> {
        Some(self.alias())
    }

    fn is_ended_by(&self, _: &Error) -> bool {
        self.is_closed()
    }

    fn error_handler(&self) -> Option<ErrorHandler> {
        Some(self.error_handler())
    }

    fn default_error_handler() -> Option<ErrorHandler> {
        Some(Self::default_error_handler())
    }
}

fn mode_of<A: Abi>(amode: c_int) -> Result<Mode> {
    let has = |bits| amode & bits != 0;
    let mode = Mode {
        read: has(A::MODE_RDONLY | A::MODE_RDWR),
        write: has(A::MODE_WRONLY | A::MODE_RDWR),
        create: has(A::MODE_CREATE),
        exclusive: has(A::MODE_EXCL),
        delete_on_close: has(A::MODE_DELETE_ON_CLOSE),
        unique_open: has(A::MODE_UNIQUE_OPEN),
        sequential: has(A::MODE_SEQUENTIAL),
        append: has(A::MODE_APPEND),
    };
    if amode_of::<A>(mode) != amode {
        let rule = "exactly one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY";
        bail!(Amode, "amode is {amode:#x}, but must have {rule}, and only the modes of files");
    }
    Ok(mode)
}

fn amode_of<A: Abi>(mode: Mode) -> c_int {
    let flags = [
        (!mode.write, A::MODE_RDONLY),
        (mode.write && !mode.read, A::MODE_WRONLY),
        (mode.write && mode.read, A::MODE_RDWR),
        (mode.create, A::MODE_CREATE),
        (mode.exclusive, A::MODE_EXCL),
        (mode.delete_on_close, A::MODE_DELETE_ON_CLOSE),
        (mode.unique_open, A::MODE_UNIQUE_OPEN),
        (mode.sequential, A::MODE_SEQUENTIAL),
        (mode.append, A::MODE_APPEND),
    ];
    flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, bit)| bit).sum()
}

fn view_of<A: Abi>(
    file: &File,
    disp: i64,
    etype: &Datatype,
    filetype: &Datatype,
    datarep: &str,
) -> Result<View> {
    let representation = for_all(file, || Representation::named(datarep))?;
    let displacement = if disp == A::DISPLACEMENT_CURRENT {
        file.current_displacement()?
    } else {
        for_all(file, || natural("disp", disp))?
    };
    Ok(View { displacement, etype: etype.clone(), filetype: filetype.clone(), representation })
}

/// Converts an argument of a collective call. If it is bad, the call fails on all processes.
fn for_all<T>(file: &File, convert: impl FnOnce() -> Result<T>) -> Result<T> {
    convert().map_err(|error| file.decline(error))
}

fn target<A: Abi>(offset: i64, whence: c_int) -> Result<SeekFrom> {
    if whence == A::SEEK_SET {
        return Ok(SeekFrom::Start(natural("offset", offset)? as u64));
    }
    let relative = [(A::SEEK_CUR, SeekFrom::Current(offset)), (A::SEEK_END, SeekFrom::End(offset))];
    choose("whence", whence, Class::Arg, &relative)
}

fn at(offset: i64) -> Result<Position> {
    natural("offset", offset).map(At)
}

fn access(
    direction: Direction,
    position: Position,
    buf: Address,
    count: usize,
    datatype: &Datatype,
) -> Result<Access> {
    // Its refusals name the argument.
    buf.buffer(count, datatype)?;
    // SAFETY: an `Address` is valid for the call's count and datatype until the access has ended.
    let data = unsafe { Data::new(buf.pointer(), count, datatype) }?;
    Ok(Access { direction, position, data })
}
