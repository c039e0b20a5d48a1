//! Takes the steps of a schedule on the engine.
//!
//! After an error in the data, the remaining steps are still taken, so that no other rank is left
//! waiting. After the loss of a peer or an abort, they are not.

use ferrule_cuda::may_have_driver;
use ferrule_datatype::{Buffer, OnGpu};
use ferrule_engine::{ContextId, Engine, Outcome, Pattern, Request, SendMode};

use super::gpu::GpuScratch;
use crate::error::{Result, check_fits};
use crate::pool::Pool;
use crate::reduction::Line;
use crate::schedule::{NOT_IN_CELL, Peer, Schedule, Slot, Space, Span, Step};
use crate::{Call, Collective, Error};

/// More scratch than this goes back to the system after a call.
const KEPT_SCRATCH: usize = 8 << 20;

/// Input up to this long is copied when a non-blocking collective starts.
const SHORT_INPUT: usize = 4096;

/// A longer copy or reduction is worth doing while the program waits for something else.
const BRIEF_STEP: usize = 32 << 10;

static WORKSPACES: Pool<Workspace> = Pool::new();

/// Where a schedule's messages travel.
#[derive(Clone, Copy)]
pub struct Channel {
    pub engine: &'static Engine,
    pub local: ContextId,
    pub local_size: u32,
    /// Used only on an intercommunicator.
    pub remote: ContextId,
    pub tag: i32,
}

impl Channel {
    #[inline]
    fn route(&self, peer: Peer) -> (ContextId, u32) {
        peer.checked_sub(self.local_size).map_or((self.local, peer), |rank| (self.remote, rank))
    }

    #[inline]
    fn pattern(&self, from: Peer) -> (ContextId, Pattern) {
        let (context, rank) = self.route(from);
        (context, Pattern { source: Some(rank), tag: Some(self.tag) })
    }
}

struct Transfer {
    request: Request,
    /// The bytes that a receive expects.
    expected: usize,
}

#[derive(Default)]
struct Workspace {
    scratch: Vec<Line>,
    /// Unless it is empty, it stands for the call's input.
    input: Vec<Line>,
    transfers: Vec<Option<Transfer>>,
}

/// A place in a schedule. It must reach the end before it is dropped.
pub struct Cursor {
    next: usize,
    /// It may wait inside [`Self::advance`].
    may_block: bool,
    error: Option<Error>,
    workspace: Workspace,
    /// It takes the place of the workspace's.
    gpu_scratch: Option<Box<GpuScratch>>,
}

impl Cursor {
    pub fn new(schedule: &Schedule, call: &Call) -> Result<Self> {
        let mut workspace = WORKSPACES.take();
        let Workspace { scratch, input, transfers } = &mut workspace;
        input.clear();
        let gpu_scratch = may_have_driver().then(|| GpuScratch::new(schedule, call)).flatten();
        let missing = Line::count(schedule.scratch).saturating_sub(scratch.len());
        if missing > 0 && gpu_scratch.is_none() {
            scratch.try_reserve_exact(missing).map_err(|_| Error::OutOfMemory(schedule.scratch))?;
            scratch.resize(scratch.len() + missing, Line::ZERO);
        }
        if transfers.len() < schedule.slots {
            transfers.resize_with(schedule.slots, || None);
        }
        Ok(Self { next: 0, may_block: false, error: None, workspace, gpu_scratch })
    }

    /// Programs that start a collective on a local variable and leave its scope are wrong, but
    /// they are in use, and work with other MPIs.
    pub fn with_copy_of_short_input(mut self, call: &Call) -> Self {
        let len = call.input.len();
        if (1..=SHORT_INPUT).contains(&len) {
            self.workspace.input.resize(Line::count(len), Line::ZERO);
            call.input.copy_to(&self.buffer(call, Span::whole(Space::Input, len)));
        }
        self
    }

    pub fn run(channel: &Channel, schedule: &Schedule, call: &Call) -> Result<()> {
        let mut cursor = Self::new(schedule, call)?;
        cursor.may_block = true;
        while let Some(request) = cursor.advance(channel, schedule, call) {
            channel.engine.wait_for(request);
        }
        cursor.finish(call)
    }

    /// Starts no more transfers, and cancels those that are open. They must still be waited for.
    pub fn abort(&mut self, engine: &Engine, cause: ferrule_engine::Error) {
        self.fail(engine, cause.into());
    }

    /// Takes all the steps that it can. Returns what it waits for, or `None` at the end.
    pub fn advance(
        &mut self,
        channel: &Channel,
        schedule: &Schedule,
        call: &Call,
    ) -> Option<&Request> {
        let engine = channel.engine;
        while let Some(&step) = schedule.steps.get(self.next) {
            let result = match step {
                Step::Wait(slot) => {
                    let done = |it: &Transfer| engine.is_done(&it.request);
                    if !self.transfer(slot).as_ref().is_none_or(done) {
                        return self.transfer(slot).as_ref().map(|it| &it.request);
                    }
                    let finish = |it: Transfer| check(engine.finish(it.request), it.expected, call);
                    self.transfer(slot).take().map_or(Ok(()), finish)
                }
                _ if self.has_given_up() => Ok(()),
                Step::Receive { from, data, slot }
                    if self.may_block
                        && matches!(schedule.steps.get(self.next + 1), Some(&Step::Wait(it)) if it == slot) =>
                {
                    let (context, pattern) = channel.pattern(from);
                    check(engine.receive(context, pattern, self.buffer(call, data)), data.len, call)
                }
                _ => self.take(step, channel, call),
            };
            self.next += 1;
            if let Err(error) = result {
                self.fail(engine, error);
            }
        }
        None
    }

