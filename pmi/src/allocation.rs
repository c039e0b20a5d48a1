//! How many processes the Slurm job around this one has room for.

use crate::environment::read;

/// No job has more nodes than this.
const MAX_NODES: usize = 1 << 20;

/// Expands Slurm's `4(x2),1`, in the variable `name`, to a number for each node.
pub fn per_node(name: &str) -> Option<Vec<u32>> {
    expand_repeats(&read::<String>(name)?)
}

fn expand_repeats(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (count, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        let times = times.parse().ok().filter(|&times| times <= MAX_NODES - counts.len())?;
        counts.extend(vec![count.parse().ok().filter(|&count: &u32| count > 0)?; times]);
    }
    Some(counts)
}

/// The tasks of the whole job, however few the step has.
pub(crate) fn slots() -> Option<u32> {
    let cpus = per_node("SLURM_JOB_CPUS_PER_NODE")?;
    let cpus_per_task = read("SLURM_CPUS_PER_TASK").unwrap_or(1).max(1);
    // A step replaces the job's count of tasks by its own.
    let is_in_step = read::<u32>("SLURM_STEP_NUM_TASKS").is_some();
    let tasks = per_node("SLURM_TASKS_PER_NODE").filter(|_| !is_in_step).unwrap_or_else(|| {
        let asked = read("SLURM_NTASKS_PER_NODE");
        cpus.iter().map(|cpus| asked.unwrap_or(cpus / cpus_per_task)).collect()
    });
    Some(tasks.into_iter().fold(0, u32::saturating_add).min(i32::MAX as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_expanded() {
        assert_eq!(expand_repeats("4(x2),1"), Some(vec![4, 4, 1]));
        for text in ["", "0", "4(x", "4(x99999999999)"] {
            assert_eq!(expand_repeats(text), None, "{text}");
        }
    }
}
