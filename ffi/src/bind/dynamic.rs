//! Ports, published names and spawning.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Once};

use ferrule::comm::Comm;
use ferrule::dynamic::{self, Command, Port, PortName};
use ferrule::error::Result;
use ferrule::info::Info;
use ferrule::{bail, error, runtime};
use ferrule_engine::Lock;

use super::info::hints;
use crate::abi::Abi;
use crate::argument::{self, text};

entry_points!("dynamic");

/// C knows a port only by its name.
static PORTS: Lock<Vec<Arc<Port>>> = Lock::new(Vec::new());

fn open_port(info: &Info) -> Result<String> {
    let port = Arc::new(Port::open(info)?);
    static CLOSE_AT_FINALIZE: Once = Once::new();
    CLOSE_AT_FINALIZE.call_once(|| {
        runtime::at_finalize(|| {
            PORTS.lock().clear();
            Ok(())
        });
    });
    PORTS.lock().push(port.clone());
    Ok(port.name().to_string())
}

fn find_port(name: &str) -> Result<Arc<Port>> {
    let name: PortName = name.parse()?;
    let port = PORTS.lock().iter().find(|port| *port.name() == name).cloned();
    port.ok_or_else(|| error!(Port, "port_name is closed, or was opened by another process"))
}

fn close_port(name: &str) -> Result<()> {
    let port = find_port(name)?;
    PORTS.lock().retain(|other| !Arc::ptr_eq(other, &port));
    // Another thread may hold it in an accept.
    port.close();
    Ok(())
}

fn checked_root(root: c_int) -> Result<u32> {
    u32::try_from(root).map_err(|_| error!(Root, "root is {root}, which is negative"))
}

fn join(fd: c_int) -> Result<Comm> {
    runtime::check_world_model()?;
    if fd < 0 {
        bail!(Arg, "fd is {fd}, which is no socket");
    }
    // SAFETY: the program keeps the socket open during the call. A closed one only makes it fail.
    Comm::join(unsafe { BorrowedFd::borrow_raw(fd) })
}

fn spawn<A: Abi>(
    comm: &Comm,
    root: c_int,
    codes: *mut c_void,
    commands: impl FnOnce() -> Result<Vec<Command>>,
) -> Result<Comm> {
    let mut next = std::ptr::NonNull::new(codes.cast::<c_int>());
    comm.spawn_reporting(checked_root(root)?, commands, |started| {
        // SAFETY: unless it is MPI_ERRCODES_IGNORE, the array has a place for each process.
        next = next.map(|code| unsafe {
            code.write(if started { A::SUCCESS } else { A::ERR_SPAWN });
            code.add(1)
        });
    })
}

/// `argv` is the argument of that name: null, or strings up to a null.
fn one_command(program: &Path, argv: *mut c_void, count: usize, info: Option<&Info>) -> Command {
    let mut args = Vec::new();
    let argv = argv.cast::<*const c_char>();
    // SAFETY: the standard obliges the program to pass such a list.
    unsafe {
        while !argv.is_null() && !argv.add(args.len()).read().is_null() {
            let arg = CStr::from_ptr(argv.add(args.len()).read());
            args.push(OsStr::from_bytes(arg.to_bytes()).to_owned());
        }
    }
    Command { program: program.into(), args, count: count as u32, info: hints(info) }
}

fn commands(
    count: c_int,
    programs: *mut c_void,
    argvs: *mut c_void,
    counts: impl FnOnce(usize) -> Result<Vec<usize>>,
    infos: impl FnOnce(usize) -> Result<Vec<Option<&'static Info>>>,
) -> Result<Vec<Command>> {
    let Ok(len @ 1..) = usize::try_from(count) else {
        bail!(Arg, "count is {count}, but must be at least 1");
    };
    let name = "array_of_commands";
    // SAFETY: at the root, the standard gives this array `count` strings.
    let programs =
        unsafe { argument::array(name, programs.cast(), len, |it| text::path(name, it)) }?;
    let (counts, infos) = (counts(len)?, infos(len)?);
    let argv = |at| match argvs.is_null() {
        true => argvs,
        // SAFETY: unless it is MPI_ARGVS_NULL, this array has `count` lists too.
        false => unsafe { argvs.cast::<*mut c_void>().add(at).read() },
    };
    Ok((0..len).map(|at| one_command(programs[at], argv(at), counts[at], infos[at])).collect())
}