    /// Whether the remaining steps start no transfer, are brief, and call nothing of the program's.
    pub fn has_only_local_work(&self, schedule: &Schedule, call: &Call) -> bool {
        schedule.steps[self.next..].iter().all(|step| match step {
            Step::Wait(_) => true,
            Step::Copy { to, .. } => to.len <= BRIEF_STEP,
            Step::Reduce { into, .. } => into.len <= BRIEF_STEP && call.reducer().is_predefined(),
            _ => false,
        })
    }

    pub fn finish(mut self, call: &Call) -> Result<()> {
        if may_have_driver() && !self.has_given_up() {
            let scratch = self.gpu_scratch.as_ref().map_or(Ok(()), |it| it.buffer().check_gpu());
            let checked = call.on_gpus().try_for_each(OnGpu::check).and(scratch);
            self.error = checked.err().map(Error::from).or(self.error);
        }
        if self.workspace.scratch.len() > Line::count(KEPT_SCRATCH) {
            self.workspace.scratch = Vec::new();
        }
        WORKSPACES.give_back(self.workspace);
        self.error.map_or(Ok(()), Err)
    }

    #[inline]
    fn take(&mut self, step: Step, channel: &Channel, call: &Call) -> Result<()> {
        let Channel { engine, tag, .. } = *channel;
        match step {
            Step::Send { to, data, slot } => {
                let ((context, rank), data) = (channel.route(to), self.buffer(call, data));
                engine.note_send(context, rank, data.len());
                let request = engine.start_send(context, rank, tag, data, SendMode::Standard);
                if request != Request::DONE {
                    *self.transfer(slot) = Some(Transfer { request, expected: 0 });
                }
            }
            Step::Receive { from, data, slot } => {
                let (context, pattern) = channel.pattern(from);
                let request = engine.start_receive(context, pattern, self.buffer(call, data));
                *self.transfer(slot) = Some(Transfer { request, expected: data.len });
            }
            Step::Copy { from, to } => {
                self.buffer(call, from).copy_to(&self.buffer(call, to));
                check_fits(from.len, to.len)?;
            }
            Step::Reduce { left, right, into } => {
                let [left, right, into] = [left, right, into].map(|span| self.buffer(call, span));
                call.reducer().combine(&left, &right, &into);
            }
            Step::Wrap { data, cell } => self.wrap(call, data, cell),
            Step::Unwrap { cell, from, data, slot } => {
                return self.unwrap(channel, call, cell, (from, data, slot));
            }
            Step::Wait(_) => unreachable!("`advance` waits"),
        }
        Ok(())
    }

    #[inline(never)]
    fn wrap(&mut self, call: &Call, data: Span, cell: Span) {
        let (block, mut room) = (self.buffer(call, data), self.buffer(call, cell));
        let room = room.bytes_mut().expect("a cell is scratch");
        room.fill(0);
        room[0] = if data.fits_in(cell) { data.len as u8 } else { NOT_IN_CELL };
        if let Some(room) = room.get_mut(1..=data.len) {
            block.pack(0, room);
        }
    }

    #[inline(never)]
    fn unwrap(
        &mut self,
        channel: &Channel,
        call: &Call,
        cell: Span,
        (from, data, slot): (Peer, Span, Slot),
    ) -> Result<()> {
        let cell = self.buffer(call, cell);
        match cell.bytes().expect("a cell is scratch")[0] {
            NOT_IN_CELL => self.take(Step::Receive { from, data, slot }, channel, call),
            len => {
                let len = usize::from(len).min(cell.len() - 1);
                cell.part(1, len).copy_to(&self.buffer(call, data));
                check_fits(len, data.len)
            }
        }
    }

    #[inline]
    fn transfer(&mut self, slot: Slot) -> &mut Option<Transfer> {
        &mut self.workspace.transfers[slot as usize]
    }

    #[inline]
    fn buffer(&mut self, call: &Call, Span { space, start, len }: Span) -> Buffer {
        let ours = match space {
            Space::Input if self.workspace.input.is_empty() => return call.input.part(start, len),
            Space::Output => return call.output.part(start, len),
            Space::Input => &mut self.workspace.input,
            Space::Scratch if let Some(ours) = &self.gpu_scratch => {
                return ours.buffer().part(start, len);
            }
            Space::Scratch => &mut self.workspace.scratch,
        };
        // SAFETY: the workspace stays put until every transfer has been waited for, and the
        // schedule keeps steps that would conflict apart.
        unsafe { Buffer::contiguous(ours.as_mut_ptr().cast(), ours.len() * size_of::<Line>()) }
            .part(start, len)
    }

    #[inline]
    fn has_given_up(&self) -> bool {
        matches!(self.error, Some(Error::Engine(_)))
    }

    #[cold]
    fn fail(&mut self, engine: &Engine, error: Error) {
        if matches!(error, Error::Engine(_)) && !self.has_given_up() {
            self.workspace.transfers.iter().flatten().for_each(|open| engine.cancel(&open.request));
            self.error = None;
        }
        self.error.get_or_insert(error);
    }
}

/// For a transfer that has ended. A receive has `expected` so many bytes.
#[inline]
fn check(outcome: Outcome, expected: usize, call: &Call) -> Result<()> {
    let sent = outcome.envelope.len;
    // Only a block may be short. Anything else would leave data that is used undefined.
    let is_short =
        || sent < expected && (call.collective == Collective::Bcast || call.reducer.is_some());
    match outcome.error {
        Some(ferrule_engine::Error::Truncated { sent, .. }) => Err(Error::Size { sent, expected }),
        Some(error) => Err(error.into()),
        None if is_short() => Err(Error::Size { sent, expected }),
        None => Ok(()),
    }
}
