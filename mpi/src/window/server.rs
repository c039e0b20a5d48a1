//! Active messages, at the target. They are served inside any call that waits or tests.
//!
//! Invariant: each origin's orders take effect in the order sent, and no origin holds up another.
//! Only the operands of later orders are fetched ahead.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ferrule_datatype::Buffer;
use ferrule_engine::{Engine, Pattern, Progress, Task};

use super::control::Ticket;
use super::lock::EpochLock;
use super::orders::{ACKNOWLEDGEMENT, INLINE, Order};
use super::progress::SERVED_WINDOWS;
use super::region::Region;
use super::{Window, tags};
use crate::error::Result;
use crate::request::{Request, wait_until};
use crate::runtime::{self, engine};
use crate::staging::Staging;

#[derive(Default)]
pub(super) struct Server {
    /// By rank, as far as they have sent orders.
    origins: Vec<Origin>,
    /// The origins that have work left.
    busy: Vec<u32>,
    /// A [`Backlog`] task exists.
    has_task: bool,
    /// It counts among the [`SERVED_WINDOWS`].
    is_serving: bool,
}

#[derive(Default)]
struct Origin {
    arriving: VecDeque<(Request, Staging)>,
    steps: VecDeque<Step>,
    /// An access was out of range, and the next acknowledgement must say so.
    refused: bool,
}

impl Origin {
    fn is_idle(&self) -> bool {
        self.arriving.is_empty() && self.steps.is_empty()
    }
}

/// An order that has been read.
struct Step {
    order: Order,
    /// What it touches, if that is within the window.
    there: Option<Buffer>,
    /// Empty for a long put, which is received in place.
    operand: Buffer,
    receive: Option<Request>,
    ticket: Option<Ticket>,
    staging: Staging,
}

/// Goes on with orders that could not be finished when they arrived.
struct Backlog(Window);

impl Task for Backlog {
    fn advance(&mut self, _: &Engine) -> Progress {
        let server = &mut *self.0.0.server.lock();
        let Server { origins, busy, has_task, .. } = server;
        let mut moved = false;
        busy.retain(|&rank| {
            let origin = &mut origins[rank as usize];
            moved |= self.0.advance(rank, origin);
            !origin.is_idle()
        });
        *has_task = !busy.is_empty();
        match (*has_task, moved) {
            (false, _) => Progress::Done,
            (true, true) => Progress::Moved,
            (true, false) => Progress::Idle,
        }
    }
}

impl Window {
    /// The engine then keeps the window alive.
    pub(super) fn start_serving(&self) {
        self.0.server.lock().is_serving = true;
        SERVED_WINDOWS.fetch_add(1, Relaxed);
        let window = self.clone();
        engine().serve(self.0.comm.context(), Arc::new(move |engine| window.take_orders(engine)));
    }

    /// For when every origin is done or lost. Afterwards the engine holds nothing of the window.
    pub(super) fn stop_serving(&self) {
        if !std::mem::take(&mut self.0.server.lock().is_serving) {
            return;
        }
        SERVED_WINDOWS.fetch_sub(1, Relaxed);
        let context = self.0.comm.context();
        engine().serve(context, Arc::new(|_| {}));
        wait_until(|| (!self.0.server.lock().has_task).then_some(()));
        if self.loss().is_some() {
            // The reply to a lost origin's get is sent from the window's memory.
            engine().finish_detached(context);
        }
    }

    fn take_orders(&self, engine: &Engine) {
        let Server { origins, busy, has_task, .. } = &mut *self.0.server.lock();
        let pattern = Pattern { source: None, tag: Some(tags::ORDER) };
        while let Ok(Some((message, envelope))) = engine.claim(self.0.comm.context(), pattern) {
            let (rank, staging) = (envelope.source, or_abort(Staging::zeroed(envelope.len)));
            // SAFETY: the staging is kept, and not read, until the receive is done.
            let receive = engine.start_receive_claimed(message, unsafe { staging.buffer() });
            origins.resize_with(origins.len().max(rank as usize + 1), Origin::default);
            let origin = &mut origins[rank as usize];
            origin.arriving.push_back((Request::of_receive(receive), staging));
            self.advance(rank, origin);
            if !origin.is_idle() && !busy.contains(&rank) {
                busy.push(rank);
            }
        }
        if !busy.is_empty() && !std::mem::replace(has_task, true) {
            engine.spawn(Box::new(Backlog(self.clone())));
        }
    }

