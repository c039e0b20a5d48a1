//! Reads another process's memory, in which any address may be invalid.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// No processor has smaller pages.
const BLOCK: usize = 4096;

pub struct Memory {
    file: File,
    /// The block that was read last, and its address. A stack is read in order.
    block: Option<(u64, Vec<u8>)>,
}

impl Memory {
    /// `file` is the process's `/proc/PID/mem`.
    pub fn new(file: File) -> Self {
        Self { file, block: None }
    }

    pub fn bytes(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        // The length may come from a header that the program has overwritten.
        let mut bytes = (len <= 1 << 30).then(|| vec![0; len as usize])?;
        self.file.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let offset = address as usize % BLOCK;
        let start = address - offset as u64;
        if self.block.as_ref().is_none_or(|(held, _)| *held != start) {
            self.block = Some((start, self.bytes(start, BLOCK as u64)?));
        }
        self.block.as_ref()?.1[offset..].first_chunk().copied().map(u64::from_ne_bytes)
    }
}
