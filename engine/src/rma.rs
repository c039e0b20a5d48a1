//! Get, put and flush on a peer's memory, by whichever of its endpoint's paths takes the key.
//!
//! The target's CPU takes no part in these. What needs it, such as an accumulate or a lock, is an
//! active message: a tagged message to an operation that runs in the background.

use ferrule_datatype::Buffer;
use ferrule_transports::{Key, Path, Transfer, Transports};

use crate::endpoint::{Endpoint, Status};
use crate::error::Error;
use crate::ids::{EndpointId, RequestId};
use crate::request::{Requests, Stage};

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Get,
    Put,
    /// Completes once earlier puts are in the target's memory.
    Flush,
}

/// What a transport reports a transfer by.
pub struct Token {
    pub ours: RequestId,
    /// The peer's request, if it is a rendezvous.
    pub theirs: RequestId,
}

impl Token {
    pub fn to_bits(&self) -> u64 {
        u64::from(self.theirs.0) << 32 | u64::from(self.ours.0)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { ours: RequestId(bits as u32), theirs: RequestId((bits >> 32) as u32) }
    }
}

pub fn path_to(endpoint: &Endpoint, key: &Key, transports: &mut Transports) -> Option<Path> {
    endpoint.paths().iter().copied().find(|&path| transports.accepts(path, key))
}

/// Starts a transfer between `buffer` and as many bytes at `key`. The endpoint is open or has failed.
pub fn start(
    (id, endpoint): (EndpointId, &mut Endpoint),
    (verb, key, buffer): (Verb, Key, Buffer),
    requests: &mut Requests,
    transports: &mut Transports,
) -> RequestId {
    let ours = requests.add(buffer.clone(), Stage::Rma(id));
    endpoint.hold();
    let (token, all) = (Token { ours, theirs: ours }.to_bits(), 0..buffer.len());
    let transfer = path_to(endpoint, &key, transports).map(|path| match verb {
        Verb::Get => transports.get(path, key, (buffer, all), token),
        Verb::Put => transports.put(path, key, (buffer, all), token),
        Verb::Flush => transports.flush(path, key, token),
    });
    match (transfer, endpoint.status()) {
        (Some(Transfer::Done), _) => requests.complete(ours),
        (Some(Transfer::Started), _) => endpoint.transfer_started(),
        (_, Status::Failed(loss)) => requests.fail(ours, loss.clone()),
        _ => {
            let peer = endpoint.process();
            requests.fail(ours, Error::system(format!("{peer} cannot be reached by RDMA")));
        }
    }
    ours
}
