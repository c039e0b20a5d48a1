//! The simulated fabric, seen through the transport's device seam.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::verbs::device::{
    Access, Completion, Depths, Device, Event, Keys, Local, Queue, Region, RemoteOp, Side, Verb,
    Work,
};
use crate::verbs::route::{Gid, Network, PathRecord, Port};

use super::datagram;
use super::fabric::{Fabric, Model, Nic, Pair, Posted};
#[cfg(test)]
use crate::verbs::tests::heap::uncounted;

/// Steps that a fabric which delivers itself takes at a time, at most.
const MOST_STEPS: usize = 32;

/// Between two tries at a receiver that is not ready.
const NOT_READY_PAUSE: Duration = Duration::from_micros(200);

#[cfg(not(test))]
fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[derive(Clone)]
pub struct Shared {
    fabric: Arc<Mutex<Fabric>>,
    has_work: Arc<Condvar>,
}

impl Shared {
    pub fn new(seed: u64) -> Self {
        Self { fabric: Arc::new(Mutex::new(Fabric::new(seed))), has_work: Arc::default() }
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        uncounted(|| action(&mut self.fabric.lock()))
    }

    /// Steps the fabric whenever it has work, until [`Self::stop_delivering`].
    pub fn deliver(&self) {
        let mut fabric = self.fabric.lock();
        while fabric.delivers_itself {
            if fabric.is_idle() {
                self.has_work.wait(&mut fabric);
                continue;
            }
            let not_ready = fabric.not_ready;
            (0..MOST_STEPS).for_each(|_| fabric.step());
            if fabric.not_ready - not_ready == MOST_STEPS {
                self.has_work.wait_for(&mut fabric, NOT_READY_PAUSE);
            } else {
                MutexGuard::bump(&mut fabric);
            }
        }
    }

    /// Tells the thread that delivers of new work.
    pub fn notify(&self) {
        self.has_work.notify_one();
    }

    pub fn stop_delivering(&self) {
        self.with(|fabric| fabric.delivers_itself = false);
        self.has_work.notify_one();
    }
}

#[derive(Clone)]
pub struct Simulated {
    fabric: Shared,
    pub nic: usize,
    model: Model,
    port: Port,
}

impl Default for crate::verbs::Connector<Simulated> {
    /// It has no ports.
    fn default() -> Self {
        Self::new(crate::verbs::Options::default(), || Ok(Vec::new()))
    }
}

impl Simulated {
    /// Each rail is a subnet of its own.
    pub fn new(fabric: &Shared, rail: u16, model: Model) -> Self {
        let nic = fabric.with(|fabric| fabric.nics.len());
        let lid = nic as u16 + 1;
        let (network, address, subnet_bits) = if model.is_roce {
            let address = Ipv4Addr::from_bits(10 << 24 | u32::from(rail) << 16 | u32::from(lid));
            (Network::Roce, address.to_ipv6_mapped(), 112)
        } else {
            let address = Ipv6Addr::new(0xfec0, 0, 0, rail, 0, 0, 0, lid);
            (Network::InfiniBand { lid, global: false }, address, 64)
        };
        let port = Port {
            name: format!("{}{rail}:1", model.name),
            network,
            gids: vec![Gid { index: 0, address, subnet_bits, routable: model.is_roce }],
            mtu: 1024 << (nic % 3),
            gigabits: 100,
            max_message: model.max_message,
            max_reads: 4 << (nic % 3),
            ..Port::default()
        };
        fabric.with(|fabric| {
            fabric.nics.push(Nic {
                model,
                port: port.clone(),
                rail,
                is_down: false,
                is_cut: false,
                packets_sent: 0,
                refuses_to_pin: false,
                refuses_queues: false,
                refuses_to_connect: false,
                hides_pinned_pages: false,
                regions: Default::default(),
                receives: Default::default(),
                lost_places: 0,
                completions: Default::default(),
                bus: Default::default(),
                events: Default::default(),
                armed: false,
                woken: false,
                channel: None,
                bytes_fetched: 0,
            });
        });
        Self { fabric: fabric.clone(), nic, model, port }
    }

    /// The same port, with the faults that it has now, as a further process sees it.
    #[cfg(test)]
    pub fn reopen(&self) -> Self {
        let again = Self::new(&self.fabric, self.with_nic(|nic| nic.rail), self.model);
        self.fabric.with(|fabric| {
            let [old, new] = fabric.nics.get_disjoint_mut([self.nic, again.nic]).unwrap();
            (new.port, new.is_down, new.is_cut) = (old.port.clone(), old.is_down, old.is_cut);
            (new.refuses_to_pin, new.refuses_queues) = (old.refuses_to_pin, old.refuses_queues);
            new.refuses_to_connect = old.refuses_to_connect;
        });
        Self { port: self.port.clone(), ..again }
    }

