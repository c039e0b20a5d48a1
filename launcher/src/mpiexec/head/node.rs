//! The head's agents. Giving one an order never blocks, and its reports come as events.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use ferrule_base::host_name;

use super::Event;
use super::output::Printer;
use super::remote::{Bootstrap, RemoteShell};
use crate::mpiexec::agent::Agent;
use crate::mpiexec::hosts;
use crate::mpiexec::protocol::{Order, Report};

pub type NodeIndex = u32;

/// Sends an order to an agent. If that fails, `Event::AgentExited` follows.
type Orders = Box<dyn Fn(Order)>;

struct Node {
    name: Arc<str>,
    /// `None` once the agent has exited.
    orders: Option<Orders>,
    /// `None` for the local agent.
    shell: Option<RemoteShell>,
    /// The agent is a thread of this process.
    is_thread: bool,
}

pub struct Nodes {
    nodes: Vec<Node>,
    /// Each node under every name that was used for it, for as long as its agent runs.
    by_name: HashMap<String, NodeIndex>,
    bootstrap: Bootstrap,
    event_sender: mpsc::Sender<Event>,
    printer: Printer,
    is_suspended: bool,
}

impl Nodes {
    pub fn new(bootstrap: Bootstrap, event_sender: mpsc::Sender<Event>, printer: Printer) -> Self {
        Self {
            nodes: Vec::new(),
            by_name: HashMap::new(),
            bootstrap,
            event_sender,
            printer,
            is_suspended: false,
        }
    }

    pub fn name(&self, node: NodeIndex) -> &Arc<str> {
        &self.nodes[node as usize].name
    }

    pub fn is_local(&self, node: NodeIndex) -> bool {
        self.nodes[node as usize].is_thread
    }

    pub fn find(&self, host: &str) -> Option<NodeIndex> {
        let local = || self.by_name.get(host_name()).filter(|_| hosts::is_local(host));
        self.by_name.get(host).or_else(local).copied()
    }

    /// The agent of `host`, started if need be. A failure to start comes as `Event::AgentExited`.
    pub fn agent_for(&mut self, host: &str) -> NodeIndex {
        let node = match self.find(host) {
            Some(node) => node,
            None if hosts::is_local(host) && self.bootstrap.needs_local_step() => {
                self.start_remote(host_name())
            }
            None if hosts::is_local(host) => self.start_local(None),
            None => self.start_remote(host),
        };
        self.by_name.entry(host.to_owned()).or_insert(node);
        node
    }

    /// `request` is a socket on which a spawn request waits.
    pub fn start_local(&mut self, request: Option<UnixStream>) -> NodeIndex {
        self.add(host_name(), true, |relay| {
            let agent = Agent::new(request)?;
            let event_sender = agent.event_sender();
            relay.in_thread(|relay| match agent.run(|report| relay.pass_on(report)) {
                Ok(_) => "its local agent has ended".to_owned(),
                Err(error) => format!("{error:#}"),
            })?;
            Ok((Box::new(move |order| event_sender.order(order)), None))
        })
    }

    /// Slurm sends a job's signals to its steps, and a batch script is none. So if no agent is a
    /// step either, this starts one that runs no rank.
    pub fn start_listening_step(&mut self) {
        let is_step =
            |node: &Node| !node.is_thread && self.bootstrap.slurm_node(&node.name).is_some();
        if self.bootstrap.is_in_batch_script()
            && self.find(host_name()).is_some()
            && !self.nodes.iter().any(is_step)
        {
            self.start_remote(host_name());
        }
    }

    fn start_remote(&mut self, host: &str) -> NodeIndex {
        let command = self.bootstrap.command(host);
        self.add(host, false, |relay| {
            let (shell, orders, reports) = RemoteShell::start(host, command?)?;
            relay.in_thread(|relay| reports.relay(|report| relay.pass_on(report)))?;
            Ok((Box::new(move |order| drop(orders.send(order))), Some(shell)))
        })
    }

    fn add(
        &mut self,
        name: &str,
        is_thread: bool,
        start: impl FnOnce(Relay) -> io::Result<(Orders, Option<RemoteShell>)>,
    ) -> NodeIndex {
        let node = self.nodes.len() as NodeIndex;
        let relay =
            Relay { node, event_sender: self.event_sender.clone(), printer: self.printer.clone() };
        let (orders, shell) = start(relay).unwrap_or_else(|error| {
            let _ = self
                .event_sender
                .send(Event::AgentExited(node, format!("cannot reach {name}: {error}")));
            (Box::new(drop), None)
        });
        if self.is_suspended {
            orders(Order::Suspend);
        }
        self.nodes.push(Node { name: name.into(), orders: Some(orders), shell, is_thread });
        self.by_name.entry(name.to_owned()).or_insert(node);
        node
    }

    pub fn order(&self, node: NodeIndex, order: Order) {
        if let Some(orders) = &self.nodes[node as usize].orders {
            orders(order);
        }
    }

    pub fn order_each(&self, nodes: &[NodeIndex], order: &Order) {
        nodes.iter().for_each(|&node| self.order(node, order.clone()));
    }

    pub fn order_all(&self, order: &Order) {
        (0..self.nodes.len()).for_each(|node| self.order(node as NodeIndex, order.clone()));
    }

    /// Has every rank stopped, and returns the agents that will report when they have.
    pub fn suspend(&mut self) -> Vec<NodeIndex> {
        self.is_suspended = true;
        self.order_all(&Order::Suspend);
        let is_up = |node: &Node| {
            node.orders.is_some() && !node.shell.iter().any(RemoteShell::is_connecting)
        };
        (0..).zip(&self.nodes).filter(|(_, node)| is_up(node)).map(|(index, _)| index).collect()
    }

    pub fn resume(&mut self) {
        self.is_suspended = false;
        self.order_all(&Order::Resume);
    }

    /// Cancels the start of the agents that have not answered yet.
    pub fn cancel_connecting(&self) {
        self.nodes.iter().filter_map(|node| node.shell.as_ref()).for_each(RemoteShell::cancel);
    }

    pub fn finish(&self, kill_leftovers: bool) {
        self.cancel_connecting();
        self.order_all(&Order::Finish { kill_leftovers });
    }

    pub fn note_exit(&mut self, node: NodeIndex) {
        let state = &mut self.nodes[node as usize];
        (state.orders, state.shell) = (None, None);
        self.by_name.retain(|_, index| *index != node);
    }

    pub fn all_exited(&self) -> bool {
        self.nodes.iter().all(|node| node.orders.is_none())
    }
}

/// Where one agent's reports go.
struct Relay {
    node: NodeIndex,
    event_sender: mpsc::Sender<Event>,
    printer: Printer,
}

impl Relay {
    /// `listen` returns why the agent has exited.
    fn in_thread(self, listen: impl FnOnce(&Self) -> String + Send + 'static) -> io::Result<()> {
        let run =
            move || drop(self.event_sender.send(Event::AgentExited(self.node, listen(&self))));
        std::thread::Builder::new().spawn(run).map(drop)
    }

    fn pass_on(&self, report: Report) {
        match report {
            Report::Output { rank, stream, bytes } => {
                self.printer.print(self.node, rank, stream, bytes)
            }
            Report::Notice(message) => self.printer.say(message),
            report => drop(self.event_sender.send(Event::Report(self.node, report))),
        }
    }
}
