//! One client for each kind of launcher, and the choice among them.

/// Declares a table of C functions that return `int`, and `open` to fill it from a library.
macro_rules! c_functions {
    ($(#[$doc:meta])* struct $table:ident { $($field:ident = $symbol:ident($($argument:ty),*);)* }) => {
        $(#[$doc])*
        struct $table {
            $($field: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)*
        }

        impl $table {
            fn open(path: &std::path::Path) -> std::result::Result<Self, libloading::Error> {
                // Its plug-ins look for its symbols in the global scope.
                let flags = libc::RTLD_LAZY | libc::RTLD_GLOBAL | libc::RTLD_NODELETE;
                // SAFETY: the library is the launcher's client, made to be loaded into ranks. The
                // types are its header's, and `RTLD_NODELETE` keeps the functions in place.
                unsafe {
                    let library = libloading::os::unix::Library::open(Some(path), flags)?;
                    Ok(Self { $($field: *library.get(stringify!($symbol).as_bytes())?,)* })
                }
            }
        }
    };
}

mod pmi1;
mod pmi2;
mod pmix;
mod slurm;
pub(crate) mod socket;

use std::collections::HashMap;
use std::env::var_os;

use ferrule_base::log;

use crate::environment::{PMI_FD, PMI_SIZE, read};
use crate::{Error, Result};

/// Where a process stands in its job.
pub(crate) struct Place {
    pub rank: u32,
    pub size: u32,
    pub app_num: u32,
    pub universe_size: Option<u32>,
}

/// What [`Launcher`](crate::Launcher) needs of a protocol.
pub(crate) trait Client: Send {
    fn put(&mut self, own_rank: u32, key: &str, value: &str) -> Result<()>;
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, rank: u32, key: &str) -> Result<String>;
    /// A number for the node of each rank.
    fn nodes(&mut self, size: u32) -> Option<Vec<u32>>;
    /// Has `message` shown and the job ended. The caller exits next.
    fn abort(&mut self, code: i32, message: &str);
    fn finalize(&mut self) -> Result<()>;
    /// The socket, if the launcher is Ferrule's and so takes the commands of `extension`.
    fn extended(&mut self) -> Option<&mut socket::PmiSocket> {
        None
    }
}

pub(crate) type Greeted = (Place, Box<dyn Client>);

/// The innermost launcher comes first: an `mpiexec` may run inside a Slurm step.
pub(crate) fn detect() -> Result<Greeted> {
    if var_os(PMI_FD).is_some() {
        match read::<String>("PMI_JOBID") {
            Some(job) => pmi2::greet(&job),
            None => pmi1::greet_inherited(),
        }
    } else if let Some(address) = read::<String>("PMI_PORT") {
        pmi1::greet_at(&address)
    } else if var_os("PMIX_NAMESPACE").is_some() {
        pmix::greet()
    } else if let Some(tasks) = slurm::tasks_of_step() {
        slurm::greet(tasks)
    } else {
        greet_nobody()
    }
}

fn greet_nobody() -> Result<Greeted> {
    for name in [PMI_SIZE, "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "MPIRUN_NPROCS"] {
        if let Some(tasks @ 2..) = read(name) {
            return Err(Error::UnknownLauncher { name, tasks });
        }
    }
    let place = Place { rank: 0, size: 1, app_num: 0, universe_size: None };
    Ok((place, Box::new(Singleton::default())))
}

/// The key for stores that all ranks of a job share.
fn ranked(key: &str, rank: u32) -> String {
    format!("{key}-{rank}")
}

/// Turns a C library's return code into a result.
fn check(call: &'static str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Call { call, code }) }
}

fn c_string(text: &str) -> std::ffi::CString {
    std::ffi::CString::new(text.replace('\0', " ")).expect("no NUL is left")
}

/// A world of one.
#[derive(Default)]
struct Singleton(HashMap<String, String>);

impl Client for Singleton {
    fn put(&mut self, own_rank: u32, key: &str, value: &str) -> Result<()> {
        self.0.insert(ranked(key, own_rank), value.to_owned());
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<String> {
        let missing = || Error::Refused { request: key.to_owned(), answer: "not found".to_owned() };
        self.0.get(&ranked(key, rank)).cloned().ok_or_else(missing)
    }

    fn nodes(&mut self, _size: u32) -> Option<Vec<u32>> {
        None
    }

    fn abort(&mut self, _code: i32, message: &str) {
        log::tell(message);
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }
}
