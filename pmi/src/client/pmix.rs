//! PMIx, through the system's `libpmix`: `srun --mpi=pmix` and Open MPI's `mpirun`.
//!
//! The layouts and constants are those of the PMIx standard's ABI, unchanged since version 2.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferrule_base::{log, settings};

use super::{Client, Connected, RankInfo, SLURM_STEP_VARIABLES, c_string, check, job_id};
use crate::detect::SLURM_NAMESPACE;
use crate::{Error, Result};

const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_SIZE: u16 = 4;
const TYPE_INT: u16 = 6;
const TYPE_INT8: u16 = 7;
const TYPE_INT16: u16 = 8;
const TYPE_INT32: u16 = 9;
const TYPE_INT64: u16 = 10;
const TYPE_UINT: u16 = 11;
const TYPE_UINT8: u16 = 12;
const TYPE_UINT16: u16 = 13;
const TYPE_UINT32: u16 = 14;
const TYPE_UINT64: u16 = 15;
const TYPE_RANK: u16 = 40;
const ERROR: c_int = -1;
const ERROR_TIMEOUT: c_int = -24;
const ERROR_NOT_FOUND: c_int = -46;

/// How many programs have started MPI as this rank. A script may run one after another, and the
/// server keeps the keys of them all.
const RUNS_KEY: &str = "ferrule-runs";
/// Slurm reports a time-out as a general error, and has none shorter than this.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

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
    int8: i8,
    int16: i16,
    int32: i32,
    int64: i64,
    uint8: u8,
    uint16: u16,
    uint32: u32,
    uint64: u64,
    largest: [usize; 3],
}

impl Value {
    /// Servers differ in the type that they give one key, and change it between releases.
    ///
    /// # Safety
    /// `kind` names the union's live field.
    unsafe fn integer(&self) -> Option<i128> {
        // SAFETY: the caller promised.
        unsafe {
            Some(match self.kind {
                TYPE_INT8 => self.data.int8.into(),
                TYPE_INT16 => self.data.int16.into(),
                TYPE_INT | TYPE_INT32 => self.data.int32.into(),
                TYPE_INT64 => self.data.int64.into(),
                TYPE_UINT8 => self.data.uint8.into(),
                TYPE_UINT16 => self.data.uint16.into(),
                TYPE_UINT | TYPE_UINT32 | TYPE_RANK => self.data.uint32.into(),
                TYPE_SIZE | TYPE_UINT64 => self.data.uint64.into(),
                _ => return None,
            })
        }
    }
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
    is_slurm: bool,
    earlier_runs: u32,
    committed: AtomicBool,
}