    pub fn with_nic<T>(&self, action: impl FnOnce(&mut Nic) -> T) -> T {
        self.fabric.with(|fabric| action(&mut fabric.nics[self.nic]))
    }

    /// A number that no key or queue pair of any port has had.
    fn handle(&self) -> Handle {
        let number = self.fabric.with(|fabric| {
            fabric.last_number += 1;
            fabric.last_number
        });
        Handle { fabric: self.fabric.clone(), nic: self.nic, number }
    }
}

/// A region or a queue pair.
pub struct Handle {
    fabric: Shared,
    nic: usize,
    number: u32,
}

impl Handle {
    fn with_pair<T>(&self, action: impl FnOnce(&mut Pair) -> T) -> T {
        self.fabric.with(|fabric| action(fabric.pairs.get_mut(&self.number).unwrap()))
    }

    /// # Safety
    ///
    /// As for [`Queue::post`].
    unsafe fn enqueue(&mut self, work: Work, parts: &[Local]) {
        let (model, Local { address, len, .. }) = (self.model(), work.local);
        let may_be_inline = matches!(work.verb, Verb::Send | Verb::Remote(RemoteOp::Write, _));
        assert!(!work.inline || may_be_inline && len as usize <= model.max_inline);
        assert!(len <= model.max_message && parts.len() <= model.depths.parts);
        self.fabric.with(|fabric| {
            let pair = fabric.pairs.get_mut(&self.number).unwrap();
            pair.posted += 1;
            assert!(
                pair.posted - pair.retired <= model.depths.sends.into(),
                "the send queue overran"
            );
            if pair.failed && !pair.is_halted && !model.flushes_late_work {
                return;
            }
            let start = std::ptr::with_exposed_provenance(address);
            // SAFETY: the caller vouches for inline bytes during the call.
            let bytes =
                work.inline.then(|| unsafe { std::slice::from_raw_parts(start, len as usize) });
            let inline_bytes = bytes.unwrap_or_default().to_vec();
            pair.work.push_back(Posted {
                work,
                parts: parts.to_vec(),
                inline_bytes,
                number: pair.posted,
            });
            if !fabric.busy.contains(&self.number) {
                fabric.busy.push(self.number);
            }
        });
        self.fabric.notify();
    }

    fn model(&self) -> Model {
        self.fabric.with(|fabric| fabric.nics[self.nic].model)
    }
}

fn post_receives(
    queue: &mut VecDeque<(u64, Local)>,
    buffers: impl Iterator<Item = (u64, Local)>,
    depth: usize,
) {
    queue.extend(buffers);
    assert!(queue.len() <= depth, "the receive queue overran");
    let mut is_posted = [false; Depths::WANTED.receives];
    for &(id, _) in &*queue {
        assert!(!std::mem::replace(&mut is_posted[id as usize], true), "posted twice");
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.fabric.with(|fabric| {
            let nic = &mut fabric.nics[self.nic];
            nic.land_all();
            nic.regions.remove(&self.number);
            fabric.pairs.remove(&self.number);
            // As all three adapters do, with no word of the receive buffers among them.
            let is_ours = |(completion, _): &(Completion, u64)| completion.queue() == self.number;
            if !nic.model.wiping_frees_places {
                let arrivals = &nic.completions[Side::Receive as usize];
                nic.lost_places += arrivals.iter().filter(|it| is_ours(it)).count();
            }
            nic.completions.iter_mut().for_each(|queue| queue.retain(|it| !is_ours(it)));
        });
    }
}

impl Region for Handle {
    fn keys(&self) -> Keys {
        Keys { local: self.number, remote: self.number }
    }
}

impl Queue for Handle {
    fn number(&self) -> u32 {
        self.number
    }

    fn max_inline(&self) -> usize {
        self.model().max_inline
    }

    fn connect(&mut self, path: &PathRecord) -> io::Result<()> {
        if self.fabric.with(|fabric| fabric.nics[self.nic].refuses_to_connect) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        assert!(path.first_sent < 1 << 24 && path.global.is_some() == self.model().is_roce);
        assert!(self.with_pair(|pair| pair.path.replace(*path)).is_none());
        Ok(())
    }

    fn writes_in_order(&self) -> bool {
        self.model().in_order
    }

