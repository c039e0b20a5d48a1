//! One client for each kind of launcher, and the choice among them.

/// Declares a table of C functions that return `int`, and `open` to fill it from a library.
macro_rules! c_functions {
    ($(#[$doc:meta])* struct $table:ident { $($field:ident = $symbol:ident($($argument:ty),*);)* }) => {
        $(#[$doc])*
        struct $table {
            $($field: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)*
        }

        impl $table {
            fn open(path: &std::path::Path) -> std::result::Result<Self, libloading::Error> {
                // Its plug-ins look for its symbols in the global scope.
                let flags = libc::RTLD_LAZY | libc::RTLD_GLOBAL | libc::RTLD_NODELETE;
                // SAFETY: the library is the launcher's client, made to be loaded into ranks. The
                // types are its header's, and `RTLD_NODELETE` keeps the functions in place.
                unsafe {
                    let library = libloading::os::unix::Library::open(Some(path), flags)?;
                    Ok(Self { $($field: *library.get(stringify!($symbol).as_bytes())?,)* })
                }
            }
        }
    };
}

mod pmi1;
mod pmi2;
mod pmix;
mod slurm;
pub(crate) mod socket;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_base::{JobId, log};
use sha2::{Digest, Sha256};

use crate::detect::{self, Protocol};
use crate::{Error, Result, allocation, environment};

/// A process's job, rank and size, as its launcher gives them.
pub(crate) struct RankInfo {
    /// The same in all of the job's processes, though none has heard from another.
    pub job: JobId,
    pub rank: u32,
    pub size: u32,
    pub app_num: u32,
    pub universe_size: Option<u32>,
}

/// What [`Launcher`](crate::Launcher) needs of a protocol. Only `fence` waits for all ranks, and no
/// call keeps other threads out while it waits for one.
pub(crate) trait Client: Send + Sync {
    /// Waits for all ranks, after which `get` has their cards. A process calls it once.
    fn fence(&self, card: &str) -> Result<()>;
    fn get(&self, rank: u32) -> Result<String>;
    /// Lets `look_up` find this rank's card without a fence.
    fn publish(&self, card: &str) -> Result<()>;
    /// `None` if `rank` has not published its card yet.
    fn look_up(&self, rank: u32) -> Result<Option<String>>;
    /// A number for the node of each rank.
    fn nodes(&self, size: u32) -> Option<Vec<u32>>;
    /// Has `message` shown and the job ended. The caller exits next.
    fn abort(&self, code: i32, message: &str);
    /// Tells the launcher that this process may exit.
    fn finalize(&self) -> Result<()>;
    /// Whether `resume` works. Most launchers hang up after `finalize`.
    fn can_resume(&self) -> bool {
        true
    }
    /// Takes `finalize` back.
    fn resume(&self) -> Result<()> {
        Ok(())
    }
    /// Whether `fence` and `get` work at all. If not, `look_up` is the only source of cards.
    fn can_fence(&self) -> bool {
        true
    }
    /// Whether `fence` works too after `resume`.
    fn can_fence_after_resume(&self) -> bool {
        self.can_resume()
    }
    /// Finishes what other ranks may need of this one.
    fn before_exit(&self, _others_use_mpi: bool) {}
    /// Whether the launcher fails a fence that a rank reaches late.
    fn fence_expires(&self) -> bool {
        false
    }
    /// Whether the user can have the launcher leave the other ranks alone when one fails.
    fn can_outlive_ranks(&self) -> bool {
        false
    }
    /// The socket, if the launcher is Ferrule's and so takes the commands of `extension`.
    fn extended(&self) -> Option<&socket::PmiSocket> {
        None
    }
}

pub(crate) type Connected = (RankInfo, Box<dyn Client>);

/// No launcher has this process for a rank, whatever variables it has inherited.
pub(crate) static IS_ALONE: AtomicBool = AtomicBool::new(false);

pub(crate) fn connect() -> Result<Connected> {
    let protocol = detect::protocol()?;
    let knows_only_step = protocol.knows_only_step();
    let connected = match protocol {
        Protocol::Pmi1 => pmi1::connect_inherited()?,
        Protocol::Pmi1At(address) => Some(pmi1::connect_to(&address)?),
        Protocol::Pmi2 { job } => Some(pmi2::connect(&job)?),
        Protocol::Pmix => Some(pmix::connect()?),
        Protocol::Slurm { tasks } => Some(slurm::connect(tasks)?),
        Protocol::None => None,
    };
    IS_ALONE.store(connected.is_none(), Relaxed);
    let (mut info, client) = connected.unwrap_or_else(|| {
        let job = JobId::random();
        (RankInfo { job, rank: 0, size: 1, app_num: 0, universe_size: None }, Box::new(Singleton))
    });
    if knows_only_step {
        let chosen = environment::read("MPIEXEC_UNIVERSE_SIZE");
        info.universe_size = chosen.or_else(allocation::slots).or(info.universe_size);
    }
    if info.size == 1 {
        info.job = JobId::random();
    }
    Ok((info, client))
}

/// The id of the job that its launcher calls `name`. Names are short and get reused, so the id also
/// depends on `variables`, which the launcher sets alike in all of the job's processes.
fn job_id(name: &str, variables: &[&str]) -> JobId {
    let values = variables.iter().map(|name| std::env::var(name).unwrap_or_default());
    let parts = Vec::from_iter([name.to_owned()].into_iter().chain(values));
    let digest = Sha256::digest(parts.join("\0"));
    JobId(std::array::from_fn(|index| digest[index]))
}

/// With the numbers of a job and a step, these tell it from the steps of other clusters, and from
/// its own earlier runs if it was requeued.
const SLURM_STEP_VARIABLES: [&str; 3] =
    ["SLURM_CLUSTER_NAME", "SLURM_STEP_NODELIST", "SLURM_RESTART_COUNT"];

/// The key of a card, in stores that all ranks of a job share.
fn card_key(rank: u32) -> String {
    format!("ferrule-card-{rank}")
}

/// The name of a card in a name service, which other jobs may share.
fn card_name(job: JobId, rank: u32) -> String {
    format!("ferrule-{}-{rank}", hex::encode(job.0))
}

/// Turns a C library's return code into a result.
fn check(call: &'static str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Call { call, code }) }
}

fn c_string(text: &str) -> std::ffi::CString {
    std::ffi::CString::new(text.replace('\0', " ")).expect("no NUL is left")
}

/// A world of one.
struct Singleton;

impl Client for Singleton {
    fn can_outlive_ranks(&self) -> bool {
        true
    }

    fn fence(&self, _card: &str) -> Result<()> {
        Ok(())
    }

    fn get(&self, rank: u32) -> Result<String> {
        Err(Error::Refused { request: card_key(rank), answer: "not found".to_owned() })
    }

    fn publish(&self, _card: &str) -> Result<()> {
        Ok(())
    }

    fn look_up(&self, rank: u32) -> Result<Option<String>> {
        self.get(rank).map(Some)
    }

    fn nodes(&self, _size: u32) -> Option<Vec<u32>> {
        None
    }

    fn abort(&self, _code: i32, message: &str) {
        log::tell(message);
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }
}
