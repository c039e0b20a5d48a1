//! What the head and its agents say to each other.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ferrule_base::hang::Wait;
use ferrule_pmi::spawn::Commission;
use serde::{Deserialize, Serialize};

/// Jobs are numbered as they start: the command line's, then each spawned one.
pub type JobNumber = u32;
/// Tells an agent's spawn requests apart.
pub type Ticket = u32;
/// Keys and values of a job's PMI store.
pub type Entries = Vec<(String, String)>;
pub type Variables = Vec<(OsString, OsString)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RankId {
    pub job: JobNumber,
    pub rank: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// The first order for a remote agent: how long either end may be silent.
    Patience(Duration),
    Start(Box<Launch>),
    /// Every rank has reached the fence.
    Release {
        job: JobNumber,
        entries: Entries,
    },
    Signal(i32),
    /// Ask each rank what it waits for.
    Inspect,
    /// Sends `signal` to the job's ranks, and kills those that are left after `grace`.
    End {
        job: JobNumber,
        signal: i32,
        grace: Duration,
    },
    /// For the rank that reads standard input. Empty at its end.
    Input(Vec<u8>),
    RefuseSpawn {
        ticket: Ticket,
        cause: String,
    },
    /// No job will follow: leave once the ranks' last output is sent.
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Empty at the stream's end.
    Output {
        rank: RankId,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// The last `Input` has been passed on.
    InputTaken,
    /// A rank of the job has called `MPI_Init`, and so will wait for all others.
    UsesMpi(JobNumber),
    /// The job's ranks on this node have all reached the fence.
    Fence {
        job: JobNumber,
        entries: Entries,
    },
    /// The rank waits to be ended.
    Aborted {
        rank: RankId,
        code: i32,
        reason: Option<String>,
        lost_peer: bool,
    },
    Gone {
        rank: RankId,
        fate: Fate,
    },
    Doing(RankId, Activity),
    Spawn {
        ticket: Ticket,
        commission: Box<Commission>,
    },
    SpawnJoined(Ticket),
    SpawnClosed(Ticket),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Fate {
    NotStarted { cause: String, status: u8 },
    Ended { wait_status: i32, stage: Stage, lost_peer: bool },
}

/// A rank that computes reports none.
#[derive(Debug, Serialize, Deserialize)]
pub enum Activity {
    NotStarted,
    Starting,
    Waiting(Wait),
    Finished,
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    BeforeInit,
    Running,
    Finalized,
}

/// One node's share of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub job: JobNumber,
    pub size: u32,
    pub universe_size: u32,
    /// The value of `PMI_process_mapping`.
    pub mapping: String,
    pub programs: Vec<Program>,
    /// Each rank of this node, with the index of its program.
    pub ranks: Vec<(u32, u32)>,
    pub binding: Binding,
    /// The rank that reads standard input, and how.
    pub input: Option<(u32, Input)>,
    /// The head's output is a terminal, so the ranks' should look like one.
    pub terminal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Inherited,
    Forwarded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub name: OsString,
    pub args: Vec<OsString>,
    /// Laid over the agent's own environment, in this order.
    pub env: Variables,
    /// Where the user asked for the program.
    pub origin: PathBuf,
    pub wdir: Option<PathBuf>,
    /// Searched before `PATH`.
    pub path: Option<OsString>,
}

/// Which processors each rank of a node may use. The default is an equal share of the cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub unbound: bool,
    pub bind_to: Option<Level>,
    /// Ranks go round these.
    pub map_by: Option<Level>,
    /// How many units of `bind_to` each rank takes.
    pub width: Option<u32>,
    /// Print what each rank got.
    pub report: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    Thread,
    Core,
    L2Cache,
    L3Cache,
    Numa,
    Package,
}
