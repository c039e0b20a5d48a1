//! What the head and its agents say to each other.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use ferrule_base::hang::{Question, Wait};
use ferrule_base::{JobId, Secret};
use ferrule_pmi::spawn::SpawnMessage;
use ferrule_stack::{Crash, Stack};
use serde::{Deserialize, Serialize};

use super::binding::Binding;
use super::gate::GateAddress;
use super::keepalive::KeepaliveAddress;

/// An agent stops reading a stream while it has sent this much of it that is not yet printed.
pub const OUTPUT_CREDIT: usize = 512 << 10;

/// The credit that a piece of output uses up: about the memory that it needs.
pub fn output_cost(bytes: &[u8]) -> usize {
    bytes.len() + 64
}

pub type NodeIndex = u32;
/// Jobs are numbered as they start: the command line's, then each spawned one.
pub type JobNumber = u32;
/// What the library calls a job, whichever launcher has started it.
pub type JobName = String;
/// Tells an agent's spawn requests apart.
pub type SpawnId = u32;
/// Keys and values of a job's PMI store.
pub type Entries = Vec<(String, String)>;
/// By rank.
pub type Processes = Vec<(u32, ProcessInfo)>;
pub type Variables = Vec<(OsString, OsString)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RankId {
    pub job: JobNumber,
    pub rank: u32,
}

/// A message from the head to an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// The first order for a remote agent.
    Hello {
        peer_timeout: Duration,
    },
    /// Become the relay of these nodes, and answer with `Adopted`.
    Adopt(Vec<(NodeIndex, String)>, Adoption),
    /// Answer now.
    StopAdopting,
    /// For a relay's children.
    Forward(Vec<(Vec<NodeIndex>, Order)>),
    Start(Box<Launch>),
    /// The job is over.
    Forget(JobNumber),
    /// Every node is `Ready` for the job.
    Proceed(JobNumber),
    /// Every rank has reached the fence.
    FenceComplete {
        job: JobNumber,
        /// What each node has put. A relay keeps it, for its children to `Fetch`.
        blocks: Option<Vec<Entries>>,
    },
    /// The answer to `Fetch`: the block that has the key, if any has.
    Fetched {
        job: JobNumber,
        key: String,
        entries: Entries,
    },
    /// The answer to `LookUp`.
    LookedUp(RankId, Lookup),
    Signal(i32),
    /// Stop every rank, and start none until `Resume`.
    Suspend,
    Resume,
    /// Ask each rank what it waits for.
    Inspect(Question),
    /// Stop those of these ranks that are on the node for a moment, and report their stacks.
    Sample(Vec<RankId>),
    /// Let the job's ranks, which were held for a debugger, go on.
    Release(JobNumber),
    /// Sends `signal`, unless it is 0, to the job's ranks, and kills those left after `grace`.
    End {
        job: JobNumber,
        signal: i32,
        grace: Duration,
    },
    /// For the ranks that read standard input. Empty at its end.
    Input(Vec<u8>),
    /// Returns that much of the stream's credit.
    Printed {
        stream: Stream,
        cost: usize,
    },
    RefuseSpawn {
        spawn_id: SpawnId,
        cause: String,
    },
    /// Every job is over. Leftovers are processes that ranks which ended well have left running.
    Finish {
        kill_leftovers: bool,
    },
}

/// How a relay gets its children.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Adoption {
    /// It starts each by its command.
    Run(Vec<CommandLine>),
    /// They dial it, and prove this secret.
    Await(Secret),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandLine {
    pub program: OsString,
    pub args: Vec<OsString>,
}

impl CommandLine {
    pub fn command(self) -> Command {
        let mut command = Command::new(self.program);
        command.args(self.args);
        command
    }
}

/// What all agents of a shared Slurm step read from their standard input.
#[derive(Serialize, Deserialize)]
pub enum Invitation {
    /// It comes first, and keeps its place and form in every version.
    Version(String),
    Plan {
        secret: Secret,
        head: GateAddress,
        places: Vec<Place>,
    },
    /// Where that relay listens.
    Parent(NodeIndex, GateAddress),
}

/// A node of a shared step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub node: NodeIndex,
    /// As Slurm knows it.
    pub name: String,
    /// `None` for the head.
    pub parent: Option<NodeIndex>,
}

