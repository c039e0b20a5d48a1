//! What the transport puts around a frame.
//!
//! A packet is a [`Prefix`], the frame's header and its payload. In a ring, padding to a whole
//! word and a trailer follow.

use super::device::RemoteAddress;
use crate::Header;

pub const OVERHEAD: usize = Prefix::SIZE + Header::SIZE;

/// The longest payload of a frame.
pub const MAX_PAYLOAD: usize = 8 << 10;

/// A cache line more, for the prefix and the header.
pub const BUFFER: usize = MAX_PAYLOAD + 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix {
    /// Counts a link's packets, whether they go by the queue or by the ring.
    pub sequence: u16,
    /// In a ring, the words before the trailer. One byte, so it cannot be seen half written.
    pub words: u8,
    /// The header holds a [`Signal`].
    pub is_signal: bool,
    /// How many frames the sender has delivered from this link.
    pub delivered: u32,
}

impl Prefix {
    pub const SIZE: usize = size_of::<u64>();

    #[inline]
    pub fn to_bits(self) -> u64 {
        let Self { sequence, words, is_signal, delivered } = self;
        u64::from(sequence)
            | u64::from(words) << 16
            | u64::from(is_signal) << 24
            | u64::from(delivered) << 32
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        let (sequence, words, delivered) = (bits as u16, (bits >> 16) as u8, (bits >> 32) as u32);
        Self { sequence, words, is_signal: bits >> 24 & 1 != 0, delivered }
    }
}

/// What a receiver writes to its sender's memory: the count of delivered frames, a check of that
/// count because the word may be seen half written, and a byte that says whether the ring is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credit(u64);

impl Credit {
    pub const SIZE: usize = size_of::<u64>();

    pub fn new(delivered: u32, ring_is_open: bool) -> Self {
        let check = u64::from(delivered).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        Self(u64::from(delivered) | check << 32 | u64::from(ring_is_open) << 63)
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0.to_le_bytes()
    }

    #[inline(always)]
    pub fn ring_is_open(self) -> bool {
        self.0 >> 63 != 0
    }

    /// `None` while a write is landing.
    pub fn delivered(self) -> Option<u32> {
        Some(self.0 as u32).filter(|&count| self == Self::new(count, self.ring_is_open()))
    }
}

/// Writes the prefix and the header, and returns the room after them.
#[inline(always)]
pub fn begin(packet: &mut [u8], prefix: Prefix, header: Header) -> &mut [u8] {
    let (front, rest) = packet.split_at_mut(OVERHEAD);
    front[..Prefix::SIZE].copy_from_slice(&prefix.to_bits().to_le_bytes());
    front[Prefix::SIZE..].copy_from_slice(&header.to_bytes());
    rest
}

/// `None` if it is shorter than it says.
#[inline(always)]
pub fn parse(packet: &[u8]) -> Option<(Prefix, Header, &[u8])> {
    let (prefix, rest) = packet.split_first_chunk()?;
    let (header, rest) = rest.split_first_chunk()?;
    let header = Header::from_bytes(*header);
    Some((
        Prefix::from_bits(u64::from_le_bytes(*prefix)),
        header,
        rest.get(..header.payload_len())?,
    ))
}

/// What the two ends say to each other about rings and windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// You may write here, while the credit word says that the ring is open.
    Grant { ring: RemoteAddress, in_order: bool },
    /// I want the ring back.
    Revoke,
    /// I have written to it for the last time.
    Revoked,
    /// I have closed the ring, because I am going to sleep.
    Pause,
    /// I have seen that, so no write of mine comes after this.
    Paused,
    /// I have used my whole window.
    OutOfCredit,
    /// Your window from now on, which is no smaller than before. It answers that.
    Window(u32),
    /// Keep to this smaller window.
    Recall(u32),
    /// I do, from this frame on.
    Recalled,
}

impl Signal {
    pub fn to_header(self) -> Header {
        match self {
            Self::Grant { ring: RemoteAddress { address, key }, in_order } => {
                Header::new(in_order.into(), [address as u32, (address >> 32) as u32, key], 0)
            }
            Self::Revoke => Header::new(2, [0; 3], 0),
            Self::Revoked => Header::new(3, [0; 3], 0),
            Self::Pause => Header::new(4, [0; 3], 0),
            Self::Paused => Header::new(5, [0; 3], 0),
            Self::OutOfCredit => Header::new(6, [0; 3], 0),
            Self::Window(window) => Header::new(7, [window, 0, 0], 0),
            Self::Recall(window) => Header::new(8, [window, 0, 0], 0),
            Self::Recalled => Header::new(9, [0; 3], 0),
        }
    }

    pub fn of(header: Header) -> Option<Self> {
        let [low, high, key] = header.words;
        let ring = RemoteAddress { address: u64::from(high) << 32 | u64::from(low), key };
        match header.kind() {
            kind @ (0 | 1) => Some(Self::Grant { ring, in_order: kind == 1 }),
            2 => Some(Self::Revoke),
            3 => Some(Self::Revoked),
            4 => Some(Self::Pause),
            5 => Some(Self::Paused),
            6 => Some(Self::OutOfCredit),
            7 => Some(Self::Window(low)),
            8 => Some(Self::Recall(low)),
            9 => Some(Self::Recalled),
            _ => None,
        }
    }
}
