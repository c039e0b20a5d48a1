//! What the transport puts around a frame.
//!
//! A packet is a [`Prefix`], the frame's header and its payload. In a ring, padding to a whole
//! word and a trailer follow.

use super::device::RemoteAddress;
use crate::Header;

pub const OVERHEAD: usize = Prefix::SIZE + Header::SIZE;

#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix {
    /// Counts a link's packets, whether they go by the queue or by the ring.
    pub sequence: u16,
    /// The index of the sender's credit for this link.
    pub credit_index: u16,
    /// The header holds a [`Signal`].
    pub is_signal: bool,
    /// In a ring, the words before the trailer. One byte, so it cannot be seen half written.
    pub words: u8,
}

impl Prefix {
    pub const SIZE: usize = size_of::<u64>();

    #[inline]
    pub fn to_bits(self) -> u64 {
        let Self { sequence, credit_index, is_signal, words } = self;
        u64::from(sequence)
            | u64::from(credit_index) << 16
            | u64::from(is_signal) << 32
            | u64::from(words) << 40
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        let (sequence, credit_index) = (bits as u16, (bits >> 16) as u16);
        Self { sequence, credit_index, is_signal: bits >> 32 & 1 != 0, words: (bits >> 40) as u8 }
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

/// What the two ends say to each other about a ring.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// You may write here, while the credit allows it.
    Grant { ring: RemoteAddress, in_order: bool },
    /// I want the ring back.
    Revoke,
    /// I have written to it for the last time.
    Revoked,
    /// I have withdrawn your credit, because I am going to sleep.
    Pause,
    /// I have seen that, so no write of mine comes after this.
    Paused,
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
            _ => None,
        }
    }
}
