//! The table in which a debugger finds the command line's ranks. `launcher/mpir` has its symbols.
//!
//! A debugger that has started us is shown the table once every rank waits at the start of MPI. For
//! one that attaches later, it is complete as soon as every rank has a process.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;

use crate::mpiexec::protocol::{JobNumber, ProcessInfo, Processes, RankId};

/// `MPIR_PROCDESC`
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

unsafe extern "C" {
    safe fn ferrule_mpir_is_debugged() -> c_int;
    /// It returns when the debugger lets it. The table must last as long as the process.
    fn ferrule_mpir_publish(table: *mut Entry, size: c_int);
}

#[derive(Default)]
pub struct ProcessTable {
    entries: &'static mut [Entry],
    /// What the entries point to.
    texts: Vec<[CString; 2]>,
    is_ready: Vec<bool>,
    /// How many ranks are not ready. `None` once the table is published.
    missing: Option<usize>,
    holds_ranks: bool,
}

impl ProcessTable {
    pub fn new(size: usize) -> Self {
        let unknown = Entry { host_name: c"".as_ptr(), executable_name: c"".as_ptr(), pid: 0 };
        Self {
            entries: vec![unknown; size].leak(),
            texts: vec![Default::default(); size],
            is_ready: vec![false; size],
            missing: Some(size),
            holds_ranks: ferrule_mpir_is_debugged() != 0,
        }
    }

    /// Whether ranks that start now must wait for the debugger.
    pub fn holds_ranks(&self) -> bool {
        self.holds_ranks && self.missing.is_some()
    }

    pub fn note_processes(&mut self, job: JobNumber, host: &str, processes: Processes) {
        processes
            .into_iter()
            .for_each(|(rank, it)| self.note_process(RankId { job, rank }, host, it));
    }

    fn note_process(&mut self, id: RankId, host: &str, process: ProcessInfo) {
        // A relay may have held the report of the start back.
        let is_news = |&index: &usize| process.has_started_mpi || self.entries[index].pid == 0;
        let Some(index) = self.index(id).filter(is_news) else { return };
        let texts = [host.into(), process.executable.into_vec()];
        let texts = texts.map(|bytes: Vec<u8>| CString::new(bytes).unwrap_or_default());
        let [host_name, executable_name] = texts.each_ref().map(|text| text.as_ptr());
        self.entries[index] = Entry { host_name, executable_name, pid: process.pid };
        self.texts[index] = texts;
        if process.has_started_mpi || !self.holds_ranks {
            self.note_ready(id);
        }
    }

    /// The debugger need wait no longer for this rank, as when it has ended.
    pub fn note_ready(&mut self, id: RankId) {
        if let Some(index) = self.index(id)
            && !std::mem::replace(&mut self.is_ready[index], true)
        {
            self.missing = self.missing.map(|missing| missing - 1);
        }
    }

    /// Shows the table to the debugger if it has just become complete, and returns whether held
    /// ranks are then to be released.
    pub fn publish(&mut self) -> bool {
        if self.missing.take_if(|missing| *missing == 0).is_none() {
            return false;
        }
        // SAFETY: the table is leaked, and only a debugger reads it.
        unsafe { ferrule_mpir_publish(self.entries.as_mut_ptr(), self.entries.len() as c_int) };
        self.holds_ranks
    }

    fn index(&self, id: RankId) -> Option<usize> {
        Some(id.rank as usize).filter(|&index| id.job == 0 && index < self.entries.len())
    }
}
