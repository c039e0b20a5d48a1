//! Lets a neighbour on the node map GPU memory.
//!
//! Mapping takes far longer than a copy, so mappings are kept. But one keeps its memory alive, and
//! so the owner *revokes* an export once the program has freed it. It says so on a socket that each
//! importer is connected to, where the end of the owner shows too.

mod exports;
mod imports;

use serde::{Deserialize, Serialize};
use socket2::SockAddr;

pub use self::exports::export;
pub use self::imports::{Mapping, import};
use crate::driver::IpcHandle;

/// A place in a neighbour's GPU memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    owner: Owner,
    /// These three are the allocation's.
    id: u64,
    handle: IpcHandle,
    len: usize,
    offset: usize,
}

/// Random. It names the owner's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Owner([u8; 16]);

impl Owner {
    fn address(self) -> std::io::Result<SockAddr> {
        SockAddr::unix(format!("\0ferrule-cuda-{}", hex::encode(self.0)))
    }
}

pub(crate) fn look_for_freed_memory() {
    exports::revoke_freed();
    imports::drop_revoked();
}

pub(crate) fn end_sharing() {
    exports::revoke_all();
    imports::drop_all();
}
