//! Which other jobs this process is connected to. Our `mpiexec` ends only those along with it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_base::JobId;
use ferrule_engine::Members;
use parking_lot::Mutex;

use super::{engine, launcher};

/// For each job, the communicators that name it, and whether one has been disconnected. Freeing
/// them all does not end a connection.
static JOBS: Mutex<BTreeMap<JobId, (usize, bool)>> = Mutex::new(BTreeMap::new());

/// The other jobs that one communicator names.
pub(crate) struct Connections {
    jobs: Vec<JobId>,
    have_ended: AtomicBool,
}

impl Connections {
    pub fn to(groups: [&Members; 2]) -> Self {
        let named = groups.into_iter().flat_map(Members::jobs).map(|(job, _)| job);
        let jobs = Vec::from_iter(named.filter(|&job| job != engine().id().job));
        for &job in &jobs {
            let mut all = JOBS.lock();
            let (count, _) = all.entry(job).or_default();
            *count += 1;
            if *count == 1 {
                launcher().note_connection(job, true);
            }
        }
        Self { jobs, have_ended: AtomicBool::new(false) }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// It comes before the barrier, so the launcher has every rank's word once any rank is through.
    pub fn disconnect(&self) {
        self.end(true);
    }

    fn end(&self, disconnects: bool) {
        if self.have_ended.swap(true, Relaxed) {
            return;
        }
        for &job in &self.jobs {
            let mut all = JOBS.lock();
            let (count, has_disconnected) = all.entry(job).or_default();
            (*count, *has_disconnected) = (*count - 1, *has_disconnected || disconnects);
            if *count == 0 && all.remove(&job) == Some((0, true)) {
                launcher().note_connection(job, false);
            }
        }
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        self.end(false);
    }
}
