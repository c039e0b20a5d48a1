//! Active messages, at the target. One operation serves a window, inside any call that waits or
//! tests and on the service thread. So it never waits, and calls nothing of the program's.
//!
//! Invariant: each origin's messages take effect in the order sent, and no origin holds up another
//! for longer than its operands take to arrive. Only those of later messages are fetched ahead, and
//! never past a lock, so the room that they take always comes free.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ferrule_datatype::Buffer;
use ferrule_engine::{Claimed, Pattern};

use super::active_message::{ACKNOWLEDGEMENT, ActiveMessage, Header, INLINE};
use super::control::Ticket;
use super::lock::EpochLock;
use super::progress::SERVED_WINDOWS;
use super::region::Region;
use super::{LockKind, Window, tags};
use crate::datatype::Equivalent;
use crate::error::Result;
use crate::request::{Cause, Operation, Request, Waker, wait_until};
use crate::runtime::{self, engine};
use crate::staging::Staging;

/// Of one origin. With so many bytes waiting for their turn, its further operands stay with it.
const MOST_STAGED: usize = 1 << 20;
/// The same, of all origins together.
const MOST_STAGED_IN_ALL: usize = 8 << 20;

/// A window's hold on its [`Serving`], which shares the `Arc` until it has been dropped.
#[derive(Default)]
pub(super) struct Server(Option<(Waker, Arc<()>)>);

struct Serving {
    window: Window,
    /// By rank, as far as they have sent active messages.
    origins: Vec<Origin>,
    /// The origins that have work left.
    busy: Vec<u32>,
    /// The sum of theirs.
    staged: usize,
    is_listening: bool,
    is_aborted: bool,
    /// After `window`, so that the service thread never drops the last clone of that.
    _alive: Arc<()>,
}

#[derive(Default)]
struct Origin {
    arriving: VecDeque<(Request, Staging)>,
    steps: VecDeque<Step>,
    /// The bytes that those hold.
    staged: usize,
    /// Those that are under way, with their bytes unless they are sent from the window.
    replies: VecDeque<(Request, Staging)>,
    /// An access was out of range, and the next acknowledgement must say so.
    refused: bool,
}

impl Origin {
    fn is_idle(&self) -> bool {
        self.arriving.is_empty() && self.steps.is_empty() && self.replies.is_empty()
    }

    fn may_fetch(&self) -> bool {
        let is_lock = |step: &Step| matches!(step.header.message, ActiveMessage::Lock(_));
        self.staged < MOST_STAGED && !self.steps.back().is_some_and(is_lock)
    }
}

/// An active message that has been read.
struct Step {
    header: Header,
    /// What it touches, if that is within the window.
    there: Option<Buffer>,
    /// Empty for a long put, which is received in place.
    operand: Buffer,
    receive: Option<Request>,
    ticket: Option<Ticket>,
    staging: Staging,
}

impl Operation for Serving {
    type Output = ();

    fn poll(&mut self, waker: Option<Waker>) -> Option<()> {
        if !self.is_aborted {
            self.take_messages(waker);
        }
        let Self { window, origins, busy, staged, is_aborted, .. } = self;
        let mut has_been_full = false;
        busy.retain(|&rank| {
            let origin = &mut origins[rank as usize];
            match is_aborted {
                true => window.discard(origin, waker),
                false => window.advance((rank, origin), staged, waker),
            }
            has_been_full |= *staged >= MOST_STAGED_IN_ALL;
            !origin.is_idle()
        });
        if has_been_full && *staged < MOST_STAGED_IN_ALL {
            waker.inspect(|&waker| engine().wake(waker));
        }
        (*is_aborted && busy.is_empty()).then_some(())
    }

    fn abort(&mut self, cause: Cause) {
        self.is_aborted = true;
        engine().wake_on_arrival(self.window.0.comm.context(), None);
        for Origin { steps, replies, .. } in &self.origins {
            let operands = steps.iter().filter_map(|step| step.receive.as_ref());
            let replies = replies.iter().map(|(reply, _)| reply);
            operands.chain(replies).for_each(|transfer| transfer.abort(cause.clone()));
        }
    }
}

