//! One neighbour: a ring each way, and the socket that carries descriptors.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_datatype::{Buffer, memory};

use super::bell::WaitFlag;
use super::bounce::BounceBuffers;
use super::kernel_copy::Neighbour;
use super::peer_arena::PeerArena;
use super::ring::{INLINE, Reader, Writer};
use super::{Connection, Header, Retry, Stores, barrier, passing};

/// Claiming more would push the program's data out of the nearest cache.
const MOST_CLAIMED: usize = 8 << 10;

/// After this many long frames, the bulk area gets all its pages at once. A fault for each would
/// cost several times what a message does, throughout the first lap.
const FRAMES_BEFORE_POPULATING: u64 = 8;

pub(super) struct Link {
    writer: Writer,
    reader: Reader,
    buffers: BounceBuffers,
    stores: Stores,
    long_frames: u64,
    pub connection: Connection,
    pub socket: Arc<OwnedFd>,
    /// A frame arrived since the last sweep for idle links.
    pub was_active: bool,
    /// The socket had no room for the last descriptor that was tried.
    pub socket_was_full: bool,
    neighbour: OnceCell<Option<Neighbour>>,
    peer_arena: PeerArena,
    descriptors_sent: u64,
    descriptors_received: u64,
    /// Received, by number, and not asked for yet.
    descriptors: HashMap<u64, OwnedFd>,
}

impl Link {
    pub fn new(connection: Connection, socket: Arc<OwnedFd>) -> Self {
        let end = connection.end;
        Self {
            // SAFETY: the link owns the connection, which keeps the rings mapped, and each end
            // writes only the ring of its own index.
            writer: unsafe { Writer::new(connection.ring_from(end)) },
            // SAFETY: likewise, each end reads only the other's ring.
            reader: unsafe { Reader::new(connection.ring_from(end ^ 1)) },
            // SAFETY: likewise, and only this link's rings get them.
            buffers: unsafe { connection.buffers() },
            stores: Stores::default(),
            long_frames: 0,
            connection,
            socket,
            was_active: true,
            socket_was_full: false,
            neighbour: OnceCell::new(),
            peer_arena: PeerArena::default(),
            descriptors_sent: 0,
            descriptors_received: 0,
            descriptors: HashMap::new(),
        }
    }

    /// Where the peer's bytes are mapped here, if they are in its arena. It holds until the next call.
    pub fn mapped(&mut self, address: u64, len: usize) -> Option<*mut u8> {
        let pid = self.neighbour()?.pid();
        self.peer_arena.find(self.connection.peer_bell.arena(), pid, address, len)
    }

    #[inline(always)]
    pub fn try_send_short(&mut self, header: Header, bytes: &[u8]) -> Result<(), Retry> {
        debug_assert_eq!(bytes.len(), header.payload_len());
        self.writer.try_push_inline(
            header,
            bytes.len(),
            #[inline(always)]
            |room| memory::copy_slice(bytes, room),
        )?;
        self.wrote_frame();
        Ok(())
    }

    pub fn try_send(
        &mut self,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        let len = header.payload_len();
        if len > INLINE && self.buffers.next_for(len).is_some() {
            // It is in our cache already.
            return self.push(header, |room, _| message.pack(offset, room));
        }
        let mut cached = true;
        self.push(header, |room, stores| cached = stores.pack(message, offset, room))?;
        if len > INLINE {
            self.long_frames += 1;
            if self.long_frames == FRAMES_BEFORE_POPULATING {
                self.connection.populate();
            }
        }
        // While the reader copies, we take back the lines for a next message like this one.
        if cached && len == message.len() && len <= MOST_CLAIMED {
            self.writer.free_lines(len, &self.buffers).for_each(memory::claim_line);
        }
        Ok(())
    }

