//! The forms that data can take in a file, and the conversions to and from them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ferrule_datatype::{Buffer, Plan, external32};
use parking_lot::Mutex;

use super::Data;
use crate::datatype::{Datatype, Predefined};
use crate::error::Result;
use crate::staging::Staging;
use crate::{bail, error};

/// Converts between memory and a form in which values follow each other without padding.
///
/// A panic in one of its methods fails the access with `MPI_ERR_CONVERSION`. The program's memory
/// is lent for the length of a call, and cannot be kept:
///
/// ```compile_fail,E0599
/// fn keep(data: &ferrule::file::Data) -> ferrule::datatype::Buffer {
///     data.buffer().clone()
/// }
/// ```
///
/// Nor can data that is being written to the file be changed:
///
/// ```compile_fail,E0596
/// fn encode(data: &ferrule::file::Data) {
///     data.unpack(0, &[66]);
/// }
/// ```
pub trait Conversion: Send + Sync {
    /// The bytes that one value takes in the file.
    fn size(&self, named: Predefined) -> Result<usize>;

    /// Converts the first `elements` basic values of `data`, which fill `bytes`.
    fn encode(&self, data: &Data, elements: usize, bytes: &mut [u8]) -> Result<()>;

    /// Converts `bytes` into the first `elements` basic values of `data`.
    fn decode(&self, bytes: &[u8], data: &mut Data, elements: usize) -> Result<()>;
}

/// A named form of data in files.
#[derive(Clone)]
pub struct Representation(Form);

#[derive(Clone)]
enum Form {
    Native,
    Internal,
    External32,
    User(Arc<str>, Arc<dyn Conversion>),
}

static REGISTERED: Mutex<Vec<Representation>> = Mutex::new(Vec::new());

impl Representation {
    /// The bytes as they are in memory.
    pub const NATIVE: Self = Self(Form::Native);
    /// The standard's portable form.
    pub const EXTERNAL32: Self = Self(Form::External32);
    const BUILT_IN: [Self; 3] = [Self::NATIVE, Self(Form::Internal), Self::EXTERNAL32];

    /// A built-in or registered one. The names of built-in ones may be in any case.
    pub fn named(name: &str) -> Result<Self> {
        Self::find(name, &REGISTERED.lock()).ok_or_else(|| {
            let known = "\"native\", \"internal\", \"external32\" or a registered name";
            error!(UnsupportedDatarep, "datarep is {name:?}, but must be {known}")
        })
    }

    /// Adds one of the program's own, for good.
    pub fn register(name: &str, conversion: impl Conversion + 'static) -> Result<()> {
        let mut registered = REGISTERED.lock();
        if Self::find(name, &registered).is_some() {
            bail!(DupDatarep, "datarep is {name:?}, which is defined already");
        }
        registered.push(Self(Form::User(name.into(), Arc::new(CatchPanics(conversion)))));
        Ok(())
    }

    /// As programs spell it.
    pub fn name(&self) -> &str {
        match &self.0 {
            Form::Native => "native",
            Form::Internal => "internal",
            Form::External32 => "external32",
            Form::User(name, _) => name,
        }
    }

    fn find(name: &str, registered: &[Self]) -> Option<Self> {
        let built_in = Self::BUILT_IN.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        built_in.or_else(|| registered.iter().find(|it| it.name() == name).cloned())
    }

    pub(super) fn conversion(&self) -> Option<&dyn Conversion> {
        match &self.0 {
            Form::Native | Form::Internal => None,
            Form::External32 => Some(&External32),
            Form::User(_, conversion) => Some(&**conversion),
        }
    }

    /// How `datatype` lies in a file.
    pub(super) fn plan(&self, datatype: &Datatype) -> Result<Arc<Plan>> {
        let Some(conversion) = self.conversion() else { return Ok(datatype.plan().clone()) };
        Ok(Arc::new(Plan::new(&datatype.layout_with(&|named| conversion.size(named))?)))
    }
}

