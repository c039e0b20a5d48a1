//! An open port with its buffers: what the thread that connects shares with the one that polls.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use parking_lot::Mutex;
use slab::Slab;

use super::datagram::DatagramPort;
use super::device::{Access, Device, Local, Queue, RemoteAddress};
use super::packet::{BUFFER, Credit};
use super::pinned::Pinned;
use super::pool::{Pool, Share};

/// With fewer receive buffers than this, TCP is the better choice.
const FEWEST_RECEIVES: usize = 16;

/// The most send buffers of one port, and of all ports together.
const MOST_SENDS: usize = 256;
const ALL_SENDS: usize = 384;

/// A port has a credit word for this many links per receive buffer, up to a limit.
const LINKS_PER_RECEIVE: usize = 64;
const MOST_LINKS: usize = 16 << 10;

pub struct Interface<D: Device> {
    pub pool: Pool<D>,
    /// The send buffers, and a byte for flushes. All peers share them.
    buffers: Pinned<D>,
    pub sends: u16,
    /// A word for each link, to which its peer writes a [`Credit`].
    credits: Pinned<D>,
    /// The words that are in use.
    accounts: Mutex<Slab<()>>,
    most_accounts: usize,
    /// Queue pairs that can receive already, but whose link the engine has not attached yet.
    unattached: Mutex<HashSet<u32>>,
    datagram_ports: Mutex<Vec<Arc<DatagramPort<D>>>>,
    /// What one of those may pin.
    datagram_budget: usize,
    pub device: D,
}

impl<D: Device> Interface<D> {
    /// Gets one of so many ports ready to receive. Together they pin about `budget` bytes at most.
    pub fn new(device: D, budget: usize, ports: usize) -> io::Result<Self> {
        let buffers = budget / ports / BUFFER;
        let receives = buffers.saturating_sub(MOST_SENDS).max(buffers * 2 / 3).max(FEWEST_RECEIVES);
        let receives = receives.min(device.depths().receives);
        let sends = receives.div_ceil(2).min(MOST_SENDS).min(ALL_SENDS / ports);
        let most_accounts = MOST_LINKS.min(receives * LINKS_PER_RECEIVE);
        Ok(Self {
            pool: Pool::new(&device, receives)?,
            buffers: Pinned::new(&device, sends * BUFFER + 1, Access::Local)?,
            sends: sends as u16,
            credits: Pinned::new(&device, most_accounts * Credit::SIZE, Access::Shared)?,
            accounts: Mutex::default(),
            most_accounts,
            unattached: Mutex::default(),
            datagram_ports: Mutex::default(),
            datagram_budget: budget / ports / 2,
            device,
        })
    }

    /// It is made for the first link that needs it.
    pub fn datagram_port(&self, partition: u16) -> io::Result<Arc<DatagramPort<D>>> {
        let mut ports = self.datagram_ports.lock();
        ports.retain(|port| !port.has_failed.load(Relaxed));
        if let Some(port) = ports.iter().find(|port| port.partition == partition) {
            return Ok(port.clone());
        }
        let port = Arc::new(DatagramPort::new(&self.device, partition, self.datagram_budget)?);
        ports.push(port.clone());
        Ok(port)
    }

    /// A send buffer.
    #[inline]
    pub fn buffer(&self, buffer: u16) -> *mut u8 {
        self.buffers.at(usize::from(buffer) * BUFFER)
    }

    #[inline]
    pub fn local(&self, buffer: u16, len: usize) -> Local {
        self.buffers.local(usize::from(buffer) * BUFFER, len)
    }

    /// Where every flush puts the byte that it reads.
    pub fn flush_byte(&self) -> Local {
        self.local(self.sends, 1)
    }

    pub fn is_unattached(&self, queue: u32) -> bool {
        self.unattached.lock().contains(&queue)
    }
}

/// What a link holds on the port of its frames: a share of the receive buffers, and a credit word.
/// It must be dropped after the link's queue pairs.
pub struct Account<D: Device> {
    interface: Arc<Interface<D>>,
    pub share: Share,
    index: usize,
    /// Lives as long as `interface`.
    word: &'static AtomicU64,
}

impl<D: Device> Account<D> {
    pub fn open(interface: &Arc<Interface<D>>) -> io::Result<Self> {
        let mut accounts = interface.accounts.lock();
        if accounts.len() == interface.most_accounts {
            return Err(io::Error::other(format!("it has {} links already", accounts.len())));
        }
        let share = interface.pool.open(&interface.device)?;
        let index = accounts.insert(());
        // SAFETY: the word is aligned and within the mapping, which `self` keeps alive. The
        // reference never leaves `self`, and an atomic may change under us.
        let word =
            unsafe { AtomicU64::from_ptr(interface.credits.at(index * Credit::SIZE).cast()) };
        word.store(0, Relaxed);
        Ok(Self { interface: interface.clone(), share, index, word })
    }

    /// Where the peer writes. It may also read there.
    pub fn remote_address(&self) -> RemoteAddress {
        self.interface.credits.remote_address().at(self.index * Credit::SIZE)
    }

    /// What the peer last wrote.
    #[inline(always)]
    pub fn credit(&self) -> Credit {
        Credit::from_bits(u64::from_le(self.word.load(Acquire)))
    }

    /// Gives the queue pair of the link's frames its receives, where it has a queue of its own.
    ///
    /// # Safety
    ///
    /// It is called once, and the queue pair is dropped before `self`.
    pub unsafe fn post_receives(&self, queue: &mut D::Queue) -> io::Result<()> {
        if self.share.buffers.is_empty() {
            return Ok(());
        }
        let buffers = self.share.buffers.iter().copied();
        // SAFETY: they are this account's alone, and the caller promises the rest.
        unsafe { queue.post_receives(self.interface.pool.receives(buffers)) }
    }
}

impl<D: Device> Drop for Account<D> {
    fn drop(&mut self) {
        self.interface.accounts.lock().remove(self.index);
        self.interface.pool.close(&mut self.share);
    }
}

/// Has what arrives on a queue pair kept for as long as it lives.
pub struct Reservation<D: Device> {
    interface: Arc<Interface<D>>,
    queue: u32,
}

impl<D: Device> Reservation<D> {
    pub fn new(interface: &Arc<Interface<D>>, queue: u32) -> Self {
        interface.unattached.lock().insert(queue);
        Self { interface: interface.clone(), queue }
    }
}

impl<D: Device> Drop for Reservation<D> {
    fn drop(&mut self) {
        self.interface.unattached.lock().remove(&self.queue);
    }
}
