//! What the engine has to tell the operation that runs the protocols of fault tolerance.
//!
//! Those talk by *mail*: bytes for a process, outside any context. So it arrives whatever has been
//! revoked, freed or not yet created.

use std::collections::HashMap;

use ferrule_base::ProcessId;

use crate::ids::{ContextId, EndpointId};
use crate::operation::Waker;
use crate::packet::Control;
use crate::request::{Deferred, Requests};

/// It fits a frame of any transport.
const MAIL_PER_FRAME: usize = 200;

#[derive(Debug)]
pub enum Notice {
    Mail(ProcessId, Vec<u8>),
    /// It has failed, or has left with something under way.
    Lost(ProcessId),
    /// So has its whole job.
    LostWithJob(ProcessId),
    /// It has exited in order, and answers no mail that it had yet to read.
    Exited(ProcessId),
    /// One of the library's own messages in the context has failed for a loss.
    Broken(ContextId),
}

#[derive(Default)]
pub struct Notices {
    unread: Vec<Notice>,
    /// Mail of which some frames have arrived.
    partial: HashMap<EndpointId, Vec<u8>>,
    reader: Option<Waker>,
}

pub fn frames_of(mail: &[u8]) -> impl Iterator<Item = Control> {
    let count = mail.len().div_ceil(MAIL_PER_FRAME);
    let parts = (1..).zip(mail.chunks(MAIL_PER_FRAME));
    parts.map(move |(nth, part)| Control::Mail(part.to_vec(), nth == count))
}

impl Notices {
    /// `reader` is woken by the next one.
    pub fn take(&mut self, reader: Option<Waker>) -> Vec<Notice> {
        self.reader = reader.or(self.reader);
        std::mem::take(&mut self.unread)
    }

    pub fn push(&mut self, notice: Notice, requests: &mut Requests) {
        self.unread.push(notice);
        self.wake_reader(requests);
    }

    pub fn wake_reader(&self, requests: &mut Requests) {
        self.reader.into_iter().for_each(|reader| requests.defer(Deferred::Wake(reader)));
    }

    pub fn receive_mail(
        &mut self,
        (id, from): (EndpointId, ProcessId),
        (part, is_last): (Vec<u8>, bool),
        requests: &mut Requests,
    ) {
        let mut mail = self.partial.remove(&id).unwrap_or_default();
        mail.extend(part);
        match is_last {
            true => self.push(Notice::Mail(from, mail), requests),
            false => _ = self.partial.insert(id, mail),
        }
    }

    pub fn forget(&mut self, id: EndpointId) {
        self.partial.remove(&id);
    }
}
