//! Sets up the memory that two neighbours share: signals, a ring each way, and bounce buffers.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use ferrule_base::{Nonce, explain, host_name};
use ferrule_datatype::memory::STAGING_SKEW;

use super::bell::{Bell, WaitFlag};
use super::bounce::{self, BounceBuffers};
use super::peer_arena::Notice;
use super::ring::{Place, Ring};
use super::{Doorbell, Segment, barrier};
use crate::Options;
use crate::transport::{Connect, Terms};

/// The start of a pair's segment. Index 0 is the end that made it. Written only to park.
#[repr(C, align(128))]
pub(super) struct Signals {
    /// Each end's wait for a frame.
    pub for_frame: [WaitFlag; 2],
    /// Each end's wait for room.
    pub for_room: [WaitFlag; 2],
    /// Where each end has `nonce` mapped, to test kernel copies against.
    pub nonce_address: [AtomicU64; 2],
    pub nonce: [u8; 16],
}

#[repr(C, align(4096))]
struct Head {
    signals: Signals,
    rings: [Ring; 2],
}

/// After the head come two bulk areas, and as much again for the bounce buffers.
const AREAS: usize = 3;
const FIRST_AREA: usize = size_of::<Head>() + STAGING_SKEW;
const SMALLEST_BULK: usize = 16 << 10;

/// Bulk areas shrink as a process gains neighbours, which bounds the total. The first are twice a
/// core's own cache: writing a line that is still there from the last lap takes twice as long.
fn bulk_len(neighbours: usize) -> usize {
    let wanted: usize = match neighbours {
        0..4 => 2 << 20,
        4..8 => 1 << 20,
        8..16 => 256 << 10,
        16..64 => 64 << 10,
        _ => SMALLEST_BULK,
    };
    let allowed = Segment::longest().saturating_sub(FIRST_AREA) / AREAS;
    1 << wanted.min(allowed).max(SMALLEST_BULK).ilog2()
}

/// What a process shows to all its neighbours.
#[repr(C)]
struct Status {
    bell: Bell,
    /// The name of its doorbell.
    doorbell: AtomicU64,
    present: Present,
    arena: Notice,
}

/// Written in every wait, so it has a pair of cache lines to itself.
#[repr(C, align(128))]
struct Present(AtomicU8);

/// Tells neighbours whether this process spins in the library. It is only a hint.
pub struct Presence(Arc<SharedBell>);

impl Presence {
    #[inline(always)]
    pub fn set(&self, present: bool) {
        // A store would take the line from the neighbours that look at it.
        let flag = &self.0.status().present.0;
        if flag.load(Relaxed) != present.into() {
            flag.store(present.into(), Relaxed);
        }
    }
}

/// A process's bell, in memory that its neighbours map.
pub(super) struct SharedBell(Segment);

impl SharedBell {
    fn map(descriptor: OwnedFd) -> io::Result<Self> {
        let segment = Segment::map(descriptor)?;
        if segment.len() < size_of::<Status>() {
            return Err(malformed());
        }
        Ok(Self(segment))
    }

    #[inline]
    pub fn get(&self) -> &Bell {
        &self.status().bell
    }

    pub fn arena(&self) -> &Notice {
        &self.status().arena
    }

    #[inline]
    fn status(&self) -> &Status {
        // SAFETY: the segment is page-aligned and large enough, and any bytes are a valid `Status`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the peer's shared memory has the wrong size")
}

/// Makes connections, on the thread that does handshakes.
#[derive(Clone)]
pub struct Connector {
    pub(super) bell: Arc<SharedBell>,
    pub(super) doorbell: Arc<Doorbell>,
}

fn cannot_share(error: io::Error) -> String {
    format!("cannot share memory on {}: {}", host_name(), explain(&error))
}

/// The terms are one byte, which says whether to use `membarrier`. The caller sends its bell, and
/// the callee the pair's segment and its own bell.
impl Connect for Connector {
    type Pending = Connection;
    type Connection = Connection;

    fn new() -> io::Result<Self> {
        barrier::register();
        let (bell, doorbell) =
            (SharedBell(Segment::create(size_of::<Status>())?), Doorbell::new()?);
        bell.status().doorbell.store(doorbell.name(), Relaxed);
        Ok(Self { bell: Arc::new(bell), doorbell: Arc::new(doorbell) })
    }

    fn offer(&self, options: &Options) -> Result<Terms, String> {
        let bell = self.bell().map_err(cannot_share)?;
        Ok(Terms { bytes: vec![wants_membarrier(options).into()], descriptors: vec![bell] })
    }

    fn answer(
        &self,
        options: &Options,
        mut offer: Terms,
    ) -> Result<Option<(Connection, Terms)>, String> {
        let Some(bell) = offer.descriptors.pop() else { return Ok(None) };
        let asymmetric = offer.bytes == [1] && wants_membarrier(options);
        let answer = || {
            let mut connection = self.create(bell, asymmetric)?;
            let segment = connection.segment.descriptor().expect("it is new");
            let segment = segment.try_clone_to_owned()?;
            connection.segment.close_descriptor();
            let descriptors = vec![segment, self.bell()?];
            Ok(Some((connection, Terms { bytes: vec![asymmetric.into()], descriptors })))
        };
        answer().map_err(cannot_share)
    }

