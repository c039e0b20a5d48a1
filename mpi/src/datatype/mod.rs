//! Datatypes: how values lie in memory.
//!
//! A [`Datatype`] is a [`Layout`] together with what MPI remembers about it: the constructor's
//! arguments, a name, attributes, and whether it is committed. A predefined one is just an index,
//! so using or cloning it touches no reference count.

mod constructor;
mod equivalent;
mod fortran;
mod pack;
mod predefined;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

pub use constructor::{Constructor, CountWidth};
pub use equivalent::Equivalent;
use ferrule_datatype::Location;
pub use ferrule_datatype::{Bounds, Buffer, Distribution, Layout, Order, Plan, Share, Slice};
use ferrule_engine::Lock;
pub use fortran::TypeClass;
pub use pack::Representation;
pub use predefined::{Family, Predefined};

use crate::attribute::{Attributed, Attributes};
use crate::error::{Error, Result};
use crate::object::Alias;
use crate::{bail, error};

/// A description of data in memory. Clones are handles to the same datatype.
#[derive(Clone)]
pub struct Datatype(Handle);

#[derive(Clone)]
enum Handle {
    Named(Predefined),
    Derived(Arc<Inner>),
}

struct Inner {
    layout: Layout,
    plan: OnceLock<Arc<Plan>>,
    committed: AtomicBool,
    constructor: Constructor,
    width: CountWidth,
    /// How many constructors are nested in it.
    depth: usize,
    /// The predefined type that all the data consists of, if there is such a one.
    uniform: Option<Predefined>,
    name: Lock<String>,
    attributes: Attributes<Datatype>,
    alias: Alias,
}

static NAMED: LazyLock<[Inner; Predefined::COUNT]> = LazyLock::new(|| {
    Predefined::ALL.map(|named| {
        let mut inner = Inner::new(named.layout(), Constructor::Named(named), CountWidth::Int);
        inner.name = Lock::new(named.name().to_owned());
        inner
    })
});

impl Inner {
    fn new(layout: Layout, constructor: Constructor, width: CountWidth) -> Self {
        Self {
            layout,
            plan: OnceLock::new(),
            committed: AtomicBool::new(constructor.is_born_committed()),
            depth: constructor.datatypes().map(|part| part.inner().depth + 1).max().unwrap_or(0),
            uniform: constructor.uniform(),
            constructor,
            width,
            name: Lock::default(),
            attributes: Attributes::new(),
            alias: Alias::new(),
        }
    }

    fn take_parts(&mut self) -> Vec<Datatype> {
        let made = std::mem::replace(&mut self.constructor, Constructor::Named(Predefined::Byte));
        made.datatypes().cloned().collect()
    }
}

impl Drop for Inner {
    /// In a loop, since the derived code would recurse once for each level.
    fn drop(&mut self) {
        let mut parts = self.take_parts();
        while let Some(Datatype(part)) = parts.pop() {
            if let Handle::Derived(shared) = part
                && let Some(mut orphan) = Arc::into_inner(shared)
            {
                parts.append(&mut orphan.take_parts());
            }
        }
    }
}

impl Datatype {
    /// `MPI_BYTE`.
    pub const BYTE: Self = Self::predefined(Predefined::Byte);

    /// A named datatype.
    #[inline]
    pub const fn predefined(named: Predefined) -> Self {
        Self(Handle::Named(named))
    }

