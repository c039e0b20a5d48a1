//! A context of the program's, with what we keep in it.
//!
//! The program may destroy a context, and all that we have made dies with it. So a context is known
//! by its id, which a later one at the same address does not share, and nothing is freed at the end.

use std::ffi::c_uint;
use std::fmt;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::arena::Arena;
use crate::driver::{Attribute, Handle, attribute, call};
use crate::error::Failure;
use crate::kernels::Kernels;
use crate::pinned::PinnedPool;
use crate::{Lane, Result};

const STREAM_NON_BLOCKING: c_uint = 1;
/// The driver clamps it. The program's kernels must not keep ours waiting.
const HIGHEST_PRIORITY: i32 = -100;

const ORDERED_FOR_ALL_DEVICES: i32 = 200;
const HOST_CAN_FLUSH: i32 = 1;

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

pub struct Context {
    handle: Handle,
    id: u64,
    device: i32,
    /// By [`Lane`].
    streams: [Handle; 2],
    pub(crate) multiprocessors: usize,
    pub(crate) events: Mutex<Vec<Handle>>,
    pub(crate) pinned: PinnedPool,
    pub(crate) arena: Mutex<Option<Arena>>,
    pub(crate) kernels: Kernels,
    needs_flush: OnceLock<bool>,
}

/// While it lives, a context is this thread's current one.
pub(crate) struct Current(std::marker::PhantomData<*const ()>);

impl Current {
    fn push(handle: Handle) -> std::result::Result<Self, Failure> {
        // SAFETY: the driver checks the handle.
        unsafe { call!(cuCtxPushCurrent_v2(handle)) }.map(|()| Self(std::marker::PhantomData))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: it stores one handle.
        _ = unsafe { call!(cuCtxPopCurrent_v2(&mut 0)) };
    }
}

/// A driver before CUDA 12 has no ids, and a reset of the device then goes unnoticed.
fn id_of(handle: Handle) -> std::result::Result<u64, Failure> {
    let mut id = handle as u64;
    // SAFETY: it stores one number.
    match unsafe { call!(cuCtxGetId(handle, &mut id)) } {
        Err(failure) if failure.status != crate::driver::NOT_FOUND => Err(failure),
        _ => Ok(id),
    }
}

/// For memory that belongs to a device and to no context, as that of pools does.
fn context_for(device: i32) -> std::result::Result<Handle, Failure> {
    let (mut handle, mut current_device, mut is_active) = (0, -1, 0);
    // SAFETY: each call stores one value.
    unsafe {
        if call!(cuCtxGetDevice(&mut current_device)).is_ok() && current_device == device {
            return call!(cuCtxGetCurrent(&mut handle)).map(|()| handle);
        }
        call!(cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active))?;
        call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        // One that we have started must stay.
        if is_active != 0 {
            call!(cuDevicePrimaryCtxRelease_v2(device))?;
        }
    }
    Ok(handle)
}

impl Context {
    /// `handle` and `device` are what the driver says of some memory.
    pub(crate) fn owning(handle: Handle, device: i32) -> Result<&'static Self> {
        Self::find(handle, device).map_err(|failure| failure.on(device))
    }

    fn find(handle: Handle, device: i32) -> std::result::Result<&'static Self, Failure> {
        let handle = if handle == 0 { context_for(device)? } else { handle };
        let (id, mut all) = (id_of(handle)?, CONTEXTS.lock());
        if let Some(known) = all.iter().find(|context| context.id == id) {
            return Ok(known);
        }
        let (_current, mut streams, mut device) = (Current::push(handle)?, [0; 2], device);
        // SAFETY: each call stores one value.
        unsafe {
            // Managed memory has no device of its own.
            call!(cuCtxGetDevice(&mut device))?;
            for stream in &mut streams {
                call!(cuStreamCreateWithPriority(stream, STREAM_NON_BLOCKING, HIGHEST_PRIORITY))?;
            }
        }
        tracing::info!(device, "using a GPU");
        let (events, pinned, arena, kernels, needs_flush) = Default::default();
        let multiprocessors = attribute(device, Attribute::Multiprocessors).max(1) as usize;
        let context = Box::leak(Box::new(Self {
            handle,
            id,
            device,
            streams,
            multiprocessors,
            events,
            pinned,
            arena,
            kernels,
            needs_flush,
        }));
        all.retain(|other| other.handle != handle);
        all.push(context);
        Ok(context)
    }

    pub(crate) fn enter(&self) -> Result<Current> {
        Current::push(self.handle).map_err(self.blame())
    }

    /// For a context that may be gone, since no buffer of the program's is known to be in it.
    pub(crate) fn enter_if_alive(&self) -> Option<Current> {
        id_of(self.handle).ok().filter(|&id| id == self.id).and_then(|_| self.enter().ok())
    }

    pub(crate) fn blame(&self) -> impl Fn(Failure) -> crate::Error + use<> {
        let device = self.device;
        move |failure| failure.on(device)
    }

    pub(crate) fn stream(&self, lane: Lane) -> Handle {
        self.streams[lane as usize]
    }

    /// The bytes of its GPU that no process has taken.
    pub(crate) fn free_memory(&self) -> usize {
        let (_current, mut free) = (self.enter(), 0);
        // SAFETY: it stores two numbers.
        _ = unsafe { call!(cuMemGetInfo_v2(&mut free, &mut 0)) };
        free
    }

    /// Makes what an adapter has written visible even to kernels that are running already.
    pub fn flush_remote_writes(&self) -> Result<()> {
        let needs_flush = self.needs_flush.get_or_init(|| {
            attribute(self.device, Attribute::RdmaWriteOrdering) < ORDERED_FOR_ALL_DEVICES
                && attribute(self.device, Attribute::RdmaFlushOptions) & HOST_CAN_FLUSH != 0
        });
        if !needs_flush {
            return Ok(());
        }
        let _current = self.enter()?;
        // SAFETY: it takes no pointer. Zero is the current context.
        unsafe { call!(cuFlushGPUDirectRDMAWrites(0, ORDERED_FOR_ALL_DEVICES as c_uint)) }
            .map_err(self.blame())
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "context {} on GPU {}", self.id, self.device)
    }
}
