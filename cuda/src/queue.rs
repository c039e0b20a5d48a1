//! Work on one of our streams.
//!
//! Invariant: once a [`Queue`] or a [`Pending`] is gone, the GPU touches none of its memory.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use crate::context::Current;
use crate::driver::{Handle, NOT_READY, call};
use crate::{Context, Result};

const EVENT_WITHOUT_TIMING: c_uint = 2;

const THREADS_PER_BLOCK: usize = 256;
/// As many as are resident at once. Each thread then takes several items.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// Each has a stream, so that a short copy that is waited for is not behind long ones.
#[derive(Clone, Copy)]
pub enum Lane {
    Blocking,
    Background,
}

/// What work needs until it is done.
type Kept = Vec<Arc<dyn Send + Sync>>;

/// Takes work that runs in order.
pub struct Queue {
    context: &'static Context,
    stream: Handle,
    is_busy: bool,
    kept: Kept,
    _current: Current,
}

impl Context {
    pub fn queue(&'static self, lane: Lane) -> Result<Queue> {
        let (stream, _current) = (self.stream(lane), self.enter()?);
        Ok(Queue { context: self, stream, is_busy: false, kept: Kept::new(), _current })
    }
}

impl Queue {
    pub fn context(&self) -> &'static Context {
        self.context
    }

    /// Between any two kinds of memory.
    ///
    /// # Safety
    ///
    /// Until the work is done, both are valid for `len` bytes and nothing else writes them.
    pub unsafe fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<()> {
        self.is_busy = true;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyAsync(to, from, len, self.stream)) }.map_err(self.context.blame())
    }

    /// Runs a kernel for `count` items. That is its first parameter.
    ///
    /// # Safety
    ///
    /// The kernel is of this context, and touches only valid memory with these arguments.
    pub(crate) unsafe fn launch(
        &mut self,
        kernel: Handle,
        count: usize,
        arguments: [usize; 4],
    ) -> Result<()> {
        let [a, b, c, d] = &arguments;
        let places = [&count, a, b, c, d].map(|it| std::ptr::from_ref(it).cast::<c_void>());
        let most = self.context.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
        let blocks = count.div_ceil(THREADS_PER_BLOCK).clamp(1, most) as c_uint;
        let (threads, stream, none) = (THREADS_PER_BLOCK as c_uint, self.stream, std::ptr::null());
        self.is_busy = true;
        // SAFETY: the caller's promise, and every kernel has five parameters of 64 bits.
        unsafe {
            call!(cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                places.as_ptr(),
                none
            ))
        }
        .map_err(self.context.blame())
    }

    /// Keeps something alive until the work is done.
    pub fn keep(&mut self, needed: Arc<dyn Send + Sync>) {
        self.kept.push(needed);
    }

    /// Waits for the work.
    pub fn finish(mut self) -> Result<()> {
        self.synchronize()
    }

    pub(crate) fn synchronize(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(());
        }
        // SAFETY: the stream is of the current context.
        unsafe { call!(cuStreamSynchronize(self.stream)) }.map_err(self.context.blame())
    }

    /// Lets the work go on.
    pub fn submit(mut self) -> Result<Pending> {
        let (context, blame) = (self.context, self.context.blame());
        let mut event = context.events.lock().pop().unwrap_or(0);
        // SAFETY: the event and the stream are of the current context.
        unsafe {
            if event == 0 {
                call!(cuEventCreate(&mut event, EVENT_WITHOUT_TIMING)).map_err(&blame)?;
            }
            call!(cuEventRecord(event, self.stream)).map_err(&blame)?;
        }
        self.is_busy = false;
        Ok(Pending { context, event, outcome: None, _kept: std::mem::take(&mut self.kept) })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        _ = self.synchronize();
    }
}

/// Work that is under way. Dropping it waits.
pub struct Pending {
    context: &'static Context,
    event: Handle,
    outcome: Option<Result<()>>,
    _kept: Kept,
}

impl Pending {
    /// `None` while it goes on.
    pub fn poll(&mut self) -> Option<Result<()>> {
        if self.outcome.is_none() {
            // SAFETY: the event has been recorded. It needs no current context.
            let asked = unsafe { call!(cuEventQuery(self.event)) };
            let is_over = !asked.is_err_and(|failure| failure.status == NOT_READY);
            self.outcome = is_over.then(|| asked.map_err(self.context.blame()));
        }
        self.outcome.clone()
    }

    pub fn wait(&mut self) -> Result<()> {
        // SAFETY: as in `poll`.
        let wait = || unsafe { call!(cuEventSynchronize(self.event)) };
        self.outcome.get_or_insert_with(|| wait().map_err(self.context.blame())).clone()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        _ = self.wait();
        self.context.events.lock().push(self.event);
    }
}
