//! The shape of the verbs transport, for a machine that never has a device.

use std::os::fd::RawFd;

use crate::{Header, LinkId, Retry, Sink, Traffic};

#[derive(Debug, thiserror::Error)]
#[error("there is no RDMA device")]
pub struct Error;
pub enum Pending {}
pub enum Connection {}
pub enum Exposure {}
#[derive(Default)]
pub struct Connector(());
#[derive(Default)]
pub struct Verbs(());

impl Connector {
    pub fn offer(&mut self) -> Result<Option<Vec<u8>>, Error> {
        Ok(None)
    }
    pub fn answer(&mut self, _: &[u8]) -> Result<Option<(Pending, Vec<u8>)>, Error> {
        Ok(None)
    }
    pub fn confirm(&mut self, _: &[u8]) -> Result<(Connection, Vec<u8>), Error> {
        Err(Error)
    }
}
impl Pending {
    pub fn finish(self, _: &[u8]) -> Result<Connection, Error> {
        match self {}
    }
}
impl Exposure {
    pub fn descriptor(&self) -> &[u8] {
        match *self {}
    }
}
impl Verbs {
    pub fn is_active(&self) -> bool {
        false
    }
    pub fn attach(&mut self, _: LinkId, connection: Connection) -> Result<(), Error> {
        match connection {}
    }
    pub fn detach(&mut self, _: LinkId) {}
    pub fn max_payload(&self, _: LinkId) -> usize {
        0
    }
    pub fn try_send(
        &mut self,
        _: LinkId,
        _: Header,
        _: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        Err(Retry)
    }
    pub fn poll(&mut self, _: &mut impl Sink) -> bool {
        false
    }
    pub fn is_flushed(&mut self, _: LinkId) -> bool {
        true
    }
    pub fn arm(&mut self) -> bool {
        true
    }
    pub fn disarm(&mut self) {}
    pub fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }
    pub fn traffic(&self) -> Traffic {
        Traffic::default()
    }
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
    pub fn expose(&mut self, _: LinkId, _: *const u8, _: usize) -> Result<Exposure, Error> {
        Err(Error)
    }
    pub fn retire(&mut self, exposure: Exposure) {
        match exposure {}
    }
    /// # Safety
    /// The memory is valid until the read ends.
    pub unsafe fn read(
        &mut self,
        _: LinkId,
        _: *mut u8,
        _: usize,
        _: &[u8],
        _: u64,
    ) -> Result<(), Error> {
        Err(Error)
    }
}
