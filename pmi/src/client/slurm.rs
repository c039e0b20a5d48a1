//! Plain `srun`, whose only PMI is Slurm's own `libpmi.so.0`.

use std::ffi::{CStr, CString, c_char, c_int};

use ferrule_base::{log, settings};

use super::{Client, Greeted, Place, c_string, check, ranked};
use crate::environment::read;
use crate::{Error, Result, mapping};

/// Batch, extern and interactive steps have ids from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
/// Slurm's limit for a value, with its NUL. Names are shorter.
const MAX_VALUE_LEN: usize = 1024;

c_functions! {
    /// From Slurm's `pmi.h`.
    struct Api {
        init = PMI_Init(*mut c_int);
        rank = PMI_Get_rank(*mut c_int);
        store_name = PMI_KVS_Get_my_name(*mut c_char, c_int);
        put = PMI_KVS_Put(*const c_char, *const c_char, *const c_char);
        commit = PMI_KVS_Commit(*const c_char);
        barrier = PMI_Barrier();
        get = PMI_KVS_Get(*const c_char, *const c_char, *mut c_char, c_int);
        abort = PMI_Abort(c_int, *const c_char);
        finalize = PMI_Finalize();
    }
}

struct Slurm {
    api: Api,
    store: CString,
}

/// The size of this process's step, if `srun` started it as one of several tasks.
///
/// A batch script or an interactive shell has most of a task's variables, yet stands alone.
pub(super) fn tasks_of_step() -> Option<u32> {
    let step: u32 = read("SLURM_STEP_ID").or_else(|| read("SLURM_STEPID"))?;
    let is_shell = step >= FIRST_SPECIAL_STEP || std::env::var_os("SLURM_PTY_PORT").is_some();
    read("SLURM_STEP_NUM_TASKS").filter(|&tasks| tasks > 1 && !is_shell)
}

pub(super) fn greet(tasks: u32) -> Result<Greeted> {
    let api = Api::open(settings::launch::PMI_LIBRARY.get())
        .map_err(|cause| Error::NoSlurmPmi { tasks, cause })?;
    let (mut spawned, mut rank) = (0, 0);
    // SAFETY: each call writes one `int` through a pointer to one.
    unsafe {
        check("PMI_Init", (api.init)(&mut spawned))?;
        check("PMI_Get_rank", (api.rank)(&mut rank))?;
    }
    // SAFETY: `fetch` passes a buffer and its length.
    let store = fetch("PMI_KVS_Get_my_name", |text, len| unsafe { (api.store_name)(text, len) })?;
    let place = Place { rank: rank as u32, size: tasks, app_num: 0, universe_size: Some(tasks) };
    Ok((place, Box::new(Slurm { api, store })))
}

/// The string that `fill` writes into a buffer of the given length.
fn fetch(call: &'static str, fill: impl FnOnce(*mut c_char, c_int) -> c_int) -> Result<CString> {
    let mut text = [0_u8; MAX_VALUE_LEN + 1];
    check(call, fill(text.as_mut_ptr().cast(), MAX_VALUE_LEN as c_int))?;
    Ok(CStr::from_bytes_until_nul(&text).expect("the last byte is still NUL").to_owned())
}

impl Slurm {
    fn look_up(&self, key: &str) -> Result<String> {
        let key = c_string(key);
        // SAFETY: both strings end in NUL, and `fetch` passes a buffer and its length.
        let get =
            |text, len| unsafe { (self.api.get)(self.store.as_ptr(), key.as_ptr(), text, len) };
        Ok(fetch("PMI_KVS_Get", get)?.to_string_lossy().into_owned())
    }
}

impl Client for Slurm {
    fn put(&mut self, own_rank: u32, key: &str, value: &str) -> Result<()> {
        let (key, value) = (c_string(&ranked(key, own_rank)), c_string(value));
        // SAFETY: all three strings end in NUL.
        check("PMI_KVS_Put", unsafe {
            (self.api.put)(self.store.as_ptr(), key.as_ptr(), value.as_ptr())
        })
    }

    fn fence(&mut self) -> Result<()> {
        // SAFETY: the library is initialised, and the name ends in NUL.
        unsafe {
            check("PMI_KVS_Commit", (self.api.commit)(self.store.as_ptr()))?;
            check("PMI_Barrier", (self.api.barrier)())
        }
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<String> {
        self.look_up(&ranked(key, rank))
    }

    fn nodes(&mut self, size: u32) -> Option<Vec<u32>> {
        mapping::parse(&self.look_up(mapping::KEY).ok()?, size)
    }

    fn abort(&mut self, code: i32, message: &str) {
        log::tell(message);
        // SAFETY: the string ends in NUL.
        unsafe { (self.api.abort)(code, c"MPI_Abort".as_ptr()) };
    }

    fn finalize(&mut self) -> Result<()> {
        // SAFETY: the library is initialised.
        check("PMI_Finalize", unsafe { (self.api.finalize)() })
    }
}
