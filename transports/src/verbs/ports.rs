//! The ports that a process has opened.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Error;
use super::device::Device;
use super::history::Identity;
use super::interface::Interface;
use super::proof::ProofMemory;
use super::route::Port;
use crate::path::MAX_RAILS;

/// Each list has an entry for each port.
pub struct OpenPorts<D: Device> {
    pub interfaces: Vec<Arc<Interface<D>>>,
    pub proof_memory: Vec<Arc<ProofMemory<D>>>,
    pub descriptions: Vec<Port>,
    pub identity: Identity,
}

impl<D: Device> OpenPorts<D> {
    /// Gives each device its buffers. It fails only if that works for none.
    pub fn new(
        devices: Vec<D>,
        memlock: fn() -> Option<usize>,
        process: u64,
        warn: impl Fn(String),
    ) -> Result<Self, Error> {
        let count = devices.len().min(MAX_RAILS);
        let (mut interfaces, mut proof_memory, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for device in devices {
            if interfaces.len() == MAX_RAILS {
                break;
            }
            // The rest of the limit is for the cache, the queues and windows.
            let allowed = memlock().map_or(usize::MAX, |limit| limit / 4);
            let name = device.port().name.clone();
            let made = ProofMemory::new(&device, process)
                .and_then(|memory| Ok((Interface::new(device, allowed, count)?, memory)));
            match made.map_err(Error::on(&name, "set up buffers")) {
                Ok((interface, memory)) => {
                    interfaces.push(Arc::new(interface));
                    proof_memory.push(Arc::new(memory));
                }
                Err(error) => errors.push(error),
            }
        }
        if interfaces.is_empty() && !errors.is_empty() {
            return Err(errors.swap_remove(0));
        }
        errors.iter().for_each(|error| warn(error.left_out()));

        let descriptions = Vec::from_iter(interfaces.iter().map(|it| it.device.port().clone()));
        let mut hasher = DefaultHasher::new();
        for port in &descriptions {
            port.name.hash(&mut hasher);
            port.gids.iter().for_each(|gid| gid.address.hash(&mut hasher));
        }
        let identity = Identity { node: hasher.finish(), process };
        Ok(Self { interfaces, proof_memory, descriptions, identity })
    }
}
