//! The engine's interface.

use std::sync::Arc;
use std::thread::JoinHandle;

use ferrule_base::ProcessId;
use ferrule_base::settings::engine::{KERNEL_COPY, TRANSPORTS, Transport, UNEXPECTED_LIMIT};
use ferrule_datatype::Buffer;
use parking_lot::Mutex;

use crate::connect::{self, Command, Mailbox};
use crate::core::{Core, Protocol};
use crate::error::explain;
use crate::lifecycle::Leaving;
use crate::peer::{Connection, MYSELF};
use crate::progress::Waiters;
use crate::request::{RequestId, Waiter};
use crate::shortcut::Wanted;
use crate::wire::Wire;
use crate::{
    Binding, ContextId, Endpoint, Envelope, Error, Job, Lock, Members, Message, Outcome, Pattern,
    Request, SendMode, StallHook, Waker,
};

/// The default follows the user's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// On this node, rounded up.
    pub ranks_per_core: u32,
    pub transports: Vec<Transport>,
    pub unexpected_limit: usize,
    pub kernel_copy: bool,
    pub on_stall: StallHook,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ranks_per_core: 1,
            transports: TRANSPORTS.get().clone(),
            unexpected_limit: UNEXPECTED_LIMIT.get().0,
            kernel_copy: *KERNEL_COPY.get(),
            on_stall: |_| {},
        }
    }
}