/// The program's data in the file's form.
pub(super) struct Converted {
    data: Data,
    representation: Representation,
    bytes: Staging,
}

impl Converted {
    /// Room for `data` in a representation that needs conversion.
    pub fn new(data: Data, representation: &Representation) -> Result<Self> {
        let len = representation.plan(&data.datatype)?.size().checked_mul(data.count);
        let len =
            len.ok_or_else(|| error!(Count, "count is {}, too many for a file", data.count))?;
        Ok(Self { data, representation: representation.clone(), bytes: Staging::zeroed(len)? })
    }

    /// # Safety
    ///
    /// As for [`Staging::buffer`].
    pub unsafe fn buffer(&self) -> Buffer {
        // SAFETY: passed on to the caller.
        unsafe { self.bytes.buffer() }
    }

    pub fn encode(&mut self) -> Result<()> {
        let elements = self.data.count * self.data.datatype.layout().elements();
        match self.representation.conversion() {
            Some(conversion) if elements > 0 => {
                conversion.encode(&self.data, elements, &mut self.bytes)
            }
            _ => Ok(()),
        }
    }

    /// Converts the whole values among the first `len` bytes, and returns their size in memory.
    pub fn decode(&mut self, len: usize) -> Result<usize> {
        let Some(conversion) = self.representation.conversion() else { return Ok(len) };
        let (elements, used) = self.whole_values(conversion, len)?;
        if elements > 0 {
            conversion.decode(&self.bytes[..used], &mut self.data, elements)?;
        }
        self.data.datatype.size_of_elements(elements)
    }

    /// The number and the size of the whole values among the first `len` bytes.
    fn whole_values(&self, conversion: &dyn Conversion, len: usize) -> Result<(usize, usize)> {
        let layout = self.data.datatype.layout();
        let Some(copy_size) = self.bytes.len().checked_div(self.data.count).filter(|&it| it > 0)
        else {
            return Ok((0, 0));
        };
        let (mut elements, mut left) = (len / copy_size * layout.elements(), len % copy_size);
        let mut last_copy = Vec::new();
        layout
            .for_each_element(left.min(1), &mut |element, count| last_copy.push((element, count)));
        for (element, count) in last_copy {
            let size = conversion.size(Predefined::of_element(element))?;
            let whole = left.checked_div(size).map_or(count, |room| room.min(count));
            (elements, left) = (elements + whole, left - whole * size);
            if whole < count {
                break;
            }
        }
        Ok((elements, len - left))
    }
}

/// A conversion may run inside any call that waits. A panic must not unwind through that call,
/// whose transfers would go on in freed memory, and the other processes must hear of the failure.
struct CatchPanics<C>(C);

impl<C: Conversion> Conversion for CatchPanics<C> {
    fn size(&self, named: Predefined) -> Result<usize> {
        catch_panic(|| self.0.size(named))
    }

    fn encode(&self, data: &Data, elements: usize, bytes: &mut [u8]) -> Result<()> {
        catch_panic(|| self.0.encode(data, elements, bytes))
    }

    fn decode(&self, bytes: &[u8], data: &mut Data, elements: usize) -> Result<()> {
        catch_panic(|| self.0.decode(bytes, data, elements))
    }
}

fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| bail!(Conversion, "the datarep's conversion has panicked"))
}

struct External32;

impl Conversion for External32 {
    fn size(&self, named: Predefined) -> Result<usize> {
        Ok(Datatype::named(named).layout().external_size())
    }

    fn encode(&self, data: &Data, _: usize, bytes: &mut [u8]) -> Result<()> {
        external32::encode(data.datatype.layout(), &data.buffer, bytes);
        Ok(())
    }

    fn decode(&self, bytes: &[u8], data: &mut Data, _: usize) -> Result<()> {
        external32::decode(data.datatype.layout(), bytes, &data.buffer);
        Ok(())
    }
}
