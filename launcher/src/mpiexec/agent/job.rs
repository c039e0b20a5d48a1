//! One job's ranks on this node, and the PMI service that they share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::time::Duration;

use ferrule_pmi::extension::{
    ABORTING, CONNECTION, Channel, IS_CONNECTED, OTHER, OWN, PEER_LOST, REASON, RESUME, TOLERANT,
    VERSION_FIELD,
};
use ferrule_pmi::mapping;
use ferrule_pmi::wire::Command;

use super::events::EventSender;
use super::group::ProcessGroup;
use super::names::NameService;
use super::process::{self, EXEC_FAILED, Starter};
use super::rank::{Descriptor, Rank};
use super::spawn::SpawnRequests;
use super::store::{Get, Store};
use super::{Outbox, report_unstarted, stacks};
use crate::mpiexec::clock::Time;
use crate::mpiexec::protocol::{Entries, JobNumber, Launch, Processes, RankId, Report, Stage};

/// PMI-1's customary limits.
const MAX_KEY_LEN: usize = 256;
const MAX_VALUE_LEN: usize = 1024;

pub struct Job {
    pub ranks: BTreeMap<u32, Rank>,
    number: JobNumber,
    program_names: Vec<OsString>,
    universe_size: u32,
    store: Store,
    /// Those that have started MPI since the last report. Most go along with the fence.
    initialized: Processes,
    names: NameService,
    local_size: usize,
    in_fence: usize,
    uses_mpi: bool,
    /// While the job is held for a debugger, the answers to `init` that are kept back.
    held: Option<Vec<(u32, Command)>>,
    event_sender: EventSender,
}