    /// Whether anything moved. A receive fails only if the origin is lost, and its order with it.
    fn advance(&self, rank: u32, origin: &mut Origin) -> bool {
        let mut moved = false;
        while let Some((receive, staging)) = origin.arriving.pop_front_if(|(it, _)| it.is_done()) {
            if receive.finish().error.is_none() {
                origin.steps.push_back(or_abort(self.read_order(rank, staging)));
            }
            moved = true;
        }
        while let Some(mut step) = origin.steps.pop_front_if(|step| self.is_ready(rank, step)) {
            if step.receive.take().is_none_or(|receive| receive.finish().error.is_none()) {
                self.carry_out(rank, step, &mut origin.refused);
            }
            moved = true;
        }
        moved
    }

    fn read_order(&self, rank: u32, mut staging: Staging) -> Result<Step> {
        let (order, inline) = postcard::take_from_bytes::<Order>(&staging)?;
        let (inline, len) = (inline.len(), order.operand_len());
        let there = match &order {
            Order::Put(region) | Order::Get(region) | Order::Update { region, .. } => {
                self.locate(region).filter(|there| len.max(inline) <= there.len())
            }
            Order::Flush | Order::Lock(_) | Order::Unlock(_) => None,
        };
        let fetch = |room| Some(self.start_receive(rank, tags::OPERAND, room));
        let (operand, receive) = match (&order, &there) {
            _ if len <= INLINE => {
                // SAFETY: the step owns the staging, and outlives the buffer.
                (unsafe { staging.buffer() }.part(staging.len() - inline, inline), None)
            }
            (Order::Put(_), Some(there)) => (Buffer::EMPTY, fetch(there.clone())),
            _ => {
                staging = Staging::zeroed(len)?;
                // SAFETY: as above, and the operand is read only once the receive is done.
                let operand = unsafe { staging.buffer() };
                (operand.clone(), fetch(operand))
            }
        };
        Ok(Step { order, there, operand, receive, ticket: None, staging })
    }

    fn locate(&self, region: &Region) -> Option<Buffer> {
        let site = self.myself().mapped.filter(|_| self.may_touch(self.myself(), region))?;
        // SAFETY: the range has been checked, and the server is part of the window.
        Some(unsafe { region.at(site.data) })
    }

    fn own_lock(&self) -> EpochLock<'_> {
        self.epoch_lock(self.0.comm.rank()).expect("a process maps its own part")
    }

    fn is_ready(&self, rank: u32, step: &mut Step) -> bool {
        let Order::Lock(kind) = step.order else {
            return step.receive.as_ref().is_none_or(Request::is_done);
        };
        let lock = self.own_lock();
        let ticket = *step.ticket.get_or_insert_with(|| {
            lock.control.distant_waiters.fetch_add(1, SeqCst);
            lock.take_ticket(rank, kind)
        });
        // A lost origin keeps its claim, which the others pass over.
        let is_ready = lock.admits(ticket) || self.loss_of(rank).is_some();
        if is_ready {
            lock.control.distant_waiters.fetch_sub(1, SeqCst);
        }
        is_ready
    }

    fn carry_out(&self, rank: u32, step: Step, refused: &mut bool) {
        let Step { order, there, operand, staging: _staging, .. } = step;
        let reply = |staging: Staging| {
            // SAFETY: the staging is kept until the send is done.
            self.start_send(rank, tags::REPLY, unsafe { staging.buffer() }).free_keeping(staging);
        };
        match (order, there) {
            (Order::Put(_), Some(there)) => operand.copy_to(&there),
            (Order::Get(_), Some(there)) => drop(self.start_send(rank, tags::REPLY, there).free()),
            (Order::Update { update, fetch, .. }, Some(there)) => {
                let old = self.guarded(self.own_lock().control, || {
                    let old = fetch.then(|| Staging::copy_of(&there));
                    update.apply(&operand, &there);
                    old
                });
                old.map(or_abort).into_iter().for_each(reply);
            }
            (Order::Put(_) | Order::Update { fetch: false, .. }, None) => *refused = true,
            (Order::Get(_) | Order::Update { .. }, None) => reply(Staging::default()),
            (order @ (Order::Flush | Order::Lock(_) | Order::Unlock(_)), _) => {
                if let Order::Unlock(kind) = order {
                    self.own_lock().release(rank, kind);
                }
                let answer = if std::mem::take(refused) { &[][..] } else { &ACKNOWLEDGEMENT };
                reply(answer.to_vec().into());
            }
        }
    }
}

/// No call of the program's is there to return such an error, and the origin would wait for ever.
fn or_abort<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| runtime::abort(1, &format!("cannot serve a window: {error}")))
}