impl Serving {
    fn take_messages(&mut self, waker: Option<Waker>) {
        let Self { window, origins, busy, staged, is_listening, .. } = self;
        let (engine, context) = (engine(), window.0.comm.context());
        if !std::mem::replace(is_listening, true) {
            engine.wake_on_arrival(context, waker);
        }
        let pattern = Pattern { source: None, tag: Some(tags::ACTIVE_MESSAGE) };
        while let Some((claimed, envelope)) = engine.claim_bytes(context, pattern) {
            let rank = envelope.source;
            if origins.len() <= rank as usize {
                origins.resize_with(rank as usize + 1, Origin::default);
            }
            let origin = &mut origins[rank as usize];
            let was_idle = origin.is_idle();
            match claimed {
                Claimed::Whole(bytes) if window.serve_at_once(rank, &bytes, origin) => {}
                Claimed::Whole(bytes) => {
                    origin.arriving.push_back((Request::DONE, bytes.into_vec().into()));
                }
                Claimed::Message(message) => {
                    let staging = or_abort(Staging::zeroed(envelope.len));
                    // SAFETY: the staging is kept, and not read, until the receive is done.
                    let receive =
                        engine.start_receive_claimed(message, unsafe { staging.buffer() });
                    origin.arriving.push_back((Request::of_receive(receive), staging));
                }
            }
            // An origin that is busy already advances once, after this loop.
            if was_idle && !origin.is_idle() {
                window.advance((rank, origin), staged, waker);
                busy.extend((!origin.is_idle()).then_some(rank));
            }
        }
    }
}

impl Window {
    /// The engine then keeps the window alive.
    pub(super) fn start_serving(&self) {
        SERVED_WINDOWS.fetch_add(1, Relaxed);
        let (origins, busy, staged, is_listening, is_aborted) = Default::default();
        let (window, alive) = (self.clone(), Arc::new(()));
        let serving = Serving {
            window,
            origins,
            busy,
            staged,
            is_listening,
            is_aborted,
            _alive: alive.clone(),
        };
        let waker = engine().spawn_in_background(serving);
        self.0.server.lock().0 = Some((waker, alive));
    }

    /// For when every origin is done or lost. Afterwards the engine holds nothing of the window.
    pub(super) fn stop_serving(&self) {
        let Some((waker, mut alive)) = self.0.server.lock().0.take() else { return };
        SERVED_WINDOWS.fetch_sub(1, Relaxed);
        engine().abort(waker, Cause::System("the window has been freed".into()));
        wait_until(|| Arc::get_mut(&mut alive).map(drop));
    }

    /// False, and nothing has happened, if the active message has to wait for anything.
    #[inline]
    fn serve_at_once(&self, rank: u32, bytes: &[u8], origin: &mut Origin) -> bool {
        if !origin.arriving.is_empty() || !origin.steps.is_empty() {
            return false;
        }
        match postcard::take_from_bytes::<Header>(bytes) {
            Ok((Header { message: ActiveMessage::Lock(_), .. }, _)) | Err(_) => false,
            Ok((header, _)) if header.message.operand_len() > INLINE => false,
            Ok((header, inline)) => {
                let there = or_abort(self.locate(&header.message, inline.len()));
                // SAFETY: the operand is only read, and only during this call.
                self.carry_out((rank, origin), &header, &there, &unsafe { u8::source(inline) })
            }
        }
    }

    /// A receive fails only if the origin is lost, and its active message with it.
    fn advance(
        &self,
        (rank, origin): (u32, &mut Origin),
        staged: &mut usize,
        waker: Option<Waker>,
    ) {
        loop {
            while origin.may_fetch()
                && *staged < MOST_STAGED_IN_ALL
                && let Some((receive, staging)) =
                    origin.arriving.pop_front_if(|it| it.0.poll(waker))
            {
                if receive.finish().error.is_none() {
                    let step = or_abort(self.decode(rank, staging));
                    origin.staged += step.staging.len();
                    *staged += step.staging.len();
                    origin.steps.push_back(step);
                }
            }
            let Some(mut step) = origin.steps.pop_front() else { break };
            if !self.try_step(rank, &mut step, origin, waker) {
                origin.steps.push_front(step);
                break;
            }
            origin.staged -= step.staging.len();
            *staged -= step.staging.len();
        }
        retire(&mut origin.replies, waker);
    }

