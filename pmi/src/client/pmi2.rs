//! PMI-2, as `srun --mpi=pmi2` speaks it.

use ferrule_base::log;

use super::socket::{PmiSocket, bad_variable, inherit};
use super::{Client, Greeted, Place, ranked};
use crate::environment::{PMI_FD, PMI_RANK, read};
use crate::wire::{Command, Version};
use crate::{Result, mapping};

struct Pmi2 {
    socket: PmiSocket,
    job: String,
}

pub(super) fn greet(job: &str) -> Result<Greeted> {
    let rank: u32 = read(PMI_RANK).ok_or_else(|| bad_variable(PMI_RANK))?;
    let mut socket = PmiSocket::new(inherit(PMI_FD)?);
    socket.order(Command::new("init").with("pmi_version", 2).with("pmi_subversion", 0))?;
    socket.version = Version::Two;
    let init = Command::new("fullinit").with("pmijobid", job).with("pmirank", rank);
    let (size, app_num) = socket.ask(init.with("threaded", "FALSE"), |answer| {
        Some((answer.field("size")?, answer.field("appnum").unwrap_or(0)))
    })?;
    let mut client = Pmi2 { socket, job: job.to_owned() };
    let universe_size = client.attribute("universeSize").and_then(|size| size.parse().ok());
    Ok((Place { rank, size, app_num, universe_size }, Box::new(client)))
}

impl Pmi2 {
    fn attribute(&mut self, key: &str) -> Option<String> {
        self.socket.ask_field(Command::new("info-getjobattr").with("key", key), "value").ok()
    }
}

impl Client for Pmi2 {
    fn put(&mut self, own_rank: u32, key: &str, value: &str) -> Result<()> {
        let put = Command::new("kvs-put").with("key", ranked(key, own_rank));
        self.socket.order(put.with("value", value))
    }

    fn fence(&mut self) -> Result<()> {
        self.socket.order(Command::new("kvs-fence"))
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<String> {
        let get = Command::new("kvs-get").with("jobid", &self.job).with("srcid", rank);
        self.socket.ask_field(get.with("key", ranked(key, rank)), "value")
    }

    fn nodes(&mut self, size: u32) -> Option<Vec<u32>> {
        mapping::parse(&self.attribute(mapping::KEY)?, size)
    }

    fn abort(&mut self, _code: i32, message: &str) {
        log::tell(message);
        let abort = Command::new("abort").with("isworld", "TRUE").with("msg", "MPI_Abort");
        // If the launcher is gone, so is the job.
        let _ = self.socket.send(&abort);
    }

    fn finalize(&mut self) -> Result<()> {
        self.socket.order(Command::new("finalize"))
    }
}
