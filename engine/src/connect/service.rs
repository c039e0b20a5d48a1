//! The handle of the service thread. No method but `stop` waits for that thread.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use ferrule_base::{Countdown, ProcessId, Secret, spawn_thread};
use ferrule_transports::Connector;
use nix::sys::epoll::EpollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use socket2::Socket;

use super::acceptor::NEW_CALLERS;
use super::event::{Event, Events, Reply, signal};
use super::event_loop::{Callback, Command, EventLoop, Periodic};
use super::listener::{Listener, listen_locally};
use super::message::Reason;
use super::open::LinkSerial;
use super::poller::Poller;
use super::port::{Accept, PortAddress, Query, Swapped, UserKey};
use super::sockets::SocketRules;
use super::stream::Stream;
use crate::card::Card;

pub struct Service {
    card: Card,
    poller: Arc<Poller>,
    commands: Arc<SegQueue<Command>>,
    wake_service: EventFd,
    events: Arc<Events>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Service {
    /// Each event and each [`Reply`] writes to `wake_engine`.
    pub(crate) fn start(
        listener: Listener,
        rules: SocketRules,
        connector: Connector,
        wake_engine: Arc<EventFd>,
    ) -> io::Result<Self> {
        let (card, poller) = (listener.card(), Arc::new(Poller::new()?));
        let wake_service = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        poller.add(&wake_service, EpollFlags::EPOLLIN | EpollFlags::EPOLLET)?;
        let (commands, events) = (Arc::new(SegQueue::new()), Arc::new(Events::new(wake_engine)));
        let event_loop =
            EventLoop::new(listener, rules, connector, poller.clone(), events.clone())?;
        let queue = commands.clone();
        let thread = Mutex::new(Some(spawn_thread("ferrule", move || event_loop.run(&queue))?));
        Ok(Self { card, poller, commands, wake_service, events, thread })
    }

    fn command(&self, command: Command) {
        self.commands.push(command);
        signal(&self.wake_service);
    }

    /// Asks for a link. An event tells how it ends.
    pub(crate) fn dial(&self, peer: ProcessId, card: Card) {
        self.command(Command::Dial(peer, card));
    }

    /// Asks for a link's successor. For one that has failed, an event tells how it ends.
    pub(crate) fn replace(&self, peer: ProcessId, link: LinkSerial, reason: Reason) {
        self.command(Command::Replace(peer, link, reason));
    }

    /// Stops watching a link's socket. From then on the two processes may connect again.
    pub(crate) fn close(&self, peer: ProcessId, link: LinkSerial) {
        self.command(Command::Close(peer, link));
    }

    /// Asks whether a peer lives, unless a socket would tell. `card` is for one that has no link.
    pub(crate) fn check(&self, peer: ProcessId, card: Option<Card>) {
        self.command(Command::Check(peer, card));
    }

    /// The service thread calls `run` in a fault-tolerant job, and once links need it.
    pub(crate) fn periodically(&self, run: Periodic) {
        self.command(Command::Periodic(run));
    }

    /// From now on the service thread calls `run` after it has reported a successor.
    pub(crate) fn on_successor(&self, run: Callback) {
        self.command(Command::OnSuccessor(run));
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.events.has_any()
    }

    /// Call it until it returns `None`.
    pub(crate) fn next_event(&self) -> Option<Event> {
        self.events.pop()
    }

    /// From now on the service thread calls `run` whenever `descriptor` is readable, so `run` must
    /// clear it.
    pub(crate) fn watch(&self, descriptor: BorrowedFd<'static>, run: Callback) {
        self.command(Command::Watch(descriptor, run));
    }

    /// Stops answering calls, for good.
    pub(crate) fn stop(&self) {
        let Some(service) = self.thread.lock().take() else { return };
        self.command(Command::Stop);
        // A callback on the service thread may hold the last handle.
        if service.thread().id() != thread::current().id() {
            service.join().expect("the service thread does not panic");
        }
    }

    /// Opens a port whose token has the hash `digest`. Without `key`, the token admits a caller.
    pub fn open_port(
        &self,
        token: Secret,
        digest: [u8; 12],
        key: Option<UserKey>,
    ) -> io::Result<PortAddress> {
        let (tcp_port, addresses) = (self.card.port, self.card.addresses.to_vec());
        let any_user = key.is_none();
        let port = PortAddress { any_user, token, digest, tcp_port, addresses };
        let socket = listen_locally(&port.local_address())?;
        let serial = self.poller.add(&socket, NEW_CALLERS)?;
        self.command(Command::OpenPort(port.clone(), key, serial, socket));
        Ok(port)
    }

    /// Turns the port's callers away, and fails its accepts.
    pub fn close_port(&self, port: &PortAddress) {
        self.command(Command::ClosePort(port.id()));
    }

    /// Swaps introductions with the first caller at our own `port` that is still there. One that is
    /// stopped is passed over if another waits. The reply is `None` if the port is closed.
    pub fn accept(&self, port: &PortAddress, introduction: Vec<u8>) -> Reply<Option<Vec<u8>>> {
        let (result, reply) = self.events.promise();
        self.command(Command::Accept(port.id(), Accept { introduction, result }));
        reply
    }

    /// Swaps introductions with an accept at `port`. Time that this process spends stopped does not
    /// count against `timeout`.
    pub fn connect(
        &self,
        port: &PortAddress,
        introduction: Vec<u8>,
        key: UserKey,
        timeout: Option<Duration>,
    ) -> Reply<Swapped> {
        self.query(port, Some((introduction, key)), timeout)
    }

    /// Succeeds, with an empty introduction, if `port` is open.
    pub fn probe(&self, port: &PortAddress, timeout: Duration) -> Reply<Swapped> {
        let local = Stream::connect(&port.local_address(), &self.poller);
        if local.is_ok_and(|stream| port.any_user || stream.leads_to_own_user()) {
            let (result, reply) = self.events.promise();
            result.fulfil(Ok(Vec::new()));
            return reply;
        }
        self.query(port, None, Some(timeout))
    }

    fn query(
        &self,
        port: &PortAddress,
        swap: Option<(Vec<u8>, UserKey)>,
        timeout: Option<Duration>,
    ) -> Reply<Swapped> {
        let ((result, reply), countdown) = (self.events.promise(), timeout.map(Countdown::new));
        self.command(Command::Query(port.clone(), Query { swap, countdown, result }));
        reply
    }

    /// Swaps introductions over a connected stream socket, and reads nothing beyond them.
    pub fn join(
        &self,
        socket: BorrowedFd,
        introduction: &[u8],
    ) -> io::Result<Reply<io::Result<Vec<u8>>>> {
        let socket = Socket::from(socket.try_clone_to_owned()?);
        let address = socket.peer_addr()?;
        let mut stream = Stream::new(socket, address, &self.poller)?;
        stream.queue_introduction(introduction);
        let (result, reply) = self.events.promise();
        self.command(Command::Join(stream, result));
        Ok(reply)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}