    #[inline(always)]
    fn push(
        &mut self,
        header: Header,
        fill: impl FnOnce(&mut [u8], &mut Stores),
    ) -> Result<(), Retry> {
        self.writer.try_push(
            header,
            &mut self.buffers,
            #[inline(always)]
            |room| fill(room, &mut self.stores),
        )?;
        self.wrote_frame();
        Ok(())
    }

    pub fn is_blocked(&self) -> bool {
        self.writer.is_blocked()
    }

    #[inline]
    pub fn has_frame(&self) -> bool {
        self.reader.has_frame()
    }

    /// Copies the next frame to `room`, if it comes within so many further looks, is `wanted` and fits.
    #[inline(always)]
    pub fn receive_into(
        &mut self,
        room: &mut [u8],
        mut looks: u32,
        wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        let header = loop {
            match self.reader.peek() {
                Some(header) => break header,
                None => looks = looks.checked_sub(1)?,
            }
        };
        if !wanted(header) {
            return None;
        }
        let room = room.get_mut(..header.payload_len())?;
        // SAFETY: `peek` has found a frame.
        unsafe {
            self.reader.pop(
                &mut self.buffers,
                #[inline(always)]
                |_, payload| memory::copy_slice(payload, room),
            );
        }
        Some(header)
    }

    /// Starts to fetch the frame that is `ahead` of the next.
    #[inline(always)]
    pub fn prefetch(&self, ahead: u32) {
        self.reader.prefetch(ahead);
    }

    /// Call [`Self::made_room`] after the last of a batch.
    #[inline(always)]
    pub fn try_receive<R>(&mut self, take: impl FnOnce(Header, &[u8]) -> R) -> Option<R> {
        self.reader.try_pop(&mut self.buffers, take)
    }

    #[inline(always)]
    fn wrote_frame(&self) {
        self.signal(&self.connection.signals().for_frame);
    }

    #[inline(always)]
    pub fn made_room(&self) {
        self.signal(&self.connection.signals().for_room);
    }

    #[inline(always)]
    fn signal(&self, flags: &[WaitFlag; 2]) {
        let theirs = &flags[!self.connection.end & 1];
        barrier::light(self.connection.asymmetric);
        if theirs.is_set() {
            self.ring(theirs);
        }
    }

    #[cold]
    fn ring(&self, flag: &WaitFlag) {
        if flag.ring(self.connection.peer_bell.get()) {
            self.connection.wake_peer();
        }
    }

    pub fn frame_flag(&self) -> &WaitFlag {
        &self.connection.signals().for_frame[self.connection.end]
    }

    pub fn room_flag(&self) -> &WaitFlag {
        &self.connection.signals().for_room[self.connection.end]
    }

    pub fn neighbour(&self) -> Option<Neighbour> {
        *self.neighbour.get_or_init(|| {
            let signals = self.connection.signals();
            let address = signals.nonce_address[self.connection.end ^ 1].load(Relaxed);
            Neighbour::verify(&self.socket, address, signals.nonce)
        })
    }

    pub fn send_descriptor(&mut self, descriptor: BorrowedFd) -> io::Result<u64> {
        let sent = passing::send(&self.socket, &[0], &[descriptor]);
        self.socket_was_full =
            sent.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        sent?;
        self.descriptors_sent += 1;
        Ok(self.descriptors_sent)
    }

    pub fn take_descriptor(&mut self, number: u64) -> Option<OwnedFd> {
        self.read_socket();
        self.descriptors.remove(&number)
    }

    /// Keeps the descriptors that have arrived.
    fn read_socket(&mut self) {
        loop {
            let mut arrived = Vec::new();
            match passing::receive(&self.socket, &mut [0; 64], &mut arrived) {
                Ok(1..) if arrived.is_empty() => continue,
                Ok(1..) => {}
                // The descriptor is lost, but still counts.
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {}
                Ok(0) | Err(_) => return,
            }
            self.descriptors_received += 1;
            self.descriptors.extend(arrived.pop().map(|fd| (self.descriptors_received, fd)));
        }
    }
}