    unsafe fn post(&mut self, work: Work) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(work, &[]) };
        Ok(())
    }

    unsafe fn post_list(&mut self, id: u64, verb: Verb, parts: &[Local]) -> io::Result<()> {
        assert!(matches!(verb, Verb::Remote(..)) && parts.iter().all(|part| part.len > 0));
        let local = Local { len: parts.iter().map(|part| part.len).sum(), ..Local::NOTHING };
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(Work { id, verb, local, inline: false, signalled: true }, parts) };
        Ok(())
    }

    unsafe fn post_receives(
        &mut self,
        buffers: impl Iterator<Item = (u64, Local)>,
    ) -> io::Result<()> {
        let depth = self.model().depths.own_receives;
        self.with_pair(|pair| {
            assert!(pair.path.is_some() || pair.failed, "a queue pair in reset takes no receives");
            post_receives(&mut pair.receives, buffers, depth);
        });
        self.fabric.with(|fabric| fabric.flush_receives(self.number));
        Ok(())
    }

    fn halt(&mut self) {
        self.with_pair(|pair| (pair.failed, pair.is_halted) = (true, true));
        self.fabric.with(|fabric| {
            fabric.flush_receives(self.number);
            // The adapter's answer to the command cannot pass its earlier writes on the bus.
            fabric.nics[self.nic].land_all();
        });
    }
}

impl Device for Simulated {
    type Region = Handle;
    type Queue = Handle;
    type Datagrams = datagram::Handle;

    fn port(&self) -> &Port {
        &self.port
    }

    fn is_up(&self) -> bool {
        self.with_nic(|nic| !nic.is_down)
    }

    fn depths(&self) -> Depths {
        self.model.depths
    }

    unsafe fn register(&self, memory: Range<usize>, access: Access) -> io::Result<Handle> {
        if self.with_nic(|nic| nic.refuses_to_pin) || access == Access::OnDemand {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let handle = self.handle();
        self.with_nic(|nic| nic.regions.insert(handle.number, (memory, access)));
        Ok(handle)
    }

    fn hides_pinned_pages(&self) -> bool {
        self.with_nic(|nic| nic.hides_pinned_pages)
    }

    fn create_queue(&self) -> io::Result<Handle> {
        if self.with_nic(|nic| nic.refuses_queues) {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        let (handle, pair) = (self.handle(), Pair { nic: self.nic, ..Pair::default() });
        self.fabric.with(|fabric| fabric.pairs.insert(handle.number, pair));
        Ok(handle)
    }

    fn create_datagram_queue(&self, _: u16, depths: [u32; 2]) -> io::Result<datagram::Handle> {
        if self.with_nic(|nic| nic.refuses_queues) {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        Ok(datagram::Handle::new(&self.fabric, self.nic, depths))
    }

    unsafe fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()> {
        let Depths { receives, own_receives, .. } = self.model.depths;
        assert_eq!(own_receives, 0, "the port has no shared receive queue");
        self.with_nic(|nic| post_receives(&mut nic.receives, buffers, receives - nic.lost_places));
        Ok(())
    }

    fn poll<'a>(
        &self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> io::Result<&'a [Completion]> {
        self.fabric.with(|fabric| {
            // On a busy machine, a rank that spins would otherwise wait for the fabric's thread.
            if fabric.delivers_itself && !fabric.is_idle() {
                (0..fabric.rng.usize(..MOST_STEPS)).for_each(|_| fabric.step());
            }
            let queue = &mut fabric.nics[self.nic].completions[side as usize];
            let count = queue.len().min(room.len());
            for (slot, (completion, number)) in room.iter_mut().zip(queue.drain(..count)) {
                slot.write(completion);
                let pair = fabric.pairs.get_mut(&completion.queue()).unwrap();
                pair.retired = pair.retired.max(number);
            }
            // SAFETY: these have just been written.
            Ok(unsafe { room[..count].assume_init_ref() })
        })
    }

    fn arm(&self) -> io::Result<()> {
        self.with_nic(|nic| nic.armed = true);
        Ok(())
    }

    fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let open = || EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).unwrap();
        std::iter::once(self.with_nic(|nic| nic.channel.get_or_insert_with(open).as_raw_fd()))
    }

    fn clear_notifications(&self) {
        self.with_nic(|nic| {
            nic.woken = false;
            nic.channel.iter().for_each(|channel| _ = channel.read());
        });
    }

    fn next_event(&self) -> Option<Event> {
        self.with_nic(|nic| nic.events.pop_front())
    }

    fn describe(&self, status: u32) -> String {
        format!("simulated failure {status}")
    }
}
