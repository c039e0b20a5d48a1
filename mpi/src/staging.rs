//! Memory of the library's own that the engine sends from or receives into.

use ferrule_datatype::{Buffer, HostCopy};

use crate::error;
use crate::error::Result;

/// Bytes on the heap, which stay where they are when this value moves.
#[derive(Default)]
pub(crate) struct Staging(Vec<u8>);

impl Staging {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(len)
            .map_err(|_| error!(NoMem, "cannot allocate {len} bytes for a copy of the data"))?;
        bytes.resize(len, 0);
        Ok(Self(bytes))
    }

    /// The packed form of `buffer`.
    pub fn copy_of(buffer: &Buffer) -> Result<Self> {
        let mut copy = Self::zeroed(buffer.len())?;
        buffer.pack(0, &mut copy.0);
        buffer.check_gpu()?;
        Ok(copy)
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// # Safety
    /// The buffer is not used after `self` is dropped, nor written while `self` is being read.
    pub unsafe fn buffer(&self) -> Buffer {
        // SAFETY: passed on to the caller. A vector's pointer keeps its right to write.
        unsafe { Buffer::contiguous(self.0.as_ptr().cast_mut(), self.0.len()) }
    }
}

/// `None` for a buffer that is the host's.
pub(crate) fn host_copy(buffer: &Buffer) -> Result<Option<HostCopy>> {
    HostCopy::of(buffer)
        .map_err(|len| error!(NoMem, "cannot allocate {len} bytes for a copy of the GPU's data"))
}

impl From<Vec<u8>> for Staging {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl std::ops::Deref for Staging {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl std::ops::DerefMut for Staging {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