/// A message from an agent to the head.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A remote agent waits for the keep-alive connection.
    Listening(KeepaliveAddress),
    /// The agent runs, in our version. The thread that reads its reports says this for it.
    Answering,
    /// A relay listens for its children.
    Gate(GateAddress),
    /// Those of a relay's children that have turned up.
    Adopted(Vec<NodeIndex>),
    /// From a relay's children.
    Relayed(Vec<(NodeIndex, Report)>),
    /// From a relay, for a child that has exited or is lost: the cause.
    Ended(String),
    /// For the relay: a rank wants this key.
    Fetch {
        job: JobNumber,
        key: String,
    },
    /// Empty at the stream's end.
    Output {
        rank: RankId,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// A line for the user.
    Notice(String),
    /// The job's programs and processors are there.
    Ready(JobNumber),
    /// The ranks that read standard input have room for one `Input`.
    InputWanted,
    /// None of them reads it any more.
    InputClosed,
    /// Slurm has sent this signal to the agent's step.
    Signalled(i32),
    /// Every rank has been stopped.
    Suspended,
    /// A rank of the job has called `MPI_Init`, and so will wait for all others.
    UsesMpi(JobNumber),
    /// The job is to go on if the rank fails.
    Tolerant(RankId),
    /// `jobs` are the rank's own and the other one.
    Connection {
        rank: RankId,
        jobs: [JobName; 2],
        is_connected: bool,
    },
    /// The job's ranks on this node have all reached the fence.
    Fence {
        job: JobNumber,
        entries: Entries,
        /// Those that have started MPI, and have not been reported as such.
        processes: Processes,
    },
    Publish {
        job: JobNumber,
        name: String,
        port: String,
    },
    /// `owner` is the rank that is to publish the name.
    LookUp {
        rank: RankId,
        name: String,
        owner: Option<u32>,
    },
    /// The rank waits to be ended.
    Aborted {
        rank: RankId,
        code: i32,
        reason: Option<String>,
        lost_peer: bool,
    },
    Exited {
        rank: RankId,
        exit: RankExit,
    },
    /// The rank is gone, and all its output has been sent.
    Closed(RankId),
    Activity(RankId, Activity),
    /// For a hang report. `None` if it cannot be read.
    Stack(RankId, Option<Stack>),
    /// The rank is about to die.
    Crashed(RankId, Crash, Stack),
    /// The node's ranks have been started.
    Started(JobNumber, Processes),
    /// These have started MPI, and may not be about to enter a fence.
    Initialized(JobNumber, Processes),
    /// The rank is about to end, since a communicator of a fault-tolerant job is aborted.
    Aborting,
    Spawn {
        spawn_id: SpawnId,
        message: Box<SpawnMessage>,
    },
    SpawnJoined(SpawnId),
    SpawnClosed(SpawnId),
    /// A remote agent has finished, but keeps its Slurm step open for leftovers.
    KeepsStepOpen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

/// What a debugger needs to attach to a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: i32,
    pub executable: OsString,
    pub has_started_mpi: bool,
}

/// How a rank ended, or why it did not start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankExit {
    NotStarted { cause: String, status: u8 },
    Ended { wait_status: i32, stage: Stage, lost_peer: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Lookup {
    Found(String),
    Absent,
    OwnerHasEnded,
}

/// A rank's entry in a hang report. A rank that computes outside MPI sends none.
#[derive(Debug, Serialize, Deserialize)]
pub enum Activity {
    NotStarted,
    Starting,
    Waiting(Wait),
    Finished,
    /// It has ended, and its output is still open.
    Ended,
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    BeforeInit,
    Running,
    /// It has closed its sessions, and has not called `MPI_Init`.
    AfterSessions,
    Finalized,
}

/// One node's share of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub job: JobNumber,
    pub id: JobId,
    pub size: u32,
    pub universe_size: u32,
    /// The value of `PMI_process_mapping`.
    pub mapping: String,
    pub programs: Vec<Program>,
    /// Each rank of this node, with the index of its program.
    pub ranks: Vec<(u32, u32)>,
    pub binding: Binding,
    /// Print the processors that each rank gets.
    pub reports_bindings: bool,
    pub gpus_per_rank: Option<u16>,
    /// The ranks start only on `Order::Proceed`, so that what one node lacks starts none.
    pub awaits_others: bool,
    /// The ranks of this node that read standard input, in order, and how they get it.
    pub readers: Vec<u32>,
    pub input: Input,
    /// Standard error is the same pipe as standard output.
    pub merges_errors: bool,
    /// The head's output is a terminal, so the ranks' should look like one.
    pub terminal: bool,
    /// The ranks wait at the start of MPI until `Release`.
    pub is_held: bool,
}

impl Launch {
    pub fn rank_ids(&self) -> impl Iterator<Item = RankId> {
        self.ranks.iter().map(|&(rank, _)| RankId { job: self.job, rank })
    }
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
    /// Taken out of the agent's own environment.
    pub excluded: NamePatterns,
    /// Where the user asked for the program.
    pub origin: PathBuf,
    pub wdir: Option<PathBuf>,
    /// Searched before `PATH`.
    pub path: Option<OsString>,
}

impl Program {
    pub fn wants_ulfm(&self) -> bool {
        let value = |name: &str| self.env.iter().rfind(|(it, _)| it == name).map(|it| it.1.clone());
        ferrule_base::settings::launch::asks_for_ulfm(value)
    }
}

/// Names of variables. One that ends in `*` stands for all that start so.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamePatterns(pub Vec<String>);

impl NamePatterns {
    pub fn matches(&self, name: &OsStr) -> bool {
        self.0.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
            None => name == pattern.as_str(),
        })
    }
}
