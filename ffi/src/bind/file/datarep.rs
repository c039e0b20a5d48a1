//! Data representations that the program defines.

use std::ffi::c_int;

use ferrule::datatype::{Datatype, Predefined};
use ferrule::error::Result;
use ferrule::file::{Conversion, Data, Representation};
use ferrule::{bail, error};

use crate::abi::{Abi, Raw};
use crate::argument::number::narrow;
use crate::callback::{DatarepConversionFunction, DatarepExtentFunction};
use crate::handle::lend;

/// `C` is the type in which the conversion functions take a count. Without such a function, the
/// bytes are copied as they are.
struct Callbacks<A: Abi, C> {
    read: Option<DatarepConversionFunction<A, C>>,
    write: Option<DatarepConversionFunction<A, C>>,
    extent: DatarepExtentFunction<A>,
    extra_state: usize,
}

pub fn register<A: Abi, C: TryFrom<usize> + 'static>(
    name: &str,
    read: Option<DatarepConversionFunction<A, C>>,
    write: Option<DatarepConversionFunction<A, C>>,
    extent: DatarepExtentFunction<A>,
    extra_state: usize,
) -> Result<()> {
    let longest = A::MAX_DATAREP_STRING as usize - 1;
    if !(1..=longest).contains(&name.len()) {
        bail!(Arg, "datarep has {} bytes, but must have from 1 to {longest}", name.len());
    }
    Representation::register(name, Callbacks::<A, C> { read, write, extent, extra_state })
}

impl<A: Abi, C: TryFrom<usize>> Callbacks<A, C> {
    fn convert(
        &self,
        function: DatarepConversionFunction<A, C>,
        data: &Data,
        elements: usize,
        bytes: *mut u8,
    ) -> Result<()> {
        let count = narrow("the conversion function's count", elements)?;
        let code = lend::<A, _, _>(data.datatype(), |bits| {
            // SAFETY: the program registered the function for such data, and `bytes` is as long as
            // its own extent function says.
            unsafe {
                function(data.base(), Raw::from_bits(bits), count, bytes, 0, self.extra_state)
            }
        })?;
        check::<A>("conversion function", code)
    }
}

impl<A: Abi, C: TryFrom<usize>> Conversion for Callbacks<A, C> {
    fn size(&self, named: Predefined) -> Result<usize> {
        let mut extent = 0;
        let code = lend::<A, _, _>(Datatype::named(named), |bits| {
            // SAFETY: the program registered the function, and `extent` is ours to write.
            unsafe { (self.extent)(Raw::from_bits(bits), &raw mut extent, self.extra_state) }
        })?;
        check::<A>("extent function", code)?;
        extent.try_into().map_err(|_| {
            error!(
                ValueTooLarge,
                "the datarep's extent function gave {extent} for {}",
                named.name()
            )
        })
    }

    fn encode(&self, data: &Data, elements: usize, bytes: &mut [u8]) -> Result<()> {
        match self.write {
            Some(write) => self.convert(write, data, elements, bytes.as_mut_ptr()),
            None => check_unchanged(data, elements, bytes).map(|()| data.pack(0, bytes)),
        }
    }

    fn decode(&self, bytes: &[u8], data: &mut Data, elements: usize) -> Result<()> {
        match self.read {
            Some(read) => self.convert(read, data, elements, bytes.as_ptr().cast_mut()),
            None => check_unchanged(data, elements, bytes).map(|()| data.unpack(0, bytes)),
        }
    }
}

fn check<A: Abi>(function: &str, code: c_int) -> Result<()> {
    if code != A::SUCCESS {
        bail!(Conversion, "the datarep's {function} returned error code {code}");
    }
    Ok(())
}

fn check_unchanged(data: &Data, elements: usize, bytes: &[u8]) -> Result<()> {
    let (in_memory, in_file) = (data.datatype().size_of_elements(elements)?, bytes.len());
    if in_memory != in_file {
        bail!(
            Conversion,
            "the data has {in_memory} bytes in memory and {in_file} in the file, \
             but the datarep's conversion function is MPI_CONVERSION_FN_NULL"
        );
    }
    Ok(())
}
