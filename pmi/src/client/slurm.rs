//! Plain `srun`, whose only PMI is Slurm's own `libpmi.so.0`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_base::{log, settings};

use super::{Client, Connected, RankInfo, SLURM_STEP_VARIABLES, c_string, card_key, check, job_id};
use crate::environment::read;
use crate::{Error, Result, mapping};

/// How long a process that used only `mpi://SELF` waits at exit. It may have to pass the
/// barrier's answer on to other tasks, but those may also never enter it.
const STAY_FOR_BARRIER: Duration = Duration::from_secs(3);
/// After this long, a session that waits for the barrier says why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(30);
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
    }
}

/// This protocol has no way to a card but a barrier of all tasks, so a session has a thread enter it.
struct Slurm {
    store: Arc<Store>,
    published: OnceLock<Instant>,
    has_explained: AtomicBool,
}

struct Store {
    api: Api,
    name: CString,
    rank: u32,
    /// The call that failed, if any, with its code.
    barrier: OnceLock<std::result::Result<(), (&'static str, c_int)>>,
}

pub(super) fn connect(tasks: u32) -> Result<Connected> {
    let api = Api::open(settings::launch::PMI_LIBRARY.get())
        .map_err(|cause| Error::NoSlurmPmi { tasks, cause: cause.to_string() })?;
    // The library takes its size from this, which `srun --preserve-env` leaves at the job's.
    if read("SLURM_NPROCS") != Some(tasks) {
        // SAFETY: launchers' libraries use the environment while they start, so a program already
        // may not touch it during `MPI_Init`.
        unsafe { std::env::set_var("SLURM_NPROCS", tasks.to_string()) };
    }
    let (mut spawned, mut rank) = (0, 0);
    // SAFETY: each call writes one `int` through a pointer to one.
    let started = unsafe {
        check("PMI_Init", (api.init)(&mut spawned))
            .and_then(|()| check("PMI_Get_rank", (api.rank)(&mut rank)))
    };
    let rank = rank as u32;
    // SAFETY: `fetch` passes a buffer and its length.
    let store_name = |text, len| unsafe { (api.store_name)(text, len) };
    let name = started
        .and_then(|()| fetch("PMI_KVS_Get_my_name", store_name))
        .map_err(|cause| Error::NoSlurmPmi { tasks, cause: cause.to_string() })?;
    let job = job_id(&name.to_string_lossy(), &SLURM_STEP_VARIABLES);
    let info = RankInfo { job, rank, size: tasks, app_num: 0, universe_size: Some(tasks) };
    let store = Arc::new(Store { api, name, rank, barrier: OnceLock::new() });
    Ok((info, Box::new(Slurm { store, published: OnceLock::new(), has_explained: false.into() })))
}

/// The string that `fill` writes into a buffer of the given length.
fn fetch(call: &'static str, fill: impl FnOnce(*mut c_char, c_int) -> c_int) -> Result<CString> {
    let mut text = [0_u8; MAX_VALUE_LEN + 1];
    check(call, fill(text.as_mut_ptr().cast(), MAX_VALUE_LEN as c_int))?;
    Ok(CStr::from_bytes_until_nul(&text).expect("the last byte is still NUL").to_owned())
}

impl Store {
    /// The first caller enters the barrier, and later ones wait for it.
    fn exchange(&self, card: &str) -> Result<()> {
        let (key, card) = (c_string(&card_key(self.rank)), c_string(card));
        let (api, name) = (&self.api, self.name.as_ptr());
        let step = |call, code| if code == 0 { Ok(()) } else { Err((call, code)) };
        // SAFETY: the library is initialised, and all three strings end in NUL.
        let ended = self.barrier.get_or_init(|| unsafe {
            step("PMI_KVS_Put", (api.put)(name, key.as_ptr(), card.as_ptr()))?;
            step("PMI_KVS_Commit", (api.commit)(name))?;
            step("PMI_Barrier", (api.barrier)())
        });
        ended.or_else(|(call, code)| check(call, code))
    }

    fn get(&self, key: &str) -> Result<String> {
        let key = c_string(key);
        // SAFETY: both strings end in NUL, and `fetch` passes a buffer and its length.
        let get =
            |text, len| unsafe { (self.api.get)(self.name.as_ptr(), key.as_ptr(), text, len) };
        Ok(fetch("PMI_KVS_Get", get)?.to_string_lossy().into_owned())
    }
}

impl Client for Slurm {
    fn fence(&self, card: &str) -> Result<()> {
        self.store.exchange(card)
    }

    fn get(&self, rank: u32) -> Result<String> {
        self.store.get(&card_key(rank))
    }

    fn publish(&self, card: &str) -> Result<()> {
        let (store, card) = (self.store.clone(), card.to_owned());
        // `look_up` reports a failure.
        ferrule_base::spawn_thread("ferrule-pmi", move || drop(store.exchange(&card)))
            .map_err(Error::NoThread)?;
        self.published.get_or_init(Instant::now);
        Ok(())
    }

    fn look_up(&self, rank: u32) -> Result<Option<String>> {
        if let Some(ended) = self.store.barrier.get() {
            ended.or_else(|(call, code)| check(call, code))?;
            return self.get(rank).map(Some);
        }
        let is_late = self.published.get().is_some_and(|since| since.elapsed() > EXPLAIN_AFTER);
        if is_late && !self.has_explained.swap(true, Relaxed) {
            log::tell(
                "waiting for every task to start MPI, as plain srun requires. If some never do, \
                 add --mpi=pmi2 or --mpi=pmix to srun",
            );
        }
        Ok(None)
    }

    fn nodes(&self, size: u32) -> Option<Vec<u32>> {
        mapping::parse(&self.store.get(mapping::KEY).ok()?, size)
    }

    fn abort(&self, code: i32, message: &str) {
        log::tell(message);
        // SAFETY: the string ends in NUL.
        unsafe { (self.store.api.abort)(code, c"MPI_Abort".as_ptr()) };
    }

    /// `PMI_Finalize` would tell Slurm nothing, and would free the cards.
    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn before_exit(&self, others_use_mpi: bool) {
        let deadline = Instant::now() + STAY_FOR_BARRIER;
        while self.published.get().is_some()
            && self.store.barrier.get().is_none()
            && (others_use_mpi || Instant::now() < deadline)
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
