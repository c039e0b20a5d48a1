//! One job's ranks on this node, and the PMI service that they share.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ferrule_pmi::extension::{Channel, GREETING, PEER_LOST, REASON};
use ferrule_pmi::mapping;
use ferrule_pmi::wire::Command;

use super::Outbox;
use super::binding::Machine;
use super::process::Starter;
use super::rank::{Port, Rank};
use super::spawn::Requests;
use crate::mpiexec::protocol::{Entries, Fate, JobNumber, Launch, RankId, Report, Stage};

/// PMI-1's customary limits.
const MAX_KEY_LEN: usize = 256;
const MAX_VALUE_LEN: usize = 1024;

pub struct Job {
    pub ranks: BTreeMap<u32, Rank>,
    number: JobNumber,
    universe_size: u32,
    store: HashMap<String, String>,
    /// What was put here since the last fence.
    fresh: Entries,
    local_size: usize,
    in_fence: usize,
    uses_mpi: bool,
}

impl Job {
    /// `load` is how many ranks run here already.
    pub fn start(launch: &Launch, machine: &mut Machine, load: usize, outbox: &mut Outbox) -> Self {
        let starter = Starter::new(launch, machine, load);
        let mut ranks = BTreeMap::new();
        for (index, &(rank, app)) in launch.ranks.iter().enumerate() {
            let id = RankId { job: launch.job, rank };
            // One failure ends the job, so the rest need not be tried.
            let started = match ranks.len() == index {
                true => starter.start(index),
                false => {
                    Err(Fate::NotStarted { cause: "an earlier rank failed".into(), status: 1 })
                }
            };
            match started {
                Ok(process) => drop(ranks.insert(rank, Rank::new(id, app, process))),
                Err(fate) => outbox.push(Report::Gone { rank: id, fate }),
            }
        }
        Self {
            ranks,
            number: launch.job,
            universe_size: launch.universe_size,
            store: HashMap::from([(mapping::KEY.to_owned(), launch.mapping.clone())]),
            fresh: Vec::new(),
            local_size: launch.ranks.len(),
            in_fence: 0,
            uses_mpi: false,
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.values().filter(|rank| rank.is_running())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.ranks.values().filter_map(|rank| rank.deadline).min()
    }

    pub fn end(&mut self, signal: i32, grace: Duration) {
        self.ranks.values_mut().for_each(|rank| rank.end(signal, grace));
    }

    /// Acts on deadlines and forgets ranks that are over. Returns whether any is left.
    pub fn tidy(&mut self, outbox: &mut Outbox) -> bool {
        self.ranks.retain(|_, rank| rank.tidy(outbox));
        !self.ranks.is_empty()
    }

    /// Reports the ranks that have ended, each after its last words.
    pub fn reap(&mut self, requests: &mut Requests, outbox: &mut Outbox) {
        let ended = self.ranks.iter_mut().filter_map(|(&rank, state)| Some((rank, state.reap()?)));
        for (rank, wait_status) in Vec::from_iter(ended) {
            self.attend(rank, Port::Pmi, requests, outbox);
            self.ranks.get_mut(&rank).expect("it was just reaped").report_end(wait_status, outbox);
        }
    }

    pub fn attend(&mut self, rank: u32, port: Port, requests: &mut Requests, outbox: &mut Outbox) {
        let Some(state) = self.ranks.get_mut(&rank) else { return };
        match port {
            Port::Output(stream) => drop(state.forward(stream, outbox)),
            Port::Inspection => outbox.extend(state.read_wait()),
            Port::Input => state.feed(outbox),
            Port::Pmi => {
                for command in state.pmi.commands() {
                    self.serve(rank, &command, requests, outbox);
                }
            }
        }
    }

    pub fn release(&mut self, entries: Entries) {
        self.store.extend(entries);
        self.in_fence = 0;
        self.ranks.values_mut().for_each(|rank| rank.pmi.answer(&Command::new("barrier_out")));
    }

    /// Serves one command of PMI-1.
    fn serve(
        &mut self,
        rank: u32,
        command: &Command,
        requests: &mut Requests,
        outbox: &mut Outbox,
    ) {
        let rank = self.ranks.get_mut(&rank).expect("it has just spoken");
        let result =
            |name, success: bool| Command::new(name).with("rc", if success { 0 } else { -1 });
        let answer = match command.name() {
            "init" => {
                rank.restart();
                if !std::mem::replace(&mut self.uses_mpi, true) {
                    outbox.push(Report::UsesMpi(self.number));
                }
                result("response_to_init", command.text("pmi_version") == Some("1"))
                    .with("pmi_version", 1)
                    .with("pmi_subversion", 1)
                    .with(GREETING, ferrule_base::VERSION)
            }
            "get_maxes" => result("maxes", true)
                .with("kvsname_max", MAX_KEY_LEN)
                .with("keylen_max", MAX_KEY_LEN)
                .with("vallen_max", MAX_VALUE_LEN),
            "get_my_kvsname" => result("my_kvsname", true)
                .with("kvsname", format_args!("ferrule_{}_{}", std::process::id(), self.number)),
            "get_appnum" => result("appnum", true).with("appnum", rank.app),
            "get_universe_size" => result("universe_size", true).with("size", self.universe_size),
            "put" => {
                let entry = command.field("key").zip(command.field("value"));
                self.fresh.extend(entry.clone());
                self.store.extend(entry.clone());
                result("put_result", entry.is_some())
            }
            "get" => match command.text("key").and_then(|key| self.store.get(key)) {
                Some(value) => result("get_result", true).with("value", value),
                None => result("get_result", false).with("msg", "key_not_found"),
            },
            "barrier_in" => {
                self.in_fence += 1;
                if self.in_fence == self.local_size {
                    let entries = std::mem::take(&mut self.fresh);
                    outbox.push(Report::Fence { job: self.number, entries });
                }
                return;
            }
            "finalize" => {
                rank.stage = Stage::Finalized;
                result("finalize_ack", true)
            }
            "abort" => {
                let reason = command.text(REASON).and_then(|reason| hex::decode(reason).ok());
                let reason = reason.map(|reason| String::from_utf8_lossy(&reason).into_owned());
                return rank.report_abort(command.field("exitcode").unwrap_or(1), reason, outbox);
            }
            PEER_LOST => return rank.lost_peer = true,
            name => match Channel::from_command(name).zip(rank.pmi.take_socket()) {
                Some((Channel::Spawn, socket)) => return requests.add(socket),
                Some((Channel::Inspection, socket)) => return rank.inspect_through(socket),
                None => result("error", false).with("msg", "unsupported_command"),
            },
        };
        rank.pmi.answer(&answer);
    }
}
