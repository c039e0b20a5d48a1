//! Buffers that held unexpected messages, kept for the next ones.
//!
//! A rank that is always the last to arrive gets early messages of the same lengths in every round.

use std::collections::VecDeque;

use smallvec::SmallVec;

/// The bytes of an unexpected message.
pub type Bytes = SmallVec<[u8; 48]>;

const MOST: usize = 32;
const MOST_BYTES: usize = 4 << 20;

/// That of an eager message. Long buffers gain the most, since `free` may hand their pages back.
const LONGEST: usize = 256 << 10;

pub struct Spares {
    /// The oldest is first.
    all: VecDeque<Bytes>,
    bytes: usize,
}

impl Spares {
    pub fn new() -> Self {
        Self { all: VecDeque::with_capacity(MOST), bytes: 0 }
    }

    /// An empty buffer. It fits exactly, because a message counts against the limit by its length.
    pub fn take(&mut self, len: usize) -> Bytes {
        if Self::is_worth_keeping(len)
            && let Some(at) = self.all.iter().rposition(|spare| spare.capacity() == len)
            && let Some(spare) = self.all.remove(at)
        {
            self.bytes -= len;
            return spare;
        }
        Bytes::with_capacity(len)
    }

    #[inline]
    pub fn copy_of(&mut self, bytes: &[u8]) -> Bytes {
        if !Self::is_worth_keeping(bytes.len()) {
            return Bytes::from_slice(bytes);
        }
        let mut copy = self.take(bytes.len());
        copy.extend_from_slice(bytes);
        copy
    }

    #[inline]
    pub fn put_back(&mut self, mut bytes: Bytes) {
        if Self::is_worth_keeping(bytes.capacity()) {
            self.bytes += bytes.capacity();
            while self.all.len() == MOST || self.bytes > MOST_BYTES {
                self.bytes -= self.all.pop_front().map_or(0, |oldest| oldest.capacity());
            }
            bytes.clear();
            self.all.push_back(bytes);
        }
    }

    fn is_worth_keeping(len: usize) -> bool {
        len > Bytes::new().inline_size() && len <= LONGEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_and_only_for_its_own_length() {
        let mut spares = Spares::new();
        let mut bytes = spares.take(100);
        bytes.resize(100, 7);
        let address = bytes.as_ptr();
        spares.put_back(bytes);
        assert_eq!(spares.take(99).capacity(), 99);
        let again = spares.take(100);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
    }

    #[test]
    fn only_the_latest_short_buffers_stay() {
        let mut spares = Spares::new();
        for len in (100..200).chain([8, LONGEST + 1]) {
            spares.put_back(Bytes::with_capacity(len));
        }
        assert!(spares.all.iter().map(Bytes::capacity).eq(200 - MOST..200));
        (0..MOST).for_each(|_| spares.put_back(Bytes::with_capacity(LONGEST)));
        assert_eq!((spares.all.len() * LONGEST, spares.bytes), (MOST_BYTES, MOST_BYTES));
    }
}
