//! A program's memory, seen as a sequence of packed bytes.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use ferrule_base::checkers;
use ferrule_cuda::{Allocation, Block};

use crate::copy::Copier;
use crate::gpu::{self, GpuMemory};
use crate::indirect::{Indirect, View};
use crate::{OnGpu, Plan, memory};

/// Data between two scattered buffers passes through this much stack, which stays in cache.
const STAGE_BYTES: usize = 8192;

/// Where a buffer's bytes live, which decides how they can be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The CPU can read and write it.
    Host,
    /// CUDA's device or managed memory.
    Cuda,
}

/// Which kind of memory some data is in.
pub struct Location(Option<Indirect>);

impl Location {
    /// Of `count` copies of `plan` at `base`, whose span does not overflow. The lowest byte decides.
    #[inline]
    pub fn of(base: *const u8, count: usize, plan: &Arc<Plan>) -> ferrule_cuda::Result<Self> {
        let len = count * plan.size();
        if len == 0 || !ferrule_cuda::may_have_driver() {
            return Ok(Self(None));
        }
        let span = plan.span_of_bytes(len);
        let [lower, upper] = [span.lower, span.upper].map(|it| base.addr().wrapping_add_signed(it));
        Ok(Self(Allocation::at(lower)?.map(|allocation| {
            let plan = plan.as_run(count).is_none().then(|| plan.clone());
            GpuMemory::new(allocation, plan, &(lower..upper)).into()
        })))
    }
}

