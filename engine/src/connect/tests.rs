//! Services that call each other within one process.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrule_base::{JobId, Nonce, ProcessId, Secret};
use ferrule_transports::{Connector, Options, TransportId};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::event::{Established, Event, Reply};
use super::listener::Listener;
use super::message::Reason;
use super::port::{PortAddress, PortError, UserKey};
use super::service::Service;
use super::sockets::SocketRules;
use crate::card::Card;

const TIMEOUT_MS: u16 = 30_000;

struct Process {
    id: ProcessId,
    card: Card,
    service: Service,
    wake: Arc<EventFd>,
}

impl Process {
    fn start() -> Self {
        let (id, listener) =
            (ProcessId { job: JobId::random(), rank: 0 }, Listener::bind().unwrap());
        let options =
            Options { transports: vec![named("shm"), named("tcp")], ..Options::default() };
        let connector = Connector::new().unwrap().with_options(options);
        let (card, wake) = (listener.card(), Arc::new(EventFd::new().unwrap()));
        let rules = SocketRules { me: id, job_size: 1, tolerates_failures: false };
        Self {
            id,
            card,
            service: Service::start(listener, rules, connector, wake.clone()).unwrap(),
            wake,
        }
    }

    /// Looks again only when it is woken.
    fn wait_until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(result) = ready() {
                return result;
            }
            let woken = poll(&mut [PollFd::new(self.wake.as_fd(), PollFlags::POLLIN)], TIMEOUT_MS);
            assert_eq!(woken, Ok(1));
            self.wake.read().unwrap();
        }
    }

    fn wait_for<T>(&self, reply: &Reply<T>) -> T {
        self.wait_until(|| reply.take())
    }

    fn next_link(&self) -> Established {
        match self.wait_until(|| self.service.next_event()) {
            Event::Surplus(..) | Event::Alive(..) => panic!("that is only within one job"),
            Event::Connected(established) => *established,
            Event::Unreachable(_, cause) => panic!("{cause}"),
            Event::HungUp(_, _, cause) => panic!("{cause}"),
        }
    }

    fn open_port(&self) -> PortAddress {
        let random = Nonce::random().0;
        let digest = std::array::from_fn(|index| random[index]);
        self.service.open_port(Secret::random(), digest, Some(no_key())).unwrap()
    }
}

fn named(transport: &str) -> TransportId {
    transport.parse().unwrap()
}

fn no_key() -> UserKey {
    Box::new(|| panic!("one node needs no key"))
}

#[test]
fn a_link_gets_one_successor_whether_one_end_asks_or_both() {
    let ends = [Process::start(), Process::start()];
    ends[0].service.dial(ends[1].id, ends[1].card);
    let mut links = ends.each_ref().map(Process::next_link);
    for round in 0..12 {
        let old = links[0].connection.transport();
        for me in (0..2).filter(|me| round % 3 != *me) {
            ends[me].service.replace(ends[1 - me].id, links[me].serial, Reason::Avoid(old));
        }
        links = ends.each_ref().map(Process::next_link);
        let [left, right] = links.each_ref().map(|link| link.connection.transport());
        assert!(left == right && left != old, "{old} was replaced by {left} and {right}");
        assert!(links.iter().all(|link| link.serial.is_successor()));
    }
    ends[0].service.close(ends[1].id, links[0].serial);
    drop(links);
    assert!(matches!(ends[1].wait_until(|| ends[1].service.next_event()), Event::HungUp(..)));
}

#[test]
fn a_watched_descriptor_is_served_for_as_long_as_it_is_readable() {
    let (process, (sender, runs)) = (Process::start(), mpsc::channel());
    let counter = EventFd::from_value_and_flags(3, EfdFlags::EFD_SEMAPHORE).unwrap();
    let counter: &'static EventFd = Box::leak(Box::new(counter));
    process.service.watch(counter.as_fd(), Box::new(move || sender.send(counter.read()).unwrap()));
    for _ in 0..3 {
        assert_eq!(runs.recv_timeout(Duration::from_millis(TIMEOUT_MS.into())), Ok(Ok(1)));
    }
    process.service.stop();
    assert!(runs.recv().is_err());
}

#[test]
fn a_port_swaps_long_introductions_and_a_close_ends_every_wait() {
    let (server, client) = (Process::start(), Process::start());
    let port = server.open_port();
    let (ours, theirs) = (vec![1; 1 << 20], vec![2; 3 << 20]);
    let connect = client.service.connect(&port, theirs.clone(), no_key(), None);
    assert!(server.wait_for(&server.service.accept(&port, ours.clone())) == Some(theirs));
    assert!(client.wait_for(&connect).unwrap() == ours);

    let idle = server.open_port();
    let accept = server.service.accept(&idle, Vec::new());
    let connect = client.service.connect(&port, Vec::new(), no_key(), None);
    server.service.close_port(&idle);
    server.service.close_port(&port);
    assert_eq!(server.wait_for(&accept), None);
    assert!(matches!(client.wait_for(&connect), Err(PortError::Unreachable(_))));
}

#[test]
fn the_token_of_a_port_gives_no_link_to_its_owner() {
    let (server, client) = (Process::start(), Process::start());
    let port = server.open_port();
    let card = Card { secret: port.token, ..server.card };
    client.service.dial(port.id(), card);
    let event = client.wait_until(|| client.service.next_event());
    assert!(matches!(event, Event::Unreachable(..)));
    assert!(server.service.next_event().is_none());
}
