//! Names for jobs, processes and nodes.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::secret::random_bytes;

/// One launch. It is random under our `mpiexec`. Elsewhere it is a hash of what the launcher tells
/// every rank, since a session may not wait for another rank to choose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub [u8; 16]);

impl JobId {
    pub fn random() -> Self {
        Self(random_bytes())
    }
}

impl fmt::Display for JobId {
    /// Enough of the id to tell jobs apart in a message.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0[..4]))
    }
}

/// Unique across jobs. Its order settles crossed handshakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub job: JobId,
    /// The rank in the job's own `MPI_COMM_WORLD`.
    pub rank: u32,
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of job {}", self.rank, self.job)
    }
}

/// Equal for processes that share a kernel and a network namespace, and so can pass descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn current() -> Self {
        static CURRENT: LazyLock<NodeId> = LazyLock::new(|| {
            // Without /proc, the host name is the best evidence left.
            let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
            let network = std::fs::metadata("/proc/self/ns/net").map_or(0, |ns| ns.ino());
            let digest = Sha256::new()
                .chain_update(boot.unwrap_or_else(|_| host_name().into()))
                .chain_update(network.to_le_bytes())
                .finalize();
            NodeId(u64::from_le_bytes(std::array::from_fn(|i| digest[i])))
        });
        *CURRENT
    }
}

/// This machine's name, as the kernel has it.
pub fn host_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let name = nix::unistd::gethostname().unwrap_or_default();
        name.to_string_lossy().into_owned()
    });
    &NAME
}
