//! One-sided access with typed slices. Each call returns once its slices are no longer needed.

use super::{Issued, Place, Window};
use crate::datatype::{Datatype, Equivalent};
use crate::error::Result;
use crate::op::Op;

impl Window {
    /// Puts `values` at a displacement in the window of `rank`.
    pub fn write<T: Equivalent>(&self, values: &[T], rank: u32, displacement: isize) -> Result<()> {
        // SAFETY: `finish` waits for the access.
        let data = unsafe { T::source(values) };
        self.finish(self.put(data, place(rank, displacement, values.len(), &T::datatype()))?)
    }

    /// Fills `room` from a displacement in the window of `rank`.
    pub fn read<T: Equivalent>(
        &self,
        room: &mut [T],
        rank: u32,
        displacement: isize,
    ) -> Result<()> {
        // SAFETY: `finish` waits for the access.
        let (count, room) = (room.len(), unsafe { T::target(room) });
        self.finish(self.get(room, place(rank, displacement, count, &T::datatype()))?)
    }

    /// Atomically combines `value` into one value of the target's, and returns what that was.
    pub fn fetch_and_op<T: Equivalent>(
        &self,
        value: T,
        op: &Op,
        rank: u32,
        displacement: isize,
    ) -> Result<T> {
        let (datatype, operand, mut old) = (&T::datatype(), [value], [value]);
        // SAFETY: `finish` waits for the access.
        let (operand, result) = unsafe { (T::source(&operand), T::target(&mut old)) };
        let at = place(rank, displacement, 1, datatype);
        self.finish(self.accumulate(
            Some((operand, datatype)),
            Some((result, datatype)),
            at,
            op,
        )?)?;
        Ok(old[0])
    }

    fn finish(&self, issued: Issued) -> Result<()> {
        self.request_for(issued).wait().map(drop)
    }
}

fn place(rank: u32, displacement: isize, count: usize, datatype: &Datatype) -> Place<'_> {
    Place { rank: rank.into(), displacement, count, datatype }
}
