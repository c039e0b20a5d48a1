//! PMI's name service, through which ranks find each other's cards without a fence.
//!
//! The head holds the names. A script may run one program after another in each rank, so a name
//! counts only among the programs that have the same place in that series.

use std::collections::HashMap;

use ferrule_base::JobId;
use ferrule_pmi::extension::{ENDED, OWNER};
use ferrule_pmi::wire::Command;

use crate::mpiexec::protocol::{Lookup, RankId, Report};

pub struct NameService {
    launch: JobId,
    /// The fences that have ended. Every rank's program took part in each, so counting starts anew.
    fences: u32,
    /// For each rank, `fences` when its program started, and how many others had started since.
    programs: HashMap<u32, (u32, u32)>,
}

impl NameService {
    pub fn new(launch: JobId) -> Self {
        Self { launch, fences: 0, programs: HashMap::new() }
    }

    pub fn fence_has_ended(&mut self) {
        self.fences += 1;
    }

    pub fn program_has_started(&mut self, rank: u32) {
        let last = self.programs.get(&rank).filter(|(fences, _)| *fences == self.fences);
        self.programs.insert(rank, (self.fences, last.map_or(0, |(_, earlier)| earlier + 1)));
    }

    /// Whether all ranks have called `MPI_Init`.
    pub fn has_fenced(&self) -> bool {
        self.fences > 0
    }

    /// The name of the store, from which the library makes its job's id.
    pub fn store(&self) -> String {
        format!("ferrule_{}_{}", hex::encode(self.launch.0), self.fences)
    }

    pub fn publish(&self, rank: RankId, command: &Command) -> Option<Report> {
        let (name, port) = (self.name(rank, command)?, command.field("port")?);
        Some(Report::Publish { job: rank.job, name, port })
    }

    pub fn look_up(&self, rank: RankId, command: &Command) -> Option<Report> {
        Some(Report::LookUp { rank, name: self.name(rank, command)?, owner: command.field(OWNER) })
    }

    fn name(&self, rank: RankId, command: &Command) -> Option<String> {
        let (_, earlier) = self.programs.get(&rank.rank)?;
        Some(format!("{earlier}/{}", command.text("service")?))
    }
}

pub fn answer(lookup: Lookup) -> Command {
    let answer = Command::new("lookup_result");
    match lookup {
        Lookup::Found(port) => answer.with("rc", 0).with("port", port),
        Lookup::Absent => answer.with("rc", -1).with("msg", "service_not_found"),
        Lookup::OwnerHasEnded => answer.with("rc", -1).with("msg", ENDED),
    }
}
