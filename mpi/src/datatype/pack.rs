//! Packing at the program's request: `MPI_Pack`, `MPI_Unpack` and their external32 forms.

use ferrule_datatype::{HostCopy, external32};

use super::{Buffer, Datatype};
use crate::error;
use crate::error::{Error, Result};
use crate::staging::{Staging, host_copy};

/// The form of packed data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Representation {
    /// The bytes as they are in memory, without gaps.
    Native,
    /// The standard's portable form: big-endian, IEEE, with fixed sizes.
    External32,
}

impl Datatype {
    /// The exact size of `count` copies once packed.
    pub fn packed_size(&self, count: usize, representation: Representation) -> Result<usize> {
        let native = self.size_of(count)?;
        Ok(match representation {
            Representation::Native => native,
            // No type is larger in external32, so this cannot overflow either.
            Representation::External32 => count * self.layout().external_size(),
        })
    }

    /// Packs `data`, which is copies of this type, at the start of `out`. Returns the bytes used.
    pub fn pack(&self, data: &Buffer, out: &mut [u8], form: Representation) -> Result<usize> {
        let (len, room) = (self.packed_len(data, form)?, out.len());
        let out = out.get_mut(..len).ok_or_else(|| too_little_room(len, room))?;
        match form {
            Representation::Native => data.pack(0, out),
            Representation::External32 => {
                let copy = host_copy(data)?;
                copy.iter().try_for_each(HostCopy::load)?;
                external32::encode(self.layout(), &either(&copy, data), out);
            }
        }
        data.check_gpu()?;
        Ok(len)
    }

    /// As [`Self::pack`], into consecutive bytes of either kind of memory.
    pub fn pack_into(&self, data: &Buffer, mut out: Buffer, form: Representation) -> Result<usize> {
        if let Some(out) = out.bytes_mut() {
            return self.pack(data, out, form);
        }
        let len = self.packed_len(data, form)?;
        if len > out.len() {
            return Err(too_little_room(len, out.len()));
        }
        if form == Representation::Native {
            data.copy_to(&out);
        } else {
            let mut bytes = Staging::zeroed(len)?;
            self.pack(data, &mut bytes, form)?;
            out.unpack(0, &bytes);
        }
        out.check_gpu()?;
        Ok(len)
    }

    /// Fills `data`, which is copies of this type, from the start of `input`. Returns the bytes used.
    pub fn unpack(&self, input: &[u8], data: &Buffer, form: Representation) -> Result<usize> {
        let (len, left) = (self.packed_len(data, form)?, input.len());
        let input = input.get(..len).ok_or_else(|| too_little_data(len, left))?;
        match form {
            Representation::Native => data.unpack(0, input),
            Representation::External32 => {
                let copy = host_copy(data)?;
                let stored = external32::decode(self.layout(), input, &either(&copy, data));
                copy.iter().try_for_each(|copy| copy.store(stored))?;
            }
        }
        data.check_gpu()?;
        Ok(len)
    }

    /// As [`Self::unpack`], from consecutive bytes of either kind of memory.
    pub fn unpack_from(
        &self,
        input: &Buffer,
        data: &Buffer,
        form: Representation,
    ) -> Result<usize> {
        if let Some(input) = input.bytes() {
            return self.unpack(input, data, form);
        }
        let len = self.packed_len(data, form)?;
        if len > input.len() {
            return Err(too_little_data(len, input.len()));
        }
        if form != Representation::Native {
            return self.unpack(&Staging::copy_of(&input.part(0, len))?, data, form);
        }
        input.copy_to(data);
        input.check_gpu()?;
        Ok(len)
    }

    fn packed_len(&self, data: &Buffer, form: Representation) -> Result<usize> {
        self.packed_size(data.len().checked_div(self.size()).unwrap_or(0), form)
    }
}

/// The result must not outlive `copy`.
fn either(copy: &Option<HostCopy>, original: &Buffer) -> Buffer {
    // SAFETY: both callers drop it within their statement.
    copy.as_ref().map_or_else(|| original.clone(), |copy| unsafe { copy.buffer() })
}

fn too_little_room(len: usize, room: usize) -> Error {
    error!(Truncate, "the data packs to {len} bytes, but {room} are left after position")
}

fn too_little_data(len: usize, left: usize) -> Error {
    error!(Truncate, "the data needs {len} packed bytes, but {left} are left after position")
}
