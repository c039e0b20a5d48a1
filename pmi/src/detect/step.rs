//! Whether a process that has Slurm's variables is a task of a step, or stands alone.
//!
//! The variables cannot tell. A batch script inherits those of the step that submitted it, a shell
//! under `srun --pty` has all of a task's, and the tasks started from that shell inherit its own.

use std::env::var_os;

use ferrule_base::log;

use super::ancestry::{Process, lineage};
use super::{PMIX_NAMESPACE, SLURM_NAMESPACE};
use crate::client::socket;
use crate::environment::{PMI_FD, read};

/// Batch, extern and interactive steps have ids from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The innermost step around this process.
pub struct Step {
    /// The size of the step, if this process is to be one of its tasks.
    pub tasks: Option<u32>,
    /// The process that Slurm started, if it is this one or an ancestor that can be seen.
    root: Option<Process>,
}

impl Step {
    pub fn current() -> Option<Self> {
        var_os("SLURM_JOB_ID").or_else(|| var_os("SLURM_STEP_NUM_TASKS"))?;
        let root_id = read("SLURM_TASK_PID");
        let root = root_id.and_then(|id| lineage().find(|process| process.id == id));
        let is_task = id().is_some_and(|id| id < FIRST_SPECIAL_STEP)
            && !is_in_batch_script(root.as_ref())
            && !is_typed_on_terminal(root_id, root.as_ref());
        Some(Self { tasks: read("SLURM_STEP_NUM_TASKS").filter(|_| is_task), root })
    }

    /// Whether this process is a task of the step that Slurm's plug-ins call `name`.
    pub fn is_task_of(&self, name: &str) -> bool {
        let own = read::<u32>("SLURM_JOB_ID").zip(id()).map(|(job, step)| format!("{job}.{step}"));
        // Without its numbers there is nothing to go by.
        own.is_none_or(|own| own == name && self.tasks.is_some())
    }

    /// Whether the step has PMI-1 from a plug-in that is not Slurm's, such as ParaStation's. No
    /// descriptor passes through `srun`, but Slurm's PMIx leaves sockets open under any number.
    pub fn has_other_pmi(&self) -> bool {
        let namespace = read::<String>(PMIX_NAMESPACE).unwrap_or_default();
        self.tasks.is_some()
            && socket::descriptor(PMI_FD).is_some()
            && !namespace.starts_with(SLURM_NAMESPACE)
    }

    /// The same for PMIx.
    pub fn has_other_pmix(&self) -> bool {
        let plugin = read::<String>("SLURM_MPI_TYPE").unwrap_or_default();
        self.tasks.is_some() && plugin.contains("pmix")
    }

    /// Whether the variable `name` got its value after Slurm started the step, if that can be seen.
    pub fn is_set_within(&self, name: &str) -> Option<bool> {
        self.root.as_ref()?.shares(name).map(|is_shared| !is_shared)
    }
}

fn id() -> Option<u32> {
    read("SLURM_STEP_ID").or_else(|| read("SLURM_STEPID"))
}

/// The script's daemon is titled `slurmstepd: [7.batch]`. Where users cannot see other users'
/// processes, the control group has the same name.
fn is_in_batch_script(root: Option<&Process>) -> bool {
    let above = root.and_then(|root| Process::with_id(root.parent));
    let mut titles = std::iter::successors(above, |it| Process::with_id(it.parent))
        .filter_map(|process| process.arguments().into_iter().next());
    match titles.find(|title| title.starts_with("slurmstepd")) {
        Some(title) => title.contains(".batch"),
        None => std::fs::read_to_string("/proc/self/cgroup")
            .is_ok_and(|groups| groups.contains("/step_batch")),
    }
}

/// `srun --pty` gives a terminal only to the first task. If that reads commands, the others have read
/// the end of their input and exited.
fn is_typed_on_terminal(root_id: Option<u32>, root: Option<&Process>) -> bool {
    if var_os("SLURM_PTY_PORT").is_none() || read("SLURM_PROCID") != Some(0) {
        return false;
    }
    // A command that the shell has detached is no longer its descendant.
    let mut candidates = lineage().skip(1).chain(root_id.and_then(Process::with_id));
    if candidates.any(|process| process.is_interactive_shell()) {
        return true;
    }
    // An interpreter's prompt, or the shell's `exec`, shows only by the tasks that are missing.
    let had_neighbours = read::<String>("SLURM_GTIDS").is_some_and(|ids| ids.contains(','));
    let is_alone = had_neighbours && root.is_some_and(|it| it.has_terminal && it.is_only_child());
    if is_alone {
        log::tell("the other tasks of `srun --pty` have exited, so this one is a world of one");
    }
    is_alone
}
