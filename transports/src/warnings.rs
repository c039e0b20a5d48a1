//! Warnings that a job prints once on each node.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use ferrule_base::{JobId, log};
use parking_lot::Mutex;

/// For each topic that is dealt with, a socket whose name tells the node's other ranks so.
#[derive(Default)]
pub struct Warnings(Mutex<HashMap<u64, Option<io::Result<UnixDatagram>>>>);

impl Warnings {
    /// Prints `line`, unless this process or another of `job` on this node has warned of `topic`.
    pub fn tell(&self, job: Option<JobId>, topic: &str, line: impl Display) {
        let mut hasher = DefaultHasher::new();
        topic.hash(&mut hasher);
        self.0.lock().entry(hasher.finish()).or_insert_with_key(|topic| {
            let claim = job.map(|job| {
                let name =
                    SocketAddr::from_abstract_name(format!("ferrule-warned-{job}-{topic:x}"))?;
                UnixDatagram::bind_addr(&name)
            });
            if !matches!(&claim, Some(Err(error)) if error.kind() == ErrorKind::AddrInUse) {
                log::tell(line);
            }
            claim
        });
    }
}
