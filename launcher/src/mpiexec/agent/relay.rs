//! An agent's connections to its children, if it has any.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};

use super::branch::Branch;
use crate::mpiexec::gate::Gate;
use crate::mpiexec::protocol::{Adoption, NodeIndex, Order, Report};
use crate::mpiexec::shell::{self, RemoteShell, ReportReader};

/// Clones share their state.
#[derive(Clone)]
pub struct Relay(Arc<(Mutex<State>, Condvar)>);

struct State {
    reports: mpsc::Sender<Report>,
    /// Those whose connections have not ended.
    children: BTreeMap<NodeIndex, Child>,
    branch: Branch,
    /// Until the head has been told which children have turned up.
    is_adopting: bool,
    gate: Option<Gate>,
}

struct Child {
    host: String,
    /// `None` until it has dialed.
    orders: Option<mpsc::Sender<Order>>,
    shell: Option<RemoteShell>,
    has_answered: bool,
}

impl State {
    fn report(&self, report: Report) {
        // If the connection is broken, reading the orders reports the cause.
        _ = self.reports.send(report);
    }

    fn order(&self, node: NodeIndex, order: Order) {
        _ = self.children.get(&node).and_then(|child| child.orders.as_ref()?.send(order).ok());
    }

    /// Tells the head once no child is awaited, or drops those that are if `is_overdue`.
    fn conclude_adoption(&mut self, is_overdue: bool) {
        if self.is_adopting && (is_overdue || self.children.values().all(|it| it.has_answered)) {
            let late = self.children.extract_if(.., |_, child| !child.has_answered);
            late.filter_map(|(_, child)| child.shell).for_each(|shell| shell.kill());
            (self.is_adopting, self.gate) = (false, None);
            self.report(Report::Adopted(self.children.keys().copied().collect()));
        }
    }
}

impl Relay {
    pub fn new(reports: mpsc::Sender<Report>) -> Self {
        let (children, branch, is_adopting, gate) = Default::default();
        Self(Arc::new((
            State { reports, children, branch, is_adopting, gate }.into(),
            Condvar::new(),
        )))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().expect("nothing panics under this lock")
    }

    /// Gives back an order that is for the agent itself.
    pub fn handle(&self, order: Order) -> Option<Order> {
        let state = &mut *self.state();
        match order {
            Order::Adopt(children, adoption) => self.adopt(state, children, adoption),
            Order::StopAdopting => state.conclude_adoption(true),
            Order::Forward(orders) => {
                for (nodes, order) in orders {
                    let order = state.branch.pass_down(nodes.len(), order);
                    nodes.into_iter().for_each(|node| state.order(node, order.clone()));
                }
            }
            order => return Some(order),
        }
        self.0.1.notify_all();
        None
    }

    fn adopt(&self, state: &mut State, children: Vec<(NodeIndex, String)>, adoption: Adoption) {
        state.is_adopting = true;
        for (node, host) in children.iter().cloned() {
            state
                .children
                .insert(node, Child { host, orders: None, shell: None, has_answered: false });
        }
        match adoption {
            Adoption::Run(lines) => {
                for ((node, _), line) in children.into_iter().zip(lines) {
                    self.attach(state, node, |host, orders| {
                        shell::start(host, line.command(), orders)
                    });
                }
            }
            Adoption::Await(secret) => {
                let relay = self.clone();
                let admit = move |node, socket| {
                    relay.attach(&mut relay.state(), node, |host, it| {
                        shell::accept(host, socket, it)
                    });
                };
                state.gate = Gate::open(secret, admit).ok();
                match &state.gate {
                    Some(gate) => state.report(Report::Gate(gate.address.clone())),
                    None => state.conclude_adoption(true),
                }
            }
        }
    }

    fn attach(
        &self,
        state: &mut State,
        node: NodeIndex,
        connect: impl FnOnce(&str, mpsc::Receiver<Order>) -> io::Result<ReportReader>,
    ) {
        let Some(child) = state.children.get_mut(&node).filter(|it| it.orders.is_none()) else {
            return;
        };
        let ((orders, waiting), relay) = (mpsc::channel(), self.clone());
        let started = connect(&child.host, waiting).and_then(|reports| {
            (child.orders, child.shell) = (Some(orders), reports.shell());
            let listen = move || {
                let cause = reports.relay(|report| relay.on_report(node, report));
                relay.on_end(&mut relay.state(), node, cause);
            };
            std::thread::Builder::new().spawn(listen)
        });
        if let Err(error) = started {
            self.on_end(state, node, error.to_string());
        }
    }

    fn on_report(&self, node: NodeIndex, report: Report) {
        let state = &mut *self.state();
        let Some(child) = state.children.get_mut(&node) else { return };
        match report {
            Report::Answering => {
                child.has_answered = true;
                state.conclude_adoption(false);
            }
            Report::Fetch { job, key } => state.order(node, state.branch.fetch(job, key)),
            report => {
                let reports = state.branch.pass_up(node, report);
                if !reports.is_empty() {
                    state.report(Report::Relayed(reports));
                }
            }
        }
    }

    fn on_end(&self, state: &mut State, node: NodeIndex, cause: String) {
        if state.children.remove(&node).is_some() && !state.is_adopting {
            state.report(Report::Relayed(vec![(node, Report::Ended(cause))]));
        }
        state.conclude_adoption(false);
        self.0.1.notify_all();
    }

    /// For an agent that has finished. They are lost if it exits first.
    pub fn wait_for_children(&self) {
        drop(self.0.1.wait_while(self.state(), |state| !state.children.is_empty()));
    }

    /// For an agent that has lost the head. Each child then ends its ranks.
    pub fn drop_children(&self) {
        self.state().children.clear();
        self.0.1.notify_all();
    }
}