/// Memory to send from or receive into. Making one is the unsafe promise; using it is safe.
///
/// Cloning and dropping a contiguous buffer of the host's touch no reference count.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// Not a pointer: with `MPI_BOTTOM` it is 0, and the plan holds the addresses.
    address: usize,
    len: usize,
    indirect: Option<Indirect>,
    /// The packed bytes that come before an indirect buffer's first. It is outside the option so
    /// that every word is always set, which lets the compiler keep a buffer in registers.
    skipped: usize,
}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self { address: 1, len: 0, indirect: None, skipped: 0 };

    /// `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// Whenever this buffer or a clone is used, the memory must be valid, and writable if it is
    /// written. Nothing else may then write it, nor read what is being written.
    #[inline]
    pub unsafe fn contiguous(base: *mut u8, len: usize) -> Self {
        // Programs pass null for no data, and a slice may not be null even then.
        let address = base.expose_provenance().max(Self::EMPTY.address);
        Self { address, len, indirect: None, skipped: 0 }
    }

    /// `count` copies of `plan` at `base`.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::contiguous`], for every byte that the copies cover.
    #[inline(always)]
    pub unsafe fn typed(base: *mut u8, count: usize, plan: &Arc<Plan>) -> Self {
        let len = count * plan.size();
        let address = base.expose_provenance();
        match plan.as_run(count) {
            _ if len == 0 => Self::EMPTY,
            Some(first) => Self {
                address: address.wrapping_add_signed(first),
                len,
                indirect: None,
                skipped: 0,
            },
            None => Self { address, len, indirect: Some(Arc::clone(plan).into()), skipped: 0 },
        }
    }

    /// For a buffer from [`Buffer::typed`], and the location of the same data.
    #[inline(always)]
    #[must_use]
    pub fn located(self, Location(on_gpu): Location) -> Self {
        let Self { address, len, indirect, skipped } = self;
        Self { address, len, indirect: on_gpu.or(indirect), skipped }
    }

    /// The first `len` bytes of a block of ours.
    ///
    /// # Safety
    ///
    /// The block has that many, and outlives the buffer.
    pub unsafe fn of_block(block: &Block, len: usize) -> Self {
        let address = block.address();
        let memory = GpuMemory::new(block.allocation().clone(), None, &(address..address + len));
        Self { address, len, indirect: Some(memory.into()), skipped: 0 }
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where its bytes live.
    #[inline(always)]
    pub fn memory_kind(&self) -> MemoryKind {
        if self.on_gpu().is_some() { MemoryKind::Cuda } else { MemoryKind::Host }
    }

    /// Its bytes, if they are on a GPU.
    #[inline(always)]
    pub fn on_gpu(&self) -> Option<OnGpu<'_>> {
        let Self { address, len, skipped, .. } = *self;
        match self.indirect.as_ref()?.view() {
            View::OnGpu(memory) => Some(OnGpu { memory, address, skipped, len }),
            View::Scattered(_) => None,
        }
    }

    /// Fails if a GPU has failed at some work on this buffer, on its parts, or on the whole.
    #[inline(always)]
    pub fn check_gpu(&self) -> ferrule_cuda::Result<()> {
        self.on_gpu().map_or(Ok(()), OnGpu::check)
    }

    /// Speeds up a long series of packs or of unpacks on a GPU, which [`OnGpu::finish`] must end.
    #[inline]
    pub fn start_pipeline(&mut self) {
        if let Some(data) = self.on_gpu() {
            self.indirect = Some(data.memory.pipelined(self.skipped + self.len).into());
        }
    }

    /// The address of the first byte, in either kind of memory, if that is the packed form already.
    #[inline]
    pub fn first_address(&self) -> Option<usize> {
        self.as_contiguous().map(<*mut u8>::expose_provenance).or_else(|| self.on_gpu()?.first())
    }

    /// The first byte, if the host's memory is the packed form already. It is never null.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.indirect.is_none().then(|| self.pointer(0))
    }

    /// The bytes of a contiguous buffer.
    #[inline(always)]
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the maker vouched that these bytes are valid and that nothing writes them.
        self.as_contiguous().map(|first| unsafe { std::slice::from_raw_parts(first, self.len) })
    }

    /// The bytes of a contiguous buffer, to write them.
    #[inline(always)]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the maker vouched that these bytes are valid and that nothing else uses them.
        self.as_contiguous().map(|first| unsafe { std::slice::from_raw_parts_mut(first, self.len) })
    }

    /// Its first `len` packed bytes, or all if it has fewer.
    #[inline]
    #[must_use]
    pub fn truncated(mut self, len: usize) -> Self {
        self.len = self.len.min(len);
        self
    }

    /// `len` of its packed bytes, from `offset` on. Panics if there are too few.
    #[inline]
    #[must_use]
    pub fn part(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match &self.indirect {
            None => {
                Self { address: self.address.wrapping_add(offset), len, indirect: None, skipped: 0 }
            }
            Some(indirect) => Self {
                address: self.address,
                len,
                indirect: Some(indirect.clone()),
                skipped: self.skipped + offset,
            },
        }
    }

    /// Fills `out` with the packed bytes from `offset` on. Panics if there are too few.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        self.check(offset, out.len());
        match &self.indirect {
            // SAFETY: the range is within the buffer, whose maker vouched for it.
            None => unsafe { memory::copy(self.pointer(offset), out.as_mut_ptr(), out.len()) },
            Some(indirect) => gather(indirect, self.address, self.skipped + offset, out),
        }
    }

    /// Stores `bytes` as the packed bytes from `offset` on. Panics if there is too little room.
    #[inline]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        self.check(offset, bytes.len());
        match &self.indirect {
            // SAFETY: the range is within the buffer, whose maker vouched for it.
            None => unsafe { memory::copy(bytes.as_ptr(), self.pointer(offset), bytes.len()) },
            Some(indirect) => scatter(indirect, self.address, self.skipped + offset, bytes),
        }
    }

    /// A copy of all the packed bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.pack(0, &mut bytes);
        bytes
    }

    /// Copies as many packed bytes as both buffers have.
    #[inline]
    pub fn copy_to(&self, target: &Buffer) {
        let len = self.len.min(target.len);
        match (self.as_contiguous(), target.as_contiguous()) {
            // SAFETY: both makers vouched for at least `len` bytes.
            (Some(from), Some(to)) => unsafe { memory::copy(from, to, len) },
            _ => self.copy_scattered(target, len),
        }
    }

    /// Calls `visit` with the address and length of each maximal run that holds the packed bytes
    /// `offset..offset + len`. Panics if there are too few, or if they are on a GPU.
    #[inline]
    pub fn for_each_run(&self, offset: usize, len: usize, mut visit: impl FnMut(*mut u8, usize)) {
        self.check(offset, len);
        match self.indirect.as_ref().map(Indirect::view) {
            None if len == 0 => {}
            None => visit(self.pointer(offset), len),
            Some(View::OnGpu(_)) => panic!("the buffer is on a GPU"),
            Some(View::Scattered(plan)) => {
                let offset = self.skipped + offset;
                plan.for_each_run(offset, len, |at, len| visit(self.pointer(at as usize), len));
            }
        }
    }

    /// Tells the tools that check memory of an access by the kernel, a neighbour or an adapter.
    pub fn expect_access(&self, range: &Range<usize>, is_write: bool) {
        if checkers::are_present() && self.on_gpu().is_none() {
            self.for_each_run(range.start, range.len(), |start, len| {
                checkers::expect_access(start.addr()..start.addr() + len, is_write);
            });
        }
    }

    #[inline]
    fn pointer(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address.wrapping_add(offset))
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "range outside the buffer");
    }

    fn copy_scattered(&self, target: &Buffer, len: usize) {
        if self.on_gpu().is_some() || target.on_gpu().is_some() {
            gpu::copy(self, target, len);
        } else if let Some(from) = self.as_contiguous() {
            // SAFETY: the maker vouched that these bytes are valid and that nothing writes them.
            target.unpack(0, unsafe { std::slice::from_raw_parts(from, len) });
        } else if let Some(to) = target.as_contiguous() {
            // SAFETY: the maker vouched that these bytes are valid and that nothing else uses them.
            self.pack(0, unsafe { std::slice::from_raw_parts_mut(to, len) });
        } else {
            let mut stage = [0; STAGE_BYTES];
            for offset in (0..len).step_by(STAGE_BYTES) {
                let stage = &mut stage[..STAGE_BYTES.min(len - offset)];
                self.pack(offset, stage);
                target.unpack(offset, stage);
            }
        }
    }
}

fn gather(indirect: &Indirect, address: usize, skipped: usize, out: &mut [u8]) {
    match indirect.view() {
        View::Scattered(plan) => {
            // SAFETY: the walk visits `out.len()` bytes of a buffer, and `out` is borrowed uniquely.
            let mut copier = unsafe { Copier::<true>::new(out.as_mut_ptr()) };
            plan.walk(address as isize, skipped, out.len(), &mut copier);
        }
        View::OnGpu(memory) => OnGpu { memory, address, skipped, len: out.len() }.pack(out),
    }
}

fn scatter(indirect: &Indirect, address: usize, skipped: usize, bytes: &[u8]) {
    match indirect.view() {
        View::Scattered(plan) => {
            // SAFETY: the walk visits `bytes.len()` bytes of a buffer, and only reads `bytes`.
            let mut copier = unsafe { Copier::<false>::new(bytes.as_ptr().cast_mut()) };
            plan.walk(address as isize, skipped, bytes.len(), &mut copier);
        }
        View::OnGpu(memory) => OnGpu { memory, address, skipped, len: bytes.len() }.unpack(bytes),
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::EMPTY
    }
}