    /// Drops an origin's active messages as soon as no transfer uses their memory, or the window's.
    fn discard(&self, origin: &mut Origin, waker: Option<Waker>) {
        retire(&mut origin.arriving, waker);
        let is_unused = |step: &mut Step| step.receive.as_ref().is_none_or(|it| it.poll(waker));
        while let Some(Step { receive, ticket, .. }) = origin.steps.pop_front_if(is_unused) {
            drop(receive.map(Request::finish));
            if ticket.is_some() {
                self.own_lock().control.remote_waiters.fetch_sub(1, SeqCst);
            }
        }
        retire(&mut origin.replies, waker);
    }

    fn decode(&self, rank: u32, mut staging: Staging) -> Result<Step> {
        let (header, inline) = postcard::take_from_bytes::<Header>(&staging)?;
        let (inline, len) = (inline.len(), header.message.operand_len());
        let there = self.locate(&header.message, inline)?;
        let fetch = |room| Some(self.start_receive(rank, tags::OPERAND, room));
        let (operand, receive) = match (&header.message, &there) {
            _ if len <= INLINE => {
                // SAFETY: the step owns the staging, and outlives the buffer.
                (unsafe { staging.buffer() }.part(staging.len() - inline, inline), None)
            }
            (ActiveMessage::Put(_), Some(there)) => (Buffer::EMPTY, fetch(there.clone())),
            _ => {
                staging = Staging::zeroed(len)?;
                // SAFETY: as above, and the operand is read only once the receive is done.
                let operand = unsafe { staging.buffer() };
                (operand.clone(), fetch(operand))
            }
        };
        Ok(Step { header, there, operand, receive, ticket: None, staging })
    }

    /// What an active message with so many bytes of operand touches, if that is within the window.
    #[inline(always)]
    fn locate(&self, message: &ActiveMessage, inline: usize) -> Result<Option<Buffer>> {
        let fits = |region: &&Region| {
            message.operand_len().max(inline) <= region.len && self.may_touch(self.myself(), region)
        };
        message.region().filter(fits).map_or(Ok(None), |region| self.myself().buffer(region))
    }

