//! The head's agents. Giving one an order never blocks, and its reports come as events.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use ferrule_base::host_name;

use super::Event;
use super::bootstrap::Bootstrap;
use super::output::Printer;
use super::step::Step;
use crate::mpiexec::agent::{Agent, EventSender};
use crate::mpiexec::hosts;
pub use crate::mpiexec::protocol::NodeIndex;
use crate::mpiexec::protocol::{Order, Report};
use crate::mpiexec::shell::{self, RemoteShell, ReportReader};

type Channel = (mpsc::Sender<Order>, mpsc::Receiver<Order>);

/// How orders reach an agent. If that fails, `Event::AgentExited` follows.
pub(super) enum Way {
    /// It is a thread of this process.
    Thread(EventSender),
    /// It has yet to be started, or to turn up.
    Waiting(Channel),
    Direct(mpsc::Sender<Order>, Option<RemoteShell>),
    Through(NodeIndex),
    Exited,
}

pub(super) struct Node {
    name: Arc<str>,
    way: Way,
    is_thread: bool,
    /// The children that it is to adopt, until it has answered.
    pub wards: Vec<NodeIndex>,
}

pub struct Nodes {
    pub(super) nodes: Vec<Node>,
    /// Each node under every name that was used for it, for as long as its agent runs.
    by_name: HashMap<String, NodeIndex>,
    pub(super) steps: Vec<Step>,
    pub(super) bootstrap: Bootstrap,
    pub(super) event_sender: mpsc::Sender<Event>,
    printer: Printer,
    is_suspended: bool,
    /// No further agent is to be started.
    pub(super) is_cancelled: bool,
}

impl Nodes {
    pub fn new(bootstrap: Bootstrap, event_sender: mpsc::Sender<Event>, printer: Printer) -> Self {
        let (nodes, by_name, steps, is_suspended, is_cancelled) = Default::default();
        Self { nodes, by_name, steps, bootstrap, event_sender, printer, is_suspended, is_cancelled }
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

    /// The agent of each host, started if need be. A failure to start comes as `Event::AgentExited`.
    /// If `are_independent`, the loss of one takes no other along.
    pub fn agents_for<'a>(
        &mut self,
        hosts: impl Iterator<Item = &'a str>,
        are_independent: bool,
    ) -> Vec<NodeIndex> {
        let known = self.nodes.len() as NodeIndex;
        let agents = hosts.map(|host| self.agent_for(host)).collect();
        let new = (known..self.nodes.len() as NodeIndex).filter(|&node| !self.is_local(node));
        match Vec::from_iter(new) {
            new if are_independent => new.into_iter().for_each(|node| self.start_directly(node)),
            new => self.connect(new),
        }
        agents
    }

    fn agent_for(&mut self, host: &str) -> NodeIndex {
        if let Some(&node) = self.by_name.get(host) {
            return node;
        }
        let node = match self.find(host) {
            Some(node) => node,
            None if !hosts::is_local(host) => self.add_remote(host),
            None if self.bootstrap.needs_local_step() => self.add_remote(host_name()),
            None => self.start_local(None),
        };
        self.by_name.entry(host.to_owned()).or_insert(node);
        node
    }

