//! What the polling thread keeps of a [`DatagramPort`]: its free send buffers, and its failure.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::port::{Address, DatagramPort};
use super::stream::{Prefix, Transmission};
use super::{OVERHEAD, Terms};
use crate::verbs::device::{Completion, DatagramQueue, Device, Side, Verb, Work};
use crate::verbs::interface::Interface;
use crate::verbs::pool::BATCH;

pub struct Queue<D: Device> {
    pub port: Arc<DatagramPort<D>>,
    pub interface: Arc<Interface<D>>,
    free: Vec<u16>,
    /// Why it has failed, until its links have been told.
    pub failure: Option<String>,
}

impl<D: Device> Queue<D> {
    pub fn new(port: Arc<DatagramPort<D>>, interface: Arc<Interface<D>>) -> Self {
        Self { free: (0..port.sends).collect(), port, interface, failure: None }
    }

    pub fn has_failed(&self) -> bool {
        self.port.has_failed.load(Relaxed)
    }

    pub fn fail(&mut self, cause: String) {
        if !self.port.has_failed.swap(true, Relaxed) {
            self.failure = Some(cause);
        }
    }

    fn poll<'a>(
        &mut self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> &'a [Completion] {
        let polled = self.port.queue.poll(side, room);
        let completions = polled.inspect_err(|error| self.fail(format!("cannot poll: {error}")));
        let completions = completions.unwrap_or_default();
        if let Some((status, syndrome)) = completions.iter().find_map(Completion::failure) {
            let words = self.interface.device.describe(status);
            self.fail(format!("{words} (status {status}, vendor syndrome {syndrome:#x})"));
        }
        completions
    }

    /// Takes back the buffers of the sends that have completed.
    pub fn reap(&mut self) {
        let mut room = [MaybeUninit::uninit(); BATCH];
        while self.free.len() < self.port.sends.into()
            && let completions @ [_, ..] = self.poll(Side::Send, &mut room)
        {
            self.free.extend(completions.iter().map(|completion| completion.id() as u16));
        }
    }

    /// If not, a completion will come.
    pub fn has_room(&mut self) -> bool {
        if self.free.is_empty() {
            self.reap();
        }
        !self.free.is_empty()
    }

    /// There must be room.
    pub fn post(&mut self, (address, peer): (&Address<D>, Terms), packet: &Transmission) {
        let (buffer, len) = (self.free.pop().expect("there is room"), OVERHEAD + packet.body.len());
        let fill = |room: &mut [u8]| {
            let (token, rest) = room.split_at_mut(size_of::<u64>());
            token.copy_from_slice(&peer.token.to_le_bytes());
            packet.prefix.write(rest);
            rest[Prefix::SIZE..].copy_from_slice(packet.body);
        };
        let (local, inline) = (self.port.local(buffer, len), len <= self.port.queue.max_inline());
        let work = Work { id: buffer.into(), verb: Verb::Send, local, inline, signalled: true };
        // SAFETY: the buffer was free, and stays taken until its completion.
        let posted = unsafe {
            self.port.fill(buffer, len, fill);
            self.port.queue.post(work, address, peer.queue)
        };
        if let Err(error) = posted {
            self.free.push(buffer);
            self.fail(format!("cannot post work: {error}"));
        }
    }

    /// Shows `take` a batch of the packets that have arrived. Whether more may be waiting.
    pub fn receive(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let arrivals = self.poll(Side::Receive, &mut room);
        if arrivals.is_empty() || self.has_failed() {
            return false;
        }
        for arrival in arrivals {
            // SAFETY: it is posted again only below.
            take(unsafe { self.port.packet(arrival.id() as u16, arrival.received()) });
        }
        // SAFETY: each has come back in a completion, and its packet has been taken.
        let posted = unsafe { self.port.post_receives(arrivals.iter().map(|it| it.id() as u16)) };
        posted.unwrap_or_else(|error| self.fail(format!("cannot post receives: {error}")));
        arrivals.len() == BATCH
    }
}