    fn own_lock(&self) -> EpochLock<'_> {
        self.epoch_lock(self.0.comm.rank()).expect("a process maps its own part")
    }

    /// Whether the step is over. If not, `waker` has been given to what it waits for.
    fn try_step(
        &self,
        rank: u32,
        step: &mut Step,
        origin: &mut Origin,
        waker: Option<Waker>,
    ) -> bool {
        if step.receive.as_ref().is_some_and(|receive| !receive.poll(waker)) {
            return false;
        }
        if step.receive.take().is_some_and(|receive| receive.finish().error.is_some()) {
            check_gpu(&step.there);
            return true;
        }
        if let ActiveMessage::Lock(kind) = step.header.message
            && !self.is_admitted(rank, kind, &mut step.ticket)
        {
            // Whoever releases the lock rings this process's doorbell.
            waker.inspect(|&waker| engine().wake_on_each_pass(waker));
            return false;
        }
        let is_over = self.carry_out((rank, origin), &step.header, &step.there, &step.operand);
        if !is_over {
            // The guard's holder wakes nobody, and has probably lost its core.
            std::thread::yield_now();
            waker.inspect(|&waker| engine().wake(waker));
        }
        is_over
    }

    fn is_admitted(&self, rank: u32, kind: LockKind, ticket: &mut Option<Ticket>) -> bool {
        let lock = self.own_lock();
        let ticket = *ticket.get_or_insert_with(|| {
            lock.control.remote_waiters.fetch_add(1, SeqCst);
            lock.take_ticket(rank, kind)
        });
        // A lost origin keeps its record, which the others pass over.
        let is_admitted = lock.admits(ticket) || self.loss_of(rank).is_some();
        if is_admitted {
            lock.control.remote_waiters.fetch_sub(1, SeqCst);
        }
        is_admitted
    }

    /// Does nothing, and returns false, if another accumulate holds the guard.
    fn carry_out(
        &self,
        (rank, origin): (u32, &mut Origin),
        header: &Header,
        there: &Option<Buffer>,
        operand: &Buffer,
    ) -> bool {
        let Origin { replies, refused, .. } = origin;
        let mut send = |data: Buffer, kept: Staging| {
            let reply = self.start_send(rank, tags::REPLY, data);
            if !reply.is_trivial() {
                replies.push_back((reply, kept));
            }
        };
        // SAFETY: the staging is kept until the send is done.
        let mut reply = |staging: Staging| send(unsafe { staging.buffer() }, staging);
        match (&header.message, there) {
            (ActiveMessage::Put(_), Some(there)) => operand.copy_to(there),
            (ActiveMessage::Get(_), Some(there)) => send(there.clone(), Staging::default()),
            (ActiveMessage::Update { update, fetch, .. }, Some(there)) => {
                let apply = || {
                    let old = fetch.then(|| Staging::copy_of(there));
                    update.apply(operand, there);
                    old
                };
                let Some(old) = self.try_guarded(self.own_lock().control, apply) else {
                    return false;
                };
                old.map(or_abort).into_iter().for_each(reply);
            }
            (ActiveMessage::Put(_) | ActiveMessage::Update { fetch: false, .. }, None) => {
                *refused = true
            }
            (ActiveMessage::Get(_) | ActiveMessage::Update { .. }, None) => {
                reply(Staging::default())
            }
            (ActiveMessage::Unlock(kind), _) => self.own_lock().release(rank, *kind),
            (ActiveMessage::Flush | ActiveMessage::Lock(_), _) => {}
        }
        check_gpu(there);
        if header.is_acknowledged {
            let answer: &'static [u8] =
                if std::mem::take(refused) { &[] } else { &ACKNOWLEDGEMENT };
            // SAFETY: the bytes are constants, and are only read.
            send(unsafe { u8::source(answer) }, Staging::default());
        }
        true
    }
}

#[inline]
fn check_gpu(there: &Option<Buffer>) {
    or_abort(there.as_ref().map_or(Ok(()), Buffer::check_gpu).map_err(Into::into));
}

/// Drops the oldest transfers as far as they are done.
fn retire(transfers: &mut VecDeque<(Request, Staging)>, waker: Option<Waker>) {
    while let Some((transfer, _bytes)) = transfers.pop_front_if(|it| it.0.poll(waker)) {
        drop(transfer.finish());
    }
}

/// No call of the program's is there to return such an error, and the origin would wait for ever.
fn or_abort<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| runtime::abort(1, &format!("cannot serve a window: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::info::Info;

    #[test]
    fn an_aborted_server_ends_and_leaves_the_window_alone() {
        const LEN: usize = 2 * INLINE;
        crate::run(|world| {
            let mut memory = vec![0u8; LEN];
            // SAFETY: the memory outlives the window, and is read only after that has been freed.
            let window =
                unsafe { Window::create(world, memory.as_mut_ptr(), LEN, 1, &Info::new()) }?;
            window.start_serving();
            let comm = &window.0.comm;
            // The server then waits for the operand, which it would receive into the window.
            let message = ActiveMessage::Put(Region::new(0, LEN, &u8::datatype()).unwrap());
            let put = Header { message, is_acknowledged: false };
            comm.send(&postcard::to_stdvec(&put)?, 0, tags::ACTIVE_MESSAGE)?;
            while engine().pass() {}
            assert_eq!(engine().pending(false).len(), 1);

            window.stop_serving();
            assert_eq!(Arc::strong_count(&window.0), 1);
            let (operand, mut arrived) = ([7u8; LEN], [0u8; LEN]);
            // SAFETY: the send is waited for.
            let send = window.start_send(0, tags::OPERAND, unsafe { u8::source(&operand) });
            comm.receive(&mut arrived, 0, tags::OPERAND)?;
            send.wait()?;
            window.free()?;
            assert_eq!((arrived, memory), (operand, vec![0; LEN]));
            Ok(())
        });
    }
}