    /// `request` is a socket on which a spawn request waits.
    pub fn start_local(&mut self, request: Option<UnixStream>) -> NodeIndex {
        let node = self.nodes.len() as NodeIndex;
        let started = Agent::new(request).and_then(|agent| {
            let event_sender = agent.event_sender();
            self.inbox(node).in_thread(|inbox| {
                match agent.run(|it| inbox.pass_on(inbox.node, it)) {
                    Ok(_) => "its local agent has ended".to_owned(),
                    Err(error) => format!("{error:#}"),
                }
            })?;
            Ok(Way::Thread(event_sender))
        });
        let way = started.unwrap_or_else(|error| self.fail_to_reach(node, host_name(), &error));
        self.add(host_name(), way, true)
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
            let node = self.add_remote(host_name());
            self.start_directly(node);
        }
    }

    fn add_remote(&mut self, name: &str) -> NodeIndex {
        self.add(name, Way::Waiting(mpsc::channel()), false)
    }

    fn add(&mut self, name: &str, way: Way, is_thread: bool) -> NodeIndex {
        let node = self.nodes.len() as NodeIndex;
        self.nodes.push(Node { name: name.into(), way, is_thread, wards: Vec::new() });
        self.by_name.entry(name.to_owned()).or_insert(node);
        if self.is_suspended {
            self.order(node, Order::Suspend);
        }
        node
    }

    /// Gives a node that waits its way, and returns the channel that holds its orders.
    pub(super) fn take_waiting(&mut self, node: NodeIndex, way: Way) -> Option<Channel> {
        let ours = &mut self.nodes[node as usize].way;
        match matches!(ours, Way::Waiting(_)).then(|| std::mem::replace(ours, way)) {
            Some(Way::Waiting(channel)) => Some(channel),
            _ => None,
        }
    }

    /// Starts an agent by an `ssh` or `srun` of its own.
    pub(super) fn start_directly(&mut self, node: NodeIndex) {
        let line = match self.is_cancelled {
            true => Err(io::Error::other("the job has ended")),
            false => self.bootstrap.command(self.name(node)),
        };
        self.attach(node, |host, orders| shell::start(host, line?, orders));
    }

    /// Makes the connection of a node that waits.
    pub(super) fn attach(
        &mut self,
        node: NodeIndex,
        connect: impl FnOnce(&str, mpsc::Receiver<Order>) -> io::Result<ReportReader>,
    ) {
        let Some((orders, waiting)) = self.take_waiting(node, Way::Exited) else { return };
        let started = connect(self.name(node), waiting).and_then(|reports| {
            let shell = reports.shell();
            self.inbox(node)
                .in_thread(|inbox| reports.relay(|it| inbox.pass_on(inbox.node, it)))?;
            Ok(Way::Direct(orders, shell))
        });
        self.nodes[node as usize].way =
            started.unwrap_or_else(|error| self.fail_to_reach(node, self.name(node), &error));
    }

    fn fail_to_reach(&self, node: NodeIndex, name: &str, error: &io::Error) -> Way {
        _ = self
            .event_sender
            .send(Event::AgentExited(node, format!("cannot reach {name}: {error}")));
        Way::Direct(mpsc::channel().0, None)
    }

    fn inbox(&self, node: NodeIndex) -> Inbox {
        Inbox { node, event_sender: self.event_sender.clone(), printer: self.printer.clone() }
    }

    pub fn order(&self, node: NodeIndex, order: Order) {
        match &self.nodes[node as usize].way {
            Way::Thread(agent) => agent.order(order),
            Way::Waiting((orders, _)) | Way::Direct(orders, _) => _ = orders.send(order),
            &Way::Through(relay) => self.order(relay, Order::Forward(vec![(vec![node], order)])),
            Way::Exited => {}
        }
    }

    /// Gives the orders that go through no relay, and returns the others by their relays.
    fn sort_by_relay<T>(
        &self,
        orders: impl IntoIterator<Item = (NodeIndex, T)>,
        give: impl Fn(T) -> Order,
    ) -> BTreeMap<NodeIndex, Vec<(NodeIndex, T)>> {
        let mut by_relay = BTreeMap::<_, Vec<_>>::new();
        for (node, order) in orders {
            match self.nodes[node as usize].way {
                Way::Through(relay) => by_relay.entry(relay).or_default().push((node, order)),
                _ => self.order(node, give(order)),
            }
        }
        by_relay
    }

    /// Each relay gets one message for all its children.
    pub fn order_many(&self, orders: impl IntoIterator<Item = (NodeIndex, Order)>) {
        for (relay, orders) in self.sort_by_relay(orders, |order| order) {
            let orders = orders.into_iter().map(|(node, order)| (vec![node], order));
            self.order(relay, Order::Forward(orders.collect()));
        }
    }

    pub fn order_each(&self, nodes: &[NodeIndex], order: &Order) {
        for (relay, nodes) in
            self.sort_by_relay(nodes.iter().map(|&it| (it, ())), |()| order.clone())
        {
            let nodes = nodes.into_iter().map(|(node, ())| node).collect();
            self.order(relay, Order::Forward(vec![(nodes, order.clone())]));
        }
    }

    pub fn order_all(&self, order: &Order) {
        self.order_each(&Vec::from_iter(0..self.nodes.len() as NodeIndex), order);
    }

    /// Has every rank stopped, and returns the agents that will report when they have.
    pub fn suspend(&mut self) -> Vec<NodeIndex> {
        self.is_suspended = true;
        self.order_all(&Order::Suspend);
        let is_up = |node: &Node| match &node.way {
            Way::Direct(_, shell) => !shell.iter().any(RemoteShell::is_connecting),
            way => !matches!(way, Way::Waiting(_) | Way::Exited),
        };
        (0..).zip(&self.nodes).filter(|(_, node)| is_up(node)).map(|(index, _)| index).collect()
    }

    pub fn resume(&mut self) {
        self.is_suspended = false;
        self.order_all(&Order::Resume);
    }

    /// Cancels the start of the agents that have not answered yet.
    pub fn cancel_connecting(&mut self) {
        self.is_cancelled = true;
        self.advance();
        self.stop_adoptions(|_| true);
        for node in &self.nodes {
            if let Way::Direct(_, Some(shell)) = &node.way {
                shell.cancel();
            }
        }
    }

    pub fn finish(&mut self, kill_leftovers: bool) {
        self.cancel_connecting();
        self.order_all(&Order::Finish { kill_leftovers });
    }

    /// For when every agent has exited, or is given up.
    pub fn finish_steps(&mut self, kill: bool) {
        self.steps.drain(..).for_each(|step| step.finish(kill));
    }

    /// False if that is known already. The node's children are lost with it.
    pub fn note_exit(&mut self, node: NodeIndex, cause: &str) -> bool {
        if matches!(std::mem::replace(&mut self.nodes[node as usize].way, Way::Exited), Way::Exited)
        {
            return false;
        }
        self.by_name.retain(|_, index| *index != node);
        self.note_adopted(node, &[]);
        for (child, state) in (0..).zip(&self.nodes) {
            if matches!(state.way, Way::Through(relay) if relay == node) {
                let cause = format!("lost {} with its relay: {cause}", state.name);
                _ = self.event_sender.send(Event::AgentExited(child, cause));
            }
        }
        true
    }

    pub fn all_exited(&self) -> bool {
        self.nodes.iter().all(|node| matches!(node.way, Way::Exited))
    }
}

/// Where the reports go that come from one agent.
struct Inbox {
    node: NodeIndex,
    event_sender: mpsc::Sender<Event>,
    printer: Printer,
}

impl Inbox {
    /// `listen` returns why the agent has exited.
    fn in_thread(self, listen: impl FnOnce(&Self) -> String + Send + 'static) -> io::Result<()> {
        let run =
            move || drop(self.event_sender.send(Event::AgentExited(self.node, listen(&self))));
        std::thread::Builder::new().spawn(run).map(drop)
    }

    fn pass_on(&self, node: NodeIndex, report: Report) {
        match report {
            Report::Output { rank, stream, bytes } => self.printer.print(node, rank, stream, bytes),
            Report::Notice(message) => self.printer.say(message),
            Report::Relayed(reports) => {
                reports.into_iter().for_each(|(of, it)| self.pass_on(of, it))
            }
            Report::Ended(cause) => drop(self.event_sender.send(Event::AgentExited(node, cause))),
            report => drop(self.event_sender.send(Event::Report(node, report))),
        }
    }
}
