//! Packing at the program's request: `MPI_Pack`, `MPI_Unpack` and their external32 forms.

use ferrule_datatype::external32;

use super::{Buffer, Datatype};
use crate::error;
use crate::error::Result;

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
        let out = out.get_mut(..len).ok_or_else(|| {
            error!(Truncate, "the data packs to {len} bytes, but {room} are left after position")
        })?;
        match form {
            Representation::Native => data.pack(0, out),
            Representation::External32 => external32::encode(self.layout(), data, out),
        }
        Ok(len)
    }

    /// Fills `data`, which is copies of this type, from the start of `input`. Returns the bytes used.
    pub fn unpack(&self, input: &[u8], data: &Buffer, form: Representation) -> Result<usize> {
        let (len, left) = (self.packed_len(data, form)?, input.len());
        let input = input.get(..len).ok_or_else(|| {
            error!(
                Truncate,
                "the data needs {len} packed bytes, but {left} are left after position"
            )
        })?;
        match form {
            Representation::Native => data.unpack(0, input),
            Representation::External32 => _ = external32::decode(self.layout(), input, data),
        }
        Ok(len)
    }

    fn packed_len(&self, data: &Buffer, form: Representation) -> Result<usize> {
        self.packed_size(data.len().checked_div(self.size()).unwrap_or(0), form)
    }
}
