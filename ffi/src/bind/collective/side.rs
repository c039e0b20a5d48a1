//! The arguments that describe what a collective sends, or what it receives.

use ferrule::collective::Data;
use ferrule::datatype::{Buffer, Datatype};
use ferrule::error;
use ferrule::error::Result;

use crate::argument::Address;

/// They are checked only when they are asked for, since most are significant on some ranks only.
/// An empty block need not have a datatype.
pub trait Side {
    fn is_in_place(&self) -> bool;

    /// The data, in `count` blocks.
    fn blocks(&self, count: usize) -> Result<Data>;
}

impl<F: Fn(usize) -> Result<Data>> Side for (Address, F) {
    #[inline(always)]
    fn is_in_place(&self) -> bool {
        self.0.is_in_place()
    }

    #[inline(always)]
    fn blocks(&self, count: usize) -> Result<Data> {
        self.1(count)
    }
}

/// Blocks that are alike, one after the other.
#[inline(always)]
pub fn even<'a>(
    address: Address,
    count: impl Fn() -> Result<usize>,
    datatype: impl Fn() -> Result<&'a Datatype>,
) -> impl Side {
    (address, move |blocks| match count()? {
        0 => Ok(Data::default()),
        count => Ok(address.buffer(count.saturating_mul(blocks), datatype()?)?.into()),
    })
}

/// Blocks of one datatype, at displacements that count in its extent.
pub fn varying<'a>(
    address: Address,
    count: impl Fn(usize) -> Result<usize>,
    displacement: impl Fn(usize) -> Result<isize>,
    datatype: impl Fn() -> Result<&'a Datatype>,
) -> impl Side {
    let block = move |index| {
        let count @ 1.. = count(index)? else { return Ok(Buffer::EMPTY) };
        let (displacement, datatype) = (displacement(index)?, datatype()?);
        let bytes = displacement.checked_mul(datatype.extent()).ok_or_else(|| {
            error!(Count, "the displacement {displacement} of block {index} overflows")
        })?;
        address.offset(bytes).buffer(count, datatype)
    };
    (address, move |blocks| Data::of_blocks((0..blocks).map(&block)))
}

/// Blocks of any datatypes, at displacements in bytes.
pub fn general<'a>(
    address: Address,
    count: impl Fn(usize) -> Result<usize>,
    displacement: impl Fn(usize) -> Result<isize>,
    datatype: impl Fn(usize) -> Result<&'a Datatype>,
) -> impl Side {
    let block = move |index| match count(index)? {
        0 => Ok(Buffer::EMPTY),
        count => address.offset(displacement(index)?).buffer(count, datatype(index)?),
    };
    (address, move |blocks| Data::of_blocks((0..blocks).map(&block)))
}
