//! The head's agents. Each has one thread that writes its orders and one that reads its reports.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ferrule_base::host_name;

use super::Event;
use super::output::Printer;
use super::remote::{Call, Reach};
use crate::mpiexec::link::{self, Receiver, Sender};
use crate::mpiexec::protocol::{Order, Report};
use crate::mpiexec::{agent, hosts};

pub type NodeIndex = u32;

enum Outgoing {
    Order(Order),
    /// Dropped once all that came before is written.
    Receipt(#[expect(dead_code, reason = "its drop is the signal")] mpsc::Sender<()>),
}

struct Node {
    name: String,
    /// `None` once the agent has left.
    orders: Option<mpsc::Sender<Outgoing>>,
    /// `None` for the local agent.
    call: Option<Call>,
}

pub struct Nodes {
    nodes: Vec<Node>,
    /// Under every name that was used. A host whose agent has left can be called anew.
    by_name: HashMap<String, NodeIndex>,
    reach: Reach,
    mailbox: mpsc::Sender<Event>,
    printer: Printer,
}

impl Nodes {
    pub fn new(reach: Reach, mailbox: mpsc::Sender<Event>, printer: Printer) -> Self {
        Self { nodes: Vec::new(), by_name: HashMap::new(), reach, mailbox, printer }
    }

    pub fn name(&self, node: NodeIndex) -> &str {
        &self.nodes[node as usize].name
    }

    pub fn is_local(&self, node: NodeIndex) -> bool {
        self.name(node) == host_name()
    }

    pub fn find(&self, host: &str) -> Option<NodeIndex> {
        let local = || self.by_name.get(host_name()).filter(|_| hosts::is_local(host));
        self.by_name.get(host).or_else(local).copied()
    }

    /// The agent of `host`, started if need be. A failure to start comes as `Event::Left`.
    pub fn reach(&mut self, host: &str) -> NodeIndex {
        let node = match self.find(host) {
            Some(node) => node,
            None if hosts::is_local(host) => self.start_local(None),
            None => self.start_remote(host),
        };
        self.by_name.entry(host.to_owned()).or_insert(node);
        node
    }

    /// `request` is a socket on which a spawn request waits.
    pub fn start_local(&mut self, request: Option<UnixStream>) -> NodeIndex {
        self.add(host_name(), |relay| {
            let (ours, theirs) = UnixStream::pair()?;
            let mut reports = Receiver::new(ours.try_clone()?, None);
            let agent =
                std::thread::Builder::new().spawn(|| agent::serve_locally(theirs, request))?;
            relay.in_thread(move |relay| {
                relay.pass_on(&mut reports);
                match agent.join() {
                    Ok(Err(error)) => format!("{error:#}"),
                    _ => "its local agent has ended".to_owned(),
                }
            })?;
            Ok((Sender::new(ours), None))
        })
    }

    fn start_remote(&mut self, host: &str) -> NodeIndex {
        let command = self.reach.command(host);
        self.add(host, |relay| {
            let (call, orders, line) = Call::dial(host, command?)?;
            relay.in_thread(|relay| line.converse(|reports| relay.pass_on(reports)))?;
            Ok((orders, Some(call)))
        })
    }

    fn add(
        &mut self,
        name: &str,
        start: impl FnOnce(Relay) -> io::Result<(Sender<Order>, Option<Call>)>,
    ) -> NodeIndex {
        let node = self.nodes.len() as NodeIndex;
        let relay = Relay { node, mailbox: self.mailbox.clone(), printer: self.printer.clone() };
        let (orders, queue) = mpsc::channel();
        let started = start(relay).and_then(|(link, call)| {
            std::thread::Builder::new().spawn(move || write_orders(link, &queue)).map(|_| call)
        });
        let call = started.unwrap_or_else(|error| {
            let _ = self.mailbox.send(Event::Left(node, format!("cannot reach {name}: {error}")));
            None
        });
        self.nodes.push(Node { name: name.to_owned(), orders: Some(orders), call });
        self.by_name.insert(name.to_owned(), node);
        node
    }

    pub fn order(&self, node: NodeIndex, order: Order) {
        if let Some(orders) = &self.nodes[node as usize].orders {
            // If the link is broken, `Event::Left` follows.
            let _ = orders.send(Outgoing::Order(order));
        }
    }

    pub fn order_each(&self, nodes: &[NodeIndex], order: &Order) {
        nodes.iter().for_each(|&node| self.order(node, order.clone()));
    }

    pub fn order_all(&self, order: &Order) {
        (0..self.nodes.len()).for_each(|node| self.order(node as NodeIndex, order.clone()));
    }

    /// Waits briefly until all orders so far are on their way.
    pub fn flush(&self) {
        let (receipt, all_dropped) = mpsc::channel();
        for orders in self.nodes.iter().filter_map(|node| node.orders.as_ref()) {
            let _ = orders.send(Outgoing::Receipt(receipt.clone()));
        }
        drop(receipt);
        let _ = all_dropped.recv_timeout(Duration::from_secs(1));
    }

    /// Stops calling the hosts that have not answered yet.
    pub fn give_up_calls(&self) {
        self.nodes.iter().filter_map(|node| node.call.as_ref()).for_each(Call::give_up);
    }

    pub fn finish(&self) {
        self.give_up_calls();
        self.order_all(&Order::Finish);
    }

    pub fn has_left(&mut self, node: NodeIndex) {
        let state = &mut self.nodes[node as usize];
        (state.orders, state.call) = (None, None);
        self.by_name.retain(|_, index| *index != node);
    }

    pub fn have_left(&self) -> bool {
        self.nodes.iter().all(|node| node.orders.is_none())
    }
}

fn write_orders(mut link: Sender<Order>, queue: &mpsc::Receiver<Outgoing>) -> io::Result<()> {
    loop {
        match queue.recv_timeout(link::heartbeat(link::patience())) {
            Ok(Outgoing::Order(order)) => link.send(Some(&order))?,
            Ok(Outgoing::Receipt(_)) => {}
            Err(RecvTimeoutError::Timeout) => link.send(None)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

/// Where one agent's reports go.
struct Relay {
    node: NodeIndex,
    mailbox: mpsc::Sender<Event>,
    printer: Printer,
}

impl Relay {
    /// `listen` returns why the agent has left.
    fn in_thread(self, listen: impl FnOnce(&Self) -> String + Send + 'static) -> io::Result<()> {
        let run = move || drop(self.mailbox.send(Event::Left(self.node, listen(&self))));
        std::thread::Builder::new().spawn(run).map(drop)
    }

    /// Returns how the link ended.
    fn pass_on(&self, reports: &mut Receiver<Report>) -> io::Error {
        loop {
            match reports.receive() {
                Ok(None) => {}
                Ok(Some(Report::Output { rank, stream, bytes })) => {
                    self.printer.print(rank, stream, bytes)
                }
                Ok(Some(report)) => drop(self.mailbox.send(Event::Report(self.node, report))),
                Err(error) => return error,
            }
        }
    }
}