pub(super) fn connect() -> Result<Connected> {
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
    // SAFETY: the library has written a name that ends in NUL.
    let name = unsafe { CStr::from_ptr(me.namespace.as_ptr()) }.to_string_lossy().into_owned();
    let is_slurm = name.starts_with(SLURM_NAMESPACE);
    let mut client = Pmix { api, me, is_slurm, earlier_runs: 0, committed: false.into() };
    let runs = client.fetch(me.rank, RUNS_KEY, &[Info::set("pmix.immediate")]);
    client.earlier_runs = runs.ok().and_then(|runs| runs.parse().ok()).unwrap_or(0);
    // Open MPI 4 names a job by 16 bits, and gives it this random key.
    let variables = ["OMPI_MCA_orte_precondition_transports"];
    let info = RankInfo {
        job: job_id(&name, if is_slurm { &SLURM_STEP_VARIABLES } else { &variables }),
        rank: me.rank,
        size: client.number(RANK_WILDCARD, "pmix.job.size")?,
        app_num: client.number(me.rank, "pmix.appnum").unwrap_or(0),
        universe_size: client.number(RANK_WILDCARD, "pmix.univ.size").ok(),
    };
    Ok((info, Box::new(client)))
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
                TYPE_STRING if !(*value).data.string.is_null() => {
                    let text = CStr::from_ptr((*value).data.string).to_string_lossy().into_owned();
                    libc::free((*value).data.string.cast_mut().cast());
                    Some(text)
                }
                _ => (*value).integer().map(|number| number.to_string()),
            };
            libc::free(value.cast());
            text
        };
        text.ok_or_else(|| unexpected(key))
    }

    fn put(&self, key: &str, text: &str) -> Result<()> {
        let (key, text) = (c_string(key), c_string(text));
        let value = Value { kind: TYPE_STRING, data: Data { string: text.as_ptr() } };
        // SAFETY: both strings end in NUL and outlive the call, which copies them.
        check("PMIx_Put", unsafe { (self.api.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })
    }

    /// Each program of a series has its own key, so that none takes the card of another.
    fn card_key(&self) -> String {
        format!("ferrule-card-{}", self.earlier_runs)
    }

    fn is_on_this_node(&self, rank: u32) -> bool {
        let node = |rank| self.number(rank, "pmix.nodeid").ok();
        node(rank).is_some_and(|theirs| node(self.me.rank) == Some(theirs))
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
    fn fence(&self, card: &str) -> Result<()> {
        self.publish(card)?;
        let everyone = Process { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: both lists have the one element that their length says.
        check("PMIx_Fence", unsafe {
            (self.api.fence)(&everyone, 1, &Info::set("pmix.collect"), 1)
        })
    }

    fn get(&self, rank: u32) -> Result<String> {
        self.fetch(rank, &self.card_key(), &[])
    }

    fn publish(&self, card: &str) -> Result<()> {
        if self.committed.swap(true, Relaxed) {
            return Ok(());
        }
        self.put(&self.card_key(), card)?;
        self.put(RUNS_KEY, &(self.earlier_runs + 1).to_string())?;
        // SAFETY: the library is initialised.
        check("PMIx_Commit", unsafe { (self.api.commit)() })
    }

    fn look_up(&self, rank: u32) -> Result<Option<String>> {
        // When a rank's earlier program ends, its server drops the requests that wait for its keys.
        let must_not_wait = self.earlier_runs > 0 && self.is_on_this_node(rank);
        let immediate = must_not_wait.then(|| Info::set("pmix.immediate"));
        let start = Instant::now();
        match self.fetch(rank, &self.card_key(), immediate.as_slice()) {
            Ok(card) => Ok(Some(card)),
            Err(Error::Call { code: ERROR_TIMEOUT | ERROR_NOT_FOUND, .. }) => Ok(None),
            Err(Error::Call { code: ERROR, .. }) if start.elapsed() >= SHORTEST_TIMEOUT => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn nodes(&self, size: u32) -> Option<Vec<u32>> {
        (0..size).map(|rank| self.number(rank, "pmix.nodeid").ok()).collect()
    }

    fn abort(&self, code: i32, message: &str) {
        log::tell(message);
        // SAFETY: the string ends in NUL, and an empty list means the whole job.
        unsafe { (self.api.abort)(code, c"MPI_Abort".as_ptr(), null(), 0) };
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: the list of directives is empty.
        check("PMIx_Finalize", unsafe { (self.api.finalize)(null(), 0) })
    }

    fn resume(&self) -> Result<()> {
        let mut me = self.me;
        // SAFETY: `me` is a `pmix_proc_t`, and the list of directives is empty.
        check("PMIx_Init", unsafe { (self.api.init)(&mut me, null(), 0) })
    }

    /// When a client disconnects, even after `PMIx_Finalize`, its server counts that rank out of
    /// any fence that others have entered, and the fence fails. In a series of programs, one rank
    /// may be in the next program while another is still ending the last.
    fn can_fence(&self) -> bool {
        self.earlier_runs == 0
    }

    /// The disconnection would fail a fence in the same way.
    fn can_fence_after_resume(&self) -> bool {
        false
    }

    /// Slurm gives a fence 300 s.
    fn fence_expires(&self) -> bool {
        self.is_slurm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_any_width_and_sign_are_read() {
        let read = |kind, data| {
            // SAFETY: each case below sets the field that its kind names.
            unsafe { Value { kind, data }.integer() }
        };
        assert_eq!(read(TYPE_INT, Data { int32: 2 }), Some(2));
        assert_eq!(read(TYPE_INT, Data { int32: -1 }), Some(-1));
        assert_eq!(read(TYPE_UINT32, Data { uint32: u32::MAX }), Some(u32::MAX.into()));
        assert_eq!(read(TYPE_UINT16, Data { uint16: 7 }), Some(7));
        assert_eq!(read(TYPE_SIZE, Data { uint64: 1 << 40 }), Some(1 << 40));
        assert_eq!(read(TYPE_BOOL, Data { flag: true }), None);
    }
}
