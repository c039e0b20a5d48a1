//! Starts the agents of many nodes at once, through relays and shared Slurm steps.
//!
//! Until such an agent has turned up, its orders wait at the head. One that does not is started
//! *directly*, by an `ssh` or `srun` of its own, as on a site whose nodes cannot reach each other.

use std::collections::BTreeMap;
use std::net::TcpStream;

use super::node::{Nodes, Way};
use super::step::Step;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::gate::GateAddress;
use crate::mpiexec::protocol::{Adoption, NodeIndex, Order, Place};
use crate::mpiexec::{shell, tree};

impl Nodes {
    /// Starts the agents of nodes that have just been added.
    pub(super) fn connect(&mut self, nodes: Vec<NodeIndex>) {
        let (mut by_ssh, mut by_gres) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for node in nodes {
            match self.bootstrap.slurm_node(self.name(node)) {
                Some(name) => {
                    by_gres.entry(self.bootstrap.gres(name)).or_default().push((node, name.clone()))
                }
                None => by_ssh.push(node),
            }
        }
        by_gres.into_values().for_each(|group| self.start_step(&group));
        for branch in tree::branches(&by_ssh) {
            self.start_directly(branch[0]);
            let lines = branch[1..].iter().map(|&it| self.bootstrap.ssh_line(self.name(it)));
            match lines.collect::<Result<Vec<_>, _>>() {
                Ok(lines) => self.adopt(branch[0], &branch[1..], Adoption::Run(lines)),
                Err(_) => branch[1..].iter().for_each(|&node| self.start_directly(node)),
            }
        }
    }

    /// `nodes` have their names in Slurm.
    fn start_step(&mut self, nodes: &[(NodeIndex, String)]) {
        let mut places = Vec::new();
        for branch in tree::branches(nodes) {
            let parent = |node| Some(branch[0].0).filter(|&relay| relay != node);
            let place = |(node, name): &(_, String)| Place {
                node: *node,
                name: name.clone(),
                parent: parent(*node),
            };
            places.extend(branch.iter().map(place));
        }
        let names = Vec::from_iter(nodes.iter().map(|(_, name)| name.as_str()));
        let step = (nodes.len() > 1).then(|| {
            let command = self.bootstrap.shared_step(&names).ok()?;
            Step::start(command, places.clone(), self.steps.len(), &self.event_sender).ok()
        });
        let Some(step) = step.flatten() else {
            return nodes.iter().for_each(|&(node, _)| self.start_directly(node));
        };
        self.steps.push(step);
        for (node, relay) in places.into_iter().filter_map(|it| Some((it.node, it.parent?))) {
            self.nodes[relay as usize].wards.push(node);
        }
    }

    fn adopt(&mut self, relay: NodeIndex, children: &[NodeIndex], adoption: Adoption) {
        if !children.is_empty() {
            self.nodes[relay as usize].wards = children.to_vec();
            let children = children.iter().map(|&it| (it, self.name(it).to_string())).collect();
            self.order(relay, Order::Adopt(children, adoption));
        }
    }

    fn step_of(&mut self, node: NodeIndex) -> Option<&mut Step> {
        self.steps.iter_mut().find(|step| step.awaited.contains(&node))
    }

    /// An agent of a shared step has dialed the head.
    pub fn note_dialed(&mut self, node: NodeIndex, socket: TcpStream) {
        let Some(step) = self.step_of(node) else { return };
        let secret = step.secret;
        step.settle(node);
        self.attach(node, |host, orders| shell::accept(host, socket, orders));
        let children = self.nodes[node as usize].wards.clone();
        self.adopt(node, &children, Adoption::Await(secret));
    }

    /// A relay listens for its children.
    pub fn note_gate(&mut self, relay: NodeIndex, address: GateAddress) {
        let child = self.nodes[relay as usize].wards.first().copied();
        child
            .and_then(|it| self.step_of(it))
            .into_iter()
            .for_each(|it| it.announce(relay, address.clone()));
    }

    /// A relay has got these of its children, and waits for no others.
    pub fn note_adopted(&mut self, relay: NodeIndex, children: &[NodeIndex]) {
        let mut orders = Vec::new();
        for node in std::mem::take(&mut self.nodes[relay as usize].wards) {
            self.step_of(node).into_iter().for_each(|step| step.settle(node));
            if !children.contains(&node) {
                self.start_directly(node);
            } else if let Some((_, waiting)) = self.take_waiting(node, Way::Through(relay)) {
                orders.extend(waiting.try_iter().map(|order| (node, order)));
            }
        }
        self.order_many(orders);
    }

    pub fn note_complaint(&mut self, step: usize) {
        self.steps.get_mut(step).into_iter().for_each(Step::note_complaint);
    }

    pub fn deadline(&self) -> Option<Time> {
        self.steps.iter().filter_map(Step::deadline).min()
    }

    /// Stops waiting for the shared steps whose time is up.
    pub fn advance(&mut self) {
        let is_over = |step: &&mut Step| {
            step.deadline().is_some_and(|time| self.is_cancelled || time <= clock::now())
        };
        let missing = Vec::from_iter(self.steps.iter_mut().filter(is_over).flat_map(Step::close));
        if missing.is_empty() {
            return;
        }
        missing.iter().for_each(|&node| self.nodes[node as usize].wards.clear());
        // The children of a relay that has turned up are settled by its answer.
        let wards = Vec::from_iter(self.nodes.iter().flat_map(|node| node.wards.clone()));
        self.stop_adoptions(|child| missing.contains(&child));
        missing.into_iter().filter(|it| !wards.contains(it)).for_each(|it| self.start_directly(it));
    }

    /// Has each relay answer at once that waits for such a child.
    pub(super) fn stop_adoptions(&self, is_overdue: impl Fn(NodeIndex) -> bool) {
        for (node, state) in (0..).zip(&self.nodes) {
            if state.wards.iter().any(|&child| is_overdue(child)) {
                self.order(node, Order::StopAdopting);
            }
        }
    }
}