impl Job {
    pub fn start(
        launch: &Launch,
        starter: &Starter,
        event_sender: EventSender,
        outbox: &mut Outbox,
    ) -> Self {
        let (mut ranks, mut processes) = (BTreeMap::new(), Vec::new());
        for (index, id) in launch.rank_ids().enumerate() {
            match starter.start(index) {
                Ok(process) => {
                    let rank = Rank::new(id, launch.ranks[index].1, process);
                    processes.push(rank.describe_process(starter.executable(index).into()));
                    ranks.insert(id.rank, rank);
                }
                Err(exit) => {
                    // One failure ends the job, so the rest need not be tried.
                    report_unstarted(launch.rank_ids().skip(index), &exit, outbox);
                    break;
                }
            }
        }
        outbox.push(Report::Started(launch.job, processes));
        Self {
            ranks,
            number: launch.job,
            program_names: launch.programs.iter().map(|program| program.name.clone()).collect(),
            universe_size: launch.universe_size,
            store: Store::with(mapping::KEY, &launch.mapping),
            initialized: Vec::new(),
            names: NameService::new(launch.id),
            local_size: launch.ranks.len(),
            in_fence: 0,
            uses_mpi: false,
            held: launch.is_held.then(Vec::new),
            event_sender,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.ranks.values().filter_map(|rank| rank.deadline).min()
    }

    pub fn end(&mut self, signal: i32, grace: Duration) {
        self.ranks.values_mut().for_each(|rank| rank.end(signal, grace));
    }

    /// Acts on deadlines and forgets ranks that are over. Returns whether any is left.
    pub fn clean_up(&mut self, leftovers: &mut Vec<ProcessGroup>, outbox: &mut Outbox) -> bool {
        let over = self.ranks.extract_if(.., |_, rank| !rank.clean_up(outbox));
        leftovers.extend(over.filter_map(|(_, rank)| rank.into_leftover()));
        !self.ranks.is_empty()
    }

    /// Reports the ranks that have ended, each after its last PMI commands.
    pub fn reap(&mut self, requests: &mut SpawnRequests, outbox: &mut Outbox) {
        let ended = self.ranks.iter_mut().filter_map(|(&rank, state)| Some((rank, state.reap()?)));
        for (rank, wait_status) in Vec::from_iter(ended) {
            self.handle_ready(rank, Descriptor::Pmi, requests, outbox);
            self.ranks.get_mut(&rank).expect("it was just reaped").report_end(wait_status, outbox);
        }
    }

    pub fn handle_ready(
        &mut self,
        rank: u32,
        descriptor: Descriptor,
        requests: &mut SpawnRequests,
        outbox: &mut Outbox,
    ) {
        let Some(state) = self.ranks.get_mut(&rank) else { return };
        match descriptor {
            Descriptor::Output(stream) => drop(state.forward(stream, outbox)),
            Descriptor::Stalled(stream) => state.drain(stream, outbox),
            Descriptor::Inspection => outbox.extend(state.read_wait()),
            Descriptor::Input => state.feed(),
            Descriptor::Pmi => {
                for command in state.pmi.commands() {
                    self.serve(rank, &command, requests, outbox);
                }
            }
        }
    }

    pub fn release(&mut self) {
        for (rank, answer) in self.held.take().unwrap_or_default() {
            self.ranks.get_mut(&rank).into_iter().for_each(|rank| rank.pmi.answer(&answer));
        }
    }

    pub fn complete_fence(&mut self, blocks: Option<Vec<Entries>>) {
        self.store.complete_fence(blocks);
        self.in_fence = 0;
        self.names.fence_has_ended();
        self.ranks.values_mut().for_each(|rank| rank.pmi.answer(&Command::new("barrier_out")));
    }

    pub fn add_fetched(&mut self, key: &str, entries: Entries) {
        let (ranks, value) = self.store.add_fetched(key, entries);
        for rank in ranks {
            self.ranks.entry(rank).and_modify(|rank| rank.pmi.answer(&get_result(value)));
        }
    }

    /// Serves one command of PMI-1.
    fn serve(
        &mut self,
        rank: u32,
        command: &Command,
        requests: &mut SpawnRequests,
        outbox: &mut Outbox,
    ) {
        let id = RankId { job: self.number, rank };
        let rank = self.ranks.get_mut(&rank).expect("it has just spoken");
        // A debugger holds the job before the fence, and a session has none.
        let mut report_initialized = |processes: &mut Processes| {
            let processes = Some(std::mem::take(processes)).filter(|it| !it.is_empty());
            outbox.extend(processes.map(|it| Report::Initialized(id.job, it)));
        };
        let answer = match command.name() {
            "init" => {
                rank.restart();
                self.names.program_has_started(id.rank);
                let executable = std::fs::read_link(format!("/proc/{}/exe", rank.pid()));
                self.initialized.push(rank.describe_process(executable.unwrap_or_default()));
                let answer = result("response_to_init", command.text("pmi_version") == Some("1"))
                    .with("pmi_version", 1)
                    .with("pmi_subversion", 1)
                    .with(VERSION_FIELD, ferrule_base::VERSION)
                    .with("kvsname", self.names.store())
                    .with("appnum", rank.app)
                    .with("size", self.universe_size);
                match &mut self.held {
                    Some(held) => {
                        report_initialized(&mut self.initialized);
                        return held.push((id.rank, answer));
                    }
                    None => answer,
                }
            }
            "get_maxes" => result("maxes", true)
                .with("kvsname_max", MAX_KEY_LEN)
                .with("keylen_max", MAX_KEY_LEN)
                .with("vallen_max", MAX_VALUE_LEN),
            "get_my_kvsname" => result("my_kvsname", true).with("kvsname", self.names.store()),
            "get_appnum" => result("appnum", true).with("appnum", rank.app),
            "get_universe_size" => result("universe_size", true).with("size", self.universe_size),
            "put" => {
                let entry = command.field("key").zip(command.field("value"));
                result("put_result", entry.map(|entry| self.store.put(entry)).is_some())
            }
            "get" => {
                let key = command.text("key").unwrap_or_default();
                match self.store.get(id.rank, key) {
                    Get::Known(value) => get_result(value),
                    Get::Awaited { is_first } => {
                        return outbox.extend(
                            is_first.then(|| Report::Fetch { job: id.job, key: key.into() }),
                        );
                    }
                }
            }
            "publish_name" => {
                report_initialized(&mut self.initialized);
                let report = self.names.publish(id, command);
                result("publish_result", report.map(|report| outbox.push(report)).is_some())
            }
            "lookup_name" => match self.names.look_up(id, command) {
                Some(report) => return outbox.push(report),
                None => result("lookup_result", false),
            },
            "barrier_in" => {
                if !std::mem::replace(&mut self.uses_mpi, true) {
                    outbox.push(Report::UsesMpi(self.number));
                }
                self.in_fence += 1;
                if self.in_fence == self.local_size {
                    let (entries, processes) =
                        (self.store.take_fresh(), std::mem::take(&mut self.initialized));
                    outbox.push(Report::Fence { job: self.number, entries, processes });
                }
                return;
            }
            "finalize" => {
                rank.stage = match self.names.has_fenced() {
                    true => Stage::Finalized,
                    false => Stage::AfterSessions,
                };
                result("finalize_ack", true)
            }
            RESUME => {
                rank.stage = Stage::Running;
                result("resume_ack", true)
            }
            "abort" => {
                let reason = command.text(REASON).and_then(|reason| hex::decode(reason).ok());
                let reason = reason.map(|reason| String::from_utf8_lossy(&reason).into_owned());
                return rank.report_abort(command.field("exitcode").unwrap_or(1), reason, outbox);
            }
            EXEC_FAILED => {
                let error = io::Error::from_raw_os_error(command.field("errno").unwrap_or(0));
                let name = &self.program_names[rank.app as usize];
                return rank.exec_failure = Some(process::failure(name, &error));
            }
            ABORTING => return outbox.push(Report::Aborting),
            TOLERANT => return outbox.push(Report::Tolerant(id)),
            CONNECTION => {
                let jobs = [OWN, OTHER].map(|key| command.field(key).unwrap_or_default());
                let is_connected = command.field(IS_CONNECTED) == Some(true);
                return outbox.push(Report::Connection { rank: id, jobs, is_connected });
            }
            PEER_LOST => return rank.lost_peer = true,
            name => match Channel::from_command(name).zip(rank.pmi.take_socket()) {
                Some((Channel::Spawn, socket)) => return requests.add(socket),
                Some((Channel::Inspection, socket)) => return rank.inspect_through(socket),
                Some((Channel::Stack, socket)) => {
                    return stacks::serve(id, socket, self.event_sender.clone());
                }
                None => result("error", false).with("msg", "unsupported_command"),
            },
        };
        rank.pmi.answer(&answer);
    }
}

fn result(name: &str, success: bool) -> Command {
    Command::new(name).with("rc", if success { 0 } else { -1 })
}

fn get_result(value: Option<&str>) -> Command {
    match value {
        Some(value) => result("get_result", true).with("value", value),
        None => result("get_result", false).with("msg", "key_not_found"),
    }
}