    fn confirm(&self, answer: Terms) -> Result<(Connection, Vec<u8>), String> {
        let [segment, bell] = <[OwnedFd; 2]>::try_from(answer.descriptors)
            .map_err(|_| "its shared memory did not arrive")?;
        let connection = Segment::map(segment)
            .and_then(|segment| self.connection(segment, 1, bell, answer.bytes == [1]));
        Ok((connection.map_err(cannot_share)?, Vec::new()))
    }

    fn finish(connection: Connection, _: &[u8]) -> Result<Connection, String> {
        Ok(connection)
    }
}

/// Ranks that share cores sleep often, and `membarrier` would interrupt those at work.
fn wants_membarrier(options: &Options) -> bool {
    barrier::register() && options.ranks_per_core <= 1
}

impl Connector {
    pub fn presence(&self) -> Presence {
        Presence(self.bell.clone())
    }

    /// Goes to every neighbour.
    fn bell(&self) -> io::Result<OwnedFd> {
        self.bell.0.descriptor().expect("our own bell stays open").try_clone_to_owned()
    }

    /// Makes the pair's segment. `asymmetric` says that both ends use `membarrier`.
    fn create(&self, peer_bell: OwnedFd, asymmetric: bool) -> io::Result<Connection> {
        // Every connection holds a clone of our bell.
        let neighbours = Arc::strong_count(&self.bell);
        let segment = Segment::create(FIRST_AREA + AREAS * bulk_len(neighbours))?;
        // SAFETY: the segment starts with a `Head`, which nobody else can see yet.
        unsafe { (*segment.as_ptr().cast::<Head>()).signals.nonce = Nonce::random().0 };
        self.connection(segment, 0, peer_bell, asymmetric)
    }

    fn connection(
        &self,
        segment: Segment,
        end: usize,
        peer_bell: OwnedFd,
        asymmetric: bool,
    ) -> io::Result<Connection> {
        let bulk_len = segment.len().saturating_sub(FIRST_AREA) / AREAS;
        let bulk_len = u32::try_from(bulk_len).ok().filter(|len| len.is_power_of_two());
        let connection = Connection {
            bulk_len: bulk_len.ok_or_else(malformed)?,
            peer_bell: SharedBell::map(peer_bell)?,
            _own_bell: self.bell.clone(),
            doorbell: self.doorbell.clone(),
            segment,
            end,
            asymmetric,
        };
        let signals = connection.signals();
        signals.nonce_address[end].store(signals.nonce.as_ptr() as u64, Relaxed);
        Ok(connection)
    }
}

/// One end of a pair's segment, ready to be attached.
pub struct Connection {
    segment: Segment,
    pub(super) peer_bell: SharedBell,
    _own_bell: Arc<SharedBell>,
    doorbell: Arc<Doorbell>,
    pub(super) bulk_len: u32,
    pub(super) end: usize,
    pub(super) asymmetric: bool,
}

impl Connection {
    #[inline]
    pub(super) fn signals(&self) -> &Signals {
        // SAFETY: the segment starts with `Signals`, whose one plain field is never written again.
        unsafe { &*self.segment.as_ptr().cast() }
    }

    pub(super) fn wake_peer(&self) {
        self.doorbell.ring(self.peer_bell.status().doorbell.load(Relaxed));
    }

    pub(super) fn peer_is_present(&self) -> bool {
        self.peer_bell.status().present.0.load(Relaxed) != 0
    }

    /// Gives the bulk area that we write all its pages.
    pub(super) fn populate(&self) {
        let len = self.bulk_len as usize;
        self.segment.populate(FIRST_AREA + self.end * len, len);
    }

    /// # Safety
    /// It is called once, and the result is used only with this connection's rings.
    pub(super) unsafe fn buffers(&self) -> BounceBuffers {
        let len = self.bulk_len as usize;
        let count = u8::try_from(len / bounce::CAPACITY).unwrap_or(u8::MAX);
        // SAFETY: the segment's length was checked to hold this area, and the ends differ.
        unsafe {
            let first = self.segment.as_ptr().add(FIRST_AREA + 2 * len);
            BounceBuffers::new(NonNull::new_unchecked(first), count, self.end as u8)
        }
    }

    /// The ring that `end` writes.
    pub(super) fn ring_from(&self, end: usize) -> Place {
        let base = self.segment.as_ptr();
        // SAFETY: the segment's length was checked to hold a `Head` and the areas.
        unsafe {
            let ring = &raw mut (*base.cast::<Head>()).rings[end];
            let bulk = base.add(FIRST_AREA + end * self.bulk_len as usize);
            let (ring, bulk) = (NonNull::new_unchecked(ring), NonNull::new_unchecked(bulk));
            Place { ring, bulk, bulk_len: self.bulk_len }
        }
    }
}
