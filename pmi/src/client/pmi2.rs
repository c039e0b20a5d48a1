//! PMI-2, as `srun --mpi=pmi2` speaks it.
//!
//! Slurm hangs up on `finalize`, and takes no second `init`. So that a script can run one program
//! after another, only a program that is the task itself finalizes. The others leave the conversation
//! open, and count themselves in the socket's time-out for sends, which all its holders share.

use std::time::Duration;

use ferrule_base::{JobId, log};

use super::socket::{PmiSocket, admit_neighbours, bad_variable, inherit, succeeded};
use super::{Client, Connected, RankInfo, SLURM_STEP_VARIABLES, card_key, card_name, job_id};
use crate::environment::{PMI_FD, PMI_RANK, read};
use crate::wire::{Command, Version};
use crate::{Result, mapping};

/// The time-out before the first program, in seconds. It never expires.
const FIRST_TIMEOUT: u64 = 1_000_000;

struct Pmi2 {
    socket: PmiSocket,
    job: JobId,
    rank: u32,
    /// Slurm's name for the job.
    name: String,
    earlier_runs: u64,
}

pub(super) fn connect(name: &str) -> Result<Connected> {
    let rank: u32 = read(PMI_RANK).ok_or_else(|| bad_variable(PMI_RANK))?;
    let stream = inherit(PMI_FD)?;
    admit_neighbours(&stream);
    let earlier_runs =
        stream.write_timeout()?.map_or(0, |it| it.as_secs().saturating_sub(FIRST_TIMEOUT));
    stream.set_write_timeout(Some(Duration::from_secs(FIRST_TIMEOUT + earlier_runs + 1)))?;
    let mut socket = PmiSocket::new(stream);
    if earlier_runs == 0 {
        socket.execute(Command::new("init").with("pmi_version", 2).with("pmi_subversion", 0))?;
    }
    socket.version = Version::Two;
    let init = Command::new("fullinit").with("pmijobid", name).with("pmirank", rank);
    let (size, app_num) = socket.ask(init.with("threaded", "FALSE"), |answer| {
        Some((answer.field("size")?, answer.field("appnum").unwrap_or(0)))
    })?;
    let job = job_id(&format!("{name}.{earlier_runs}"), &SLURM_STEP_VARIABLES);
    let client = Pmi2 { socket, job, rank, name: name.to_owned(), earlier_runs };
    let universe_size = client.attribute("universeSize").and_then(|size| size.parse().ok());
    Ok((RankInfo { job, rank, size, app_num, universe_size }, Box::new(client)))
}

impl Pmi2 {
    fn card_key(&self, rank: u32) -> String {
        format!("{}-{}", card_key(rank), self.earlier_runs)
    }

    fn attribute(&self, key: &str) -> Option<String> {
        self.socket.ask_field(Command::new("info-getjobattr").with("key", key), "value").ok()
    }
}

impl Client for Pmi2 {
    fn fence(&self, card: &str) -> Result<()> {
        let put = Command::new("kvs-put").with("key", self.card_key(self.rank));
        self.socket.execute(put.with("value", card))?;
        self.socket.fence()
    }

    fn get(&self, rank: u32) -> Result<String> {
        let get = Command::new("kvs-get").with("jobid", &self.name).with("srcid", rank);
        self.socket.ask_field(get.with("key", self.card_key(rank)), "value")
    }

    fn publish(&self, card: &str) -> Result<()> {
        let publish = Command::new("name-publish").with("name", card_name(self.job, self.rank));
        self.socket.execute(publish.with("port", card).with("infokeycount", 0))
    }

    fn look_up(&self, rank: u32) -> Result<Option<String>> {
        let request = Command::new("name-lookup").with("name", card_name(self.job, rank));
        let answer = self.socket.exchange(&request.with("infokeycount", 0))?;
        Ok(answer.field("value").filter(|_| succeeded(&answer)))
    }

    fn nodes(&self, size: u32) -> Option<Vec<u32>> {
        mapping::parse(&self.attribute(mapping::KEY)?, size)
    }

    fn abort(&self, _code: i32, message: &str) {
        log::tell(message);
        let abort = Command::new("abort").with("isworld", "TRUE").with("msg", "MPI_Abort");
        // If the launcher is gone, so is the job.
        let _ = self.socket.send(&abort);
    }

    fn finalize(&self) -> Result<()> {
        let is_task = read("SLURM_TASK_PID").is_none_or(|task: u32| task == std::process::id());
        if is_task { self.socket.execute(Command::new("finalize")) } else { Ok(()) }
    }

    fn can_outlive_ranks(&self) -> bool {
        true
    }

    fn can_resume(&self) -> bool {
        false
    }
}
