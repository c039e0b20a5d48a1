//! Why verbs cannot be used, and the fix.

use std::io;

use super::memlock;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{port} is active, but {cause}. Install libibverbs and its providers (rdma-core 32 or later)"
    )]
    NoLibrary { port: String, cause: String },
    #[error(
        "{port} is active, but libibverbs cannot drive it. Install its provider (ibverbs-providers), \
         and see that /dev/infiniband is there and open to this user"
    )]
    NoDriver { port: String },
    #[error("{variable} names {name}, but the active ports are: {active}")]
    UnknownDevice { variable: String, name: String, active: String },
    #[error("{port} of {host} is {state}. {fix}")]
    Inactive { port: String, host: &'static str, state: String, fix: &'static str },
    /// The same, in the peer's words.
    #[error("{0}")]
    InactiveAtPeer(String),
    #[error("{port} has no {what}; correct or unset {variable}")]
    Missing { port: String, what: String, variable: String },
    #[error("{port} has no GID; give its interface an IP address")]
    NoAddress { port: String },
    #[error("{port} is an iWARP port; only InfiniBand and RoCE are supported")]
    Iwarp { port: String },
    #[error(
        "cannot {action} on {port}: RLIMIT_MEMLOCK is {limit_kib} KiB. Run `ulimit -l unlimited` \
         in the job (under Slurm, slurmd needs LimitMEMLOCK=infinity), or set \
         FERRULE_TRANSPORTS=shm,tcp to run without RDMA. If that limit is ample, the adapter has \
         run out; `rdma resource` shows what is in use"
    )]
    MemlockTooLow { action: &'static str, port: String, limit_kib: usize },
    #[error(
        "cannot {action} on {port}: {cause}. The adapter or the job's RDMA cgroup has run out; \
         `rdma resource` shows what is in use. Run fewer ranks on this node, or raise the limit"
    )]
    Exhausted { action: &'static str, port: String, cause: String },
    #[error("cannot {action} on {port}: {cause}; `ferrule-info --check` may say more")]
    Refused { action: &'static str, port: String, cause: String },
    #[error(
        "none of the RDMA ports here ({ours}) reaches one of the peer's ({theirs}); see \
         `ferrule-info --check`, or set FERRULE_TRANSPORTS=shm,tcp"
    )]
    NoRoute { ours: String, theirs: String },
    #[error(
        "the RDMA ports here ({ours}) and the peer's ({theirs}) share no partition of which one \
         is a full member. Have the subnet manager put both in one, or correct FERRULE_VERBS_PKEY or \
         UCX_IB_PKEY"
    )]
    NoPartition { ours: String, theirs: String },
    #[error("no RDMA route to the peer is left: {0}")]
    AllFailed(String),
    #[error("the budget of queue pairs has run out during the handshake")]
    OverBudget,
    #[error("the peer's description of its RDMA ports is garbled")]
    Garbled,
}

impl Error {
    /// The warning for a port that fails while others work.
    pub fn left_out(&self) -> String {
        format!("leaving a port out: {self}")
    }

    /// For `map_err`. Every object of verbs pins memory, so any of them can meet the limit.
    pub fn on(port: &str, action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| match (cause.raw_os_error(), memlock::limit()) {
            (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => {
                Self::MemlockTooLow { action, port: port.to_owned(), limit_kib: limit >> 10 }
            }
            (Some(libc::ENOMEM | libc::ENOSPC | libc::EAGAIN), _) => {
                Self::Exhausted { action, port: port.to_owned(), cause: cause.to_string() }
            }
            _ => Self::Refused { action, port: port.to_owned(), cause: cause.to_string() },
        }
    }
}
