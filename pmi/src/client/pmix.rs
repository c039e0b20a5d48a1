//! PMIx, through the system's `libpmix`: `srun --mpi=pmix` and Open MPI's `mpirun`.
//!
//! The layouts and constants are those of the PMIx standard's ABI, unchanged since version 2.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use ferrule_base::{log, settings};

use super::{Client, Greeted, Place, c_string, check};
use crate::{Error, Result};

const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;

/// `pmix_proc_t`
#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    string: *const c_char,
    uint32: u32,
    largest: [usize; 3],
}

/// `pmix_info_t`
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    fn set(name: &str) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value: Value { kind: TYPE_BOOL, data: Data { flag: true } } }
    }
}

c_functions! {
    /// From `pmix.h`.
    struct Api {
        init = PMIx_Init(*mut Process, *const Info, usize);
        put = PMIx_Put(u8, *const c_char, *const Value);
        commit = PMIx_Commit();
        fence = PMIx_Fence(*const Process, usize, *const Info, usize);
        get = PMIx_Get(*const Process, *const c_char, *const Info, usize, *mut *mut Value);
        abort = PMIx_Abort(c_int, *const c_char, *const Process, usize);
        finalize = PMIx_Finalize(*const Info, usize);
    }
}

struct Pmix {
    api: Api,
    me: Process,
}

pub(super) fn greet() -> Result<Greeted> {
    // The shared-memory stores, `ds21` above all, crash when server and client differ a little.
    if std::env::var_os("PMIX_MCA_gds").is_none() {
        // SAFETY: libpmix takes this choice only from the environment, and itself sets variables
        // in `PMIx_Init`, so a program already may not touch the environment during `MPI_Init`.
        unsafe { std::env::set_var("PMIX_MCA_gds", "hash") };
    }
    let api = Api::open(settings::launch::PMIX_LIBRARY.get()).map_err(Error::NoPmix)?;
    let mut me = Process { namespace: [0; 256], rank: 0 };
    // SAFETY: `me` is a `pmix_proc_t`, and the list of directives is empty.
    check("PMIx_Init", unsafe { (api.init)(&mut me, null(), 0) })?;
    let client = Pmix { api, me };
    let place = Place {
        rank: me.rank,
        size: client.number(RANK_WILDCARD, "pmix.job.size")?,
        app_num: client.number(me.rank, "pmix.appnum").unwrap_or(0),
        universe_size: client.number(RANK_WILDCARD, "pmix.univ.size").ok(),
    };
    Ok((place, Box::new(client)))
}

impl Pmix {
    /// Fetches a string or a number, as text.
    fn fetch(&self, rank: u32, key: &str, directives: &[Info]) -> Result<String> {
        let (owner, name, mut value) = (Process { rank, ..self.me }, c_string(key), null_mut());
        let list = if directives.is_empty() { null() } else { directives.as_ptr() };
        // SAFETY: every pointer is to a live value of its type, and `list` has the length given.
        check("PMIx_Get", unsafe {
            (self.api.get)(&owner, name.as_ptr(), list, directives.len(), &mut value)
        })?;
        // SAFETY: on success `value` is ours, from `malloc` like any string in it, and `kind` names
        // the union's live field.
        let text = unsafe {
            let text = match (*value).kind {
                TYPE_UINT32 => Some((*value).data.uint32.to_string()),
                TYPE_STRING if !(*value).data.string.is_null() => {
                    let text = CStr::from_ptr((*value).data.string).to_string_lossy().into_owned();
                    libc::free((*value).data.string.cast_mut().cast());
                    Some(text)
                }
                _ => None,
            };
            libc::free(value.cast());
            text
        };
        text.ok_or_else(|| unexpected(key))
    }

    /// A fact about the job. It came at start-up or never will, so the server is not asked.
    fn number(&self, rank: u32, key: &str) -> Result<u32> {
        self.fetch(rank, key, &[Info::set("pmix.optional")])?.parse().map_err(|_| unexpected(key))
    }
}

fn unexpected(key: &str) -> Error {
    Error::Refused { request: key.to_owned(), answer: "a value of another type".to_owned() }
}

impl Client for Pmix {
    fn put(&mut self, _own_rank: u32, key: &str, value: &str) -> Result<()> {
        let (key, text) = (c_string(key), c_string(value));
        let value = Value { kind: TYPE_STRING, data: Data { string: text.as_ptr() } };
        // SAFETY: both strings end in NUL and outlive the call, which copies them.
        check("PMIx_Put", unsafe { (self.api.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })
    }

    fn fence(&mut self) -> Result<()> {
        let everyone = Process { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: both lists have the one element that their length says.
        unsafe {
            check("PMIx_Commit", (self.api.commit)())?;
            check("PMIx_Fence", (self.api.fence)(&everyone, 1, &Info::set("pmix.collect"), 1))
        }
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<String> {
        self.fetch(rank, key, &[])
    }

    fn nodes(&mut self, size: u32) -> Option<Vec<u32>> {
        (0..size).map(|rank| self.number(rank, "pmix.nodeid").ok()).collect()
    }

    fn abort(&mut self, code: i32, message: &str) {
        log::tell(message);
        // SAFETY: the string ends in NUL, and an empty list means the whole job.
        unsafe { (self.api.abort)(code, c"MPI_Abort".as_ptr(), null(), 0) };
    }

    fn finalize(&mut self) -> Result<()> {
        // SAFETY: the list of directives is empty.
        check("PMIx_Finalize", unsafe { (self.api.finalize)(null(), 0) })
    }
}