/// One process's share of message passing. Ranks are indices into a context's peers, and must be
/// in range.
pub struct Engine {
    pub(crate) core: Lock<Core>,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) waiters: Waiters,
    me: ProcessId,
    world: Arc<Job>,
    service: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    pub fn start(
        endpoint: Endpoint,
        world: Arc<Job>,
        rank: u32,
        options: Options,
    ) -> Result<Self, Error> {
        let me = ProcessId { job: world.id(), rank };
        world.remember(rank, endpoint.card());
        let start = || {
            let mailbox = Arc::new(Mailbox::new()?);
            let core = Core {
                protocol: Protocol::new(me, options.unexpected_limit),
                wire: Wire::new(endpoint.shm.clone(), endpoint.verbs.clone())?,
                mailbox: mailbox.clone(),
                shortcuts: 0,
                sleepers: 0,
                armed: false,
                allows_verbs: options.transports.contains(&Transport::Verbs),
                kernel_copy: options.kernel_copy,
            };
            let waiters =
                Waiters::new(options.ranks_per_core, endpoint.shm.presence(), options.on_stall);
            let service =
                Mutex::new(Some(connect::start(endpoint, me, &options, mailbox.clone())?));
            Ok(Self { core: Lock::new(core), mailbox, waiters, me, world, service })
        };
        start().map_err(|error| Error::system(format!("cannot start: {}", explain(&error))))
    }

    /// Finishes all sends, takes leave of every process that we are still connected to, and stops.
    pub fn finalize(&self) {
        self.finish_leaving(&self.start_leaving(true));
        self.stop();
    }

    /// Starts to tell every peer that this process may exit. `is_collective` says that our whole job
    /// does so and has met since its last message; then every bound context ends too.
    pub fn start_leaving(&self, is_collective: bool) -> Leaving {
        self.with(|core| core.start_leaving(is_collective))
    }

    /// Returns once the process may exit, or another thread has called [`Self::resume`].
    pub fn finish_leaving(&self, leaving: &Leaving) {
        self.pass();
        self.wait_until(|| self.with(|core| core.has_left(leaving)).then_some(()));
    }

    /// Takes [`Self::start_leaving`] back.
    pub fn resume(&self) {
        self.with(Core::resume);
    }

    /// Stops answering calls, for good.
    pub fn stop(&self) {
        if let Some(service) = self.service.lock().take() {
            self.mailbox.command(Command::Stop);
            service.join().expect("the service thread does not panic");
        }
    }

    pub fn id(&self) -> ProcessId {
        self.me
    }

    /// The reverse of [`Members::encode`].
    pub fn decode_members(&self, bytes: &[u8]) -> Result<Members, Error> {
        Members::decode(bytes, &self.world)
    }

    /// Messages may arrive from now on. The first contexts are 0, 1, 2 and so on.
    pub fn open_context(&self) -> ContextId {
        self.with(|core| core.protocol.contexts.open())
    }

    pub fn bind_context(&self, id: ContextId, binding: Binding) {
        self.with(|core| core.protocol.bind_context(id, binding));
    }

    /// Has each of two bound contexts fail when the other loses a member. Then nobody is left
    /// waiting, in one, for a process that has given up in the other.
    pub fn tie_contexts(&self, pair: [ContextId; 2]) {
        self.with(|core| core.protocol.tie_contexts(pair));
    }

    /// Says that a context carries only the library's own messages, as negative tags do in any.
    /// Those fail once any member is lost, since a live peer may then have given up its part.
    pub fn make_internal(&self, id: ContextId) {
        self.with(|core| core.protocol.contexts[id].is_internal = true);
    }

    /// The first loss of a member of the context.
    pub fn loss(&self, id: ContextId) -> Option<Error> {
        self.with(|core| core.protocol.contexts[id].broken.as_deref().cloned())
    }

    /// Operations that are under way still finish.
    pub fn close_context(&self, id: ContextId) {
        self.with(|core| {
            core.protocol.close_context(id);
            if !core.protocol.peers.backlog.is_empty() {
                core.attend();
            }
        });
    }

    /// Waits for the operations of a context that were detached.
    pub fn finish_detached(&self, id: ContextId) {
        self.wait_until(|| (!self.has_detached(id)).then_some(()));
    }

    pub fn has_detached(&self, id: ContextId) -> bool {
        self.with(|core| core.protocol.has_detached(id))
    }

    /// From now on, an unexpected message in the context, or a loss that breaks it, wakes `waker`.
    pub fn wake_on_arrival(&self, id: ContextId, waker: Option<Waker>) {
        self.with(|core| core.protocol.contexts[id].on_arrival = waker);
    }

    /// Connects to one member of each other job in a context, so that the job's death fails our
    /// operations. A barrier must follow, lest that member leave first.
    pub fn watch(&self, id: ContextId) -> Result<(), Error> {
        let binding = self.with(|core| core.protocol.contexts[id].binding.clone());
        let jobs = binding.map(|binding| binding.peers.jobs()).unwrap_or_default();
        jobs.into_iter().filter(|(job, _)| *job != self.me.job).try_for_each(|(_, ranks)| {
            // Spread over the members, so that none is called by everyone.
            self.connect(id, ranks.start + self.me.rank % (ranks.end - ranks.start)).map(drop)
        })
    }

    /// Waits for a link to a peer, and says what it runs on: `None` for ourselves.
    pub fn connect(&self, id: ContextId, rank: u32) -> Result<Option<Transport>, Error> {
        self.wait_until(|| {
            self.with(|core| {
                let peer = core.protocol.route(id, rank).peer;
                core.dial(peer);
                match &core.protocol.peers[peer].connection {
                    _ if peer == MYSELF => Some(Ok(None)),
                    Connection::Open(link) if !link.farewell.is_unused() => {
                        Some(Ok(Some(link.transport)))
                    }
                    Connection::Failed(loss) => Some(Err(loss.clone())),
                    _ => None,
                }
            })
        })
    }

    #[inline(always)]
    pub fn start_send(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Request {
        if mode == SendMode::Standard
            && let Some(bytes) = buffer.bytes().filter(|bytes| bytes.len() <= Wire::SHORT)
            && self.send_short(id, rank, tag, bytes)
        {
            return Request::DONE;
        }
        self.start_any_send(id, rank, tag, buffer, mode)
    }

    #[inline(never)]
    fn start_any_send(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Request {
        self.with(|core| {
            if mode == SendMode::Standard && core.try_send(id, rank, tag, &buffer) {
                return Request::DONE;
            }
            core.start_send(id, rank, tag, buffer, mode)
        })
    }

    #[inline(always)]
    pub fn send(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Result<(), Error> {
        match self.start_send(id, rank, tag, buffer, mode) {
            Request::DONE => Ok(()),
            request => self.wait(request).into_result().map(drop),
        }
    }

    #[inline(always)]
    pub fn start_receive(&self, id: ContextId, pattern: Pattern, buffer: Buffer) -> Request {
        self.with(
            #[inline(always)]
            |core| {
                let receive = core.protocol.start_receive(id, pattern, buffer);
                core.kick();
                Request(receive)
            },
        )
    }

    #[inline(always)]
    pub fn receive(&self, id: ContextId, pattern: Pattern, mut buffer: Buffer) -> Outcome {
        if let (Some(wanted), Some(room)) = (Wanted::new(id, pattern), buffer.bytes_mut())
            && let Some(envelope) = self.receive_next(wanted, room)
        {
            return Outcome { envelope, ..Outcome::default() };
        }
        self.receive_any(id, pattern, buffer)
    }

    /// Out of line, so that the path through shared memory saves no registers for it.
    #[inline(never)]
    fn receive_any(&self, id: ContextId, pattern: Pattern, mut buffer: Buffer) -> Outcome {
        if let (Some(wanted), Some(room)) = (Wanted::new(id, pattern), buffer.bytes_mut())
            && let Some(envelope) = self.receive_next_by_verbs(wanted, room)
        {
            return Outcome { envelope, ..Outcome::default() };
        }
        self.wait(self.start_receive(id, pattern, buffer))
    }

    /// The oldest message that matches. Like `claim`, it makes no progress.
    pub fn probe(&self, id: ContextId, pattern: Pattern) -> Result<Option<Envelope>, Error> {
        Ok(self.look(id, pattern, false)?.map(|(_, envelope)| envelope))
    }

    pub fn claim(
        &self,
        id: ContextId,
        pattern: Pattern,
    ) -> Result<Option<(Message, Envelope)>, Error> {
        self.look(id, pattern, true)
    }

    fn look(
        &self,
        id: ContextId,
        pattern: Pattern,
        take: bool,
    ) -> Result<Option<(Message, Envelope)>, Error> {
        self.with(|core| {
            let Protocol { contexts, matcher, unexpected, failed_probe, .. } = &mut core.protocol;
            let context = &mut contexts[id];
            let found = match take {
                true => matcher.take_message(&mut context.queues, pattern),
                false => matcher.peek_message(&mut context.queues, pattern),
            };
            if let Some(message) = found {
                return Ok(Some((Message(message), unexpected.envelope(message))));
            }
            *failed_probe = Some((id, pattern));
            if context.broken.is_none() {
                return Ok(None);
            }
            let loss = core.protocol.loss_for_receive(id, pattern);
            core.kick();
            loss.map_or(Ok(None), Err)
        })
    }

    pub fn start_receive_claimed(&self, message: Message, buffer: Buffer) -> Request {
        self.with(|core| {
            let receive = core.protocol.requests.add(buffer);
            core.protocol.deliver(message.0, receive);
            core.kick();
            Request(receive)
        })
    }

    #[inline(always)]
    pub fn is_done(&self, request: &Request) -> bool {
        *request == Request::DONE || self.core.lock().protocol.requests.is_done(request.0)
    }

    /// Whether the request is done. If not, its completion wakes the last waker that was given.
    #[inline]
    pub fn poll_request(&self, request: &Request, waker: Option<Waker>) -> bool {
        let Some(waker) = waker else { return self.is_done(request) };
        let requests = &mut self.core.lock().protocol.requests;
        let is_done = requests.is_done(request.0);
        if !is_done {
            requests[request.0].waiter = Waiter::Operation(waker);
        }
        is_done
    }

    pub fn peek(&self, request: &Request) -> Option<Outcome> {
        let requests = &self.core.lock().protocol.requests;
        requests.is_done(request.0).then(|| requests.outcome(request.0))
    }

    /// For a request that is done.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Outcome {
        if request == Request::DONE {
            return Outcome::default();
        }
        let requests = &mut self.core.lock().protocol.requests;
        assert!(requests.is_done(request.0));
        requests.remove(request.0)
    }

    /// [`Self::finish`] for a receive that has ended well, after which `request` must not be used.
    /// On `None`, nothing has happened.
    #[inline(always)]
    pub fn finish_if_received(&self, request: &Request) -> Option<Envelope> {
        self.core.lock().protocol.requests.remove_received(request.0)
    }

    #[inline(always)]
    pub fn wait(&self, request: Request) -> Outcome {
        self.wait_for(&request);
        self.finish(request)
    }

    #[inline(always)]
    pub fn wait_for(&self, request: &Request) {
        if !self.is_done(request) {
            self.keep_waiting_for(request.0);
        }
    }

    /// The one copy of the waiting loop that short messages go through.
    #[inline(never)]
    fn keep_waiting_for(&self, id: RequestId) {
        self.wait_until(
            #[inline(always)]
            move || self.core.lock().protocol.requests.is_done(id).then_some(()),
        );
    }

    /// Lets the operation finish unobserved.
    pub fn detach(&self, request: Request) {
        let requests = &mut self.core.lock().protocol.requests;
        if requests.is_done(request.0) {
            requests.remove(request.0);
        } else {
            requests[request.0].waiter = Waiter::Detached;
        }
    }

    /// The request still has to finish, and its outcome says whether this came in time.
    pub fn cancel(&self, request: &Request) {
        self.with(|core| {
            if core.protocol.requests.is_done(request.0) {
            } else if core.protocol.unpost(request.0) {
                core.protocol.cancelled(request.0);
            } else {
                core.cancel_send(request.0);
            }
        });
    }
}

impl Drop for Engine {
    /// Without `finalize`, peers take this for a crash.
    fn drop(&mut self) {
        self.stop();
    }
}
