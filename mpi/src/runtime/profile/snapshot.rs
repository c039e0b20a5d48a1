//! Makes this rank's record.

use std::fs;
use std::path::Path;

use ferrule_base::host_name;
use ferrule_base::settings::engine::TRANSPORTS;
use ferrule_profile::record::Library;
use ferrule_profile::{Record, recorder};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, gettid};

use super::observer;

/// What does not change while the rank runs.
pub struct Subject {
    rank: u32,
    size: u32,
    /// The one that started MPI.
    thread: Pid,
    first_run_delay: f64,
}

impl Subject {
    pub fn new(rank: u32, size: u32) -> Self {
        Self { rank, size, thread: gettid(), first_run_delay: run_delay(gettid()) }
    }

    /// Any thread may ask at any time.
    pub fn record(&self, is_complete: bool) -> Record {
        let Self { rank, size, thread, first_run_delay } = *self;
        let allowed = sched_getaffinity(thread).unwrap_or_default();
        let processors = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        let program = std::env::current_exe().unwrap_or_default();
        let has_rdma_device =
            fs::read_dir("/sys/class/infiniband").is_ok_and(|mut it| it.next().is_some());
        Record {
            rank,
            size,
            host: host_name().to_owned(),
            program: program.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            processors: processors.map(|cpu| cpu as u32).collect(),
            is_complete,
            activity: recorder::activity(size),
            run_delay: (run_delay(thread) - first_run_delay).max(0.0),
            library: Library {
                transports: TRANSPORTS.get().clone(),
                has_rdma_device,
                ..observer::known()
            },
            probes: Vec::new(),
        }
    }
}

/// The seconds for which a thread has been ready to run and has had no processor. It is zero where
/// the kernel does not count them.
pub fn run_delay(thread: Pid) -> f64 {
    let path = Path::new("/proc/self/task").join(format!("{thread}/schedstat"));
    let figures = fs::read_to_string(path).unwrap_or_default();
    let nanoseconds = figures.split(' ').nth(1).and_then(|it| it.parse::<u64>().ok());
    nanoseconds.unwrap_or_default() as f64 * 1e-9
}