    /// The same as [`Datatype::predefined`], for those who hand out references.
    #[inline]
    pub fn named(named: Predefined) -> &'static Self {
        static HANDLES: [Datatype; Predefined::COUNT] = {
            let mut handles = [Datatype::BYTE; Predefined::COUNT];
            let mut index = 0;
            while index < handles.len() {
                let handle = Datatype::predefined(Predefined::ALL[index]);
                // A constant may not run a destructor, even one with nothing to do.
                std::mem::forget(std::mem::replace(&mut handles[index], handle));
                index += 1;
            }
            handles
        };
        &HANDLES[named as usize]
    }

    /// Which named datatype this is, if any.
    #[inline]
    pub fn as_predefined(&self) -> Option<Predefined> {
        match self.0 {
            Handle::Named(named) => Some(named),
            Handle::Derived(_) => None,
        }
    }

    /// The named datatype that all its data consists of, if there is such a one. Pairs such as
    /// `MPI_DOUBLE_INT` count as one type here, as they do in reductions.
    #[inline]
    pub fn uniform(&self) -> Option<Predefined> {
        self.as_predefined().or_else(|| self.inner().uniform)
    }

    /// Its type map.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.inner().layout
    }

    /// Its type map compiled for copying.
    #[inline]
    pub fn plan(&self) -> &Arc<Plan> {
        let inner = self.inner();
        inner.plan.get_or_init(|| Arc::new(Plan::new(&inner.layout)))
    }

    /// The bytes of data in one copy.
    #[inline]
    pub fn size(&self) -> usize {
        self.dense_size().unwrap_or_else(|| self.layout().size())
    }

    /// The distance between consecutive copies.
    #[inline]
    pub fn extent(&self) -> isize {
        self.dense_size().map_or_else(|| self.layout().extent(), |size| size as isize)
    }

    /// Makes it usable in communication.
    pub fn commit(&self) {
        self.plan();
        self.inner().committed.store(true, Relaxed);
    }

    /// Whether it is usable in communication.
    #[inline]
    pub fn is_committed(&self) -> bool {
        match &self.0 {
            Handle::Named(_) => true,
            Handle::Derived(inner) => inner.committed.load(Relaxed),
        }
    }

    /// Fails unless it is usable in communication.
    #[inline]
    pub fn check_committed(&self) -> Result<()> {
        if !self.is_committed() {
            bail!(Type, "the datatype {self} is not committed; call MPI_Type_commit first");
        }
        Ok(())
    }

    /// `count` copies at `base`, in the host's memory or a GPU's. Fails if the type is not committed, the size overflows, or the
    /// data would be at address 0.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::typed`].
    #[inline(always)]
    pub unsafe fn buffer(&self, base: *mut u8, count: usize) -> Result<Buffer> {
        match self.dense_len_on_host(base, count) {
            // SAFETY: these are the bytes that the caller vouches for.
            Some(len) => Ok(unsafe { Buffer::contiguous(base, len) }),
            None => {
                let (plan, location) = self.checked_plan(base, count)?;
                // SAFETY: the contract is the same.
                Ok(unsafe { Buffer::typed(base, count, plan).located(location) })
            }
        }
    }

    /// The length of `count` copies at `base`, if they are plainly consecutive bytes of the host's.
    #[doc(hidden)]
    #[inline(always)]
    pub fn dense_len_on_host(&self, base: *const u8, count: usize) -> Option<usize> {
        /// No dense type is large enough for such a count to overflow.
        const SAFE_COUNT: usize = isize::MAX as usize >> u8::BITS;
        let size = self.dense_size()?;
        (count <= SAFE_COUNT && ferrule_cuda::is_surely_host(base.addr())).then(|| count * size)
    }

    /// It returns no buffer, which would force the caller's out of registers on every path.
    #[inline(never)]
    fn checked_plan(&self, base: *mut u8, count: usize) -> Result<(&Arc<Plan>, Location)> {
        self.check_committed()?;
        let plan = self.plan();
        let span = plan.span(count).ok_or_else(|| self.too_many(count))?;
        if base.is_null() && span.extent() > 0 && plan.true_bounds().lower == 0 {
            bail!(Buffer, "the buffer is null, but should hold {count} of {self}");
        }
        Ok((plan, Location::of(base, count, plan)?))
    }

    /// The bytes of data in `count` copies. Fails if that overflows.
    #[inline]
    pub fn size_of(&self, count: usize) -> Result<usize> {
        let size = self.size().checked_mul(count).filter(|&size| size <= isize::MAX as usize);
        size.ok_or_else(|| self.too_many(count))
    }

    /// How many copies `bytes` packed bytes hold, or `None` if they end inside one.
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        let size = self.size();
        bytes.is_multiple_of(size).then(|| bytes.checked_div(size).unwrap_or(0))
    }

    /// How many basic elements `bytes` packed bytes hold, or `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.layout().elements_in(bytes)
    }

    /// The packed size of the first `elements` basic elements of an array of this type.
    pub fn size_of_elements(&self, elements: usize) -> Result<usize> {
        self.layout().bytes_of(elements).ok_or_else(|| {
            error!(Count, "{elements} elements of {self} have no size that fits in 63 bits")
        })
    }

    /// Its name. A derived datatype starts without one.
    pub fn name(&self) -> String {
        self.inner().name.lock().clone()
    }

    /// Gives it a name, which error messages use.
    pub fn set_name(&self, name: &str) {
        *self.inner().name.lock() = name.to_owned();
    }

    /// What the bindings know it by.
    pub fn alias(&self) -> &Alias {
        &self.inner().alias
    }

    #[inline(always)]
    fn dense_size(&self) -> Option<usize> {
        self.as_predefined()?.dense_size()
    }

    #[inline]
    fn inner(&self) -> &Inner {
        match &self.0 {
            Handle::Named(named) => &NAMED[*named as usize],
            Handle::Derived(inner) => inner,
        }
    }

    /// Equal for handles to the same datatype, and different otherwise while both live.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self.inner()).addr()
    }

    /// Whether copies of both take the same bytes, and hold as many elements of the same type.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let outline = |it: &Self| {
            let layout = it.layout();
            (layout.size(), layout.bounds(), layout.true_bounds(), layout.elements(), it.uniform())
        };
        outline(self) == outline(other)
    }

    #[cold]
    fn too_many(&self, count: usize) -> Error {
        error!(Count, "count is {count}, and that many of {self} do not fit in 63 bits of address")
    }
}

impl Attributed for Datatype {
    fn attributes(&self) -> &Attributes<Self> {
        &self.inner().attributes
    }
}

impl From<Predefined> for Datatype {
    fn from(named: Predefined) -> Self {
        Self::predefined(named)
    }
}

/// Handles are equal if they refer to the same datatype, not if their type maps agree.
impl PartialEq for Datatype {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Datatype {}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            name if name.is_empty() => write!(f, "<{}>", self.constructor().kind()),
            name => f.write_str(&name),
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
