//! The LogGP model, with one set of parameters within a node and one between nodes.
//!
//! A rank's messages leave one after the other, and arrive so. The ranks of a node that use the
//! network at all share its adapter evenly. The network itself is never congested.

use anyhow::Result;
use ferrule_collectives::schedule::{Schedule, Step};
use ferrule_collectives::{Placement, Tuning};

use crate::Scenario;
use crate::execution::{End, Observer, execute};

/// Times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// L
    pub latency: f64,
    /// g: from one message to the next.
    pub gap: f64,
    /// G
    pub per_byte: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub node: Link,
    pub network: Link,
    /// o: what a send or a receive costs its core.
    pub overhead: f64,
    /// A longer message waits for its receive, and for a round trip.
    pub eager_bytes: usize,
    pub copy_per_byte: f64,
    pub reduce_per_byte: f64,
}

impl Default for Machine {
    /// Round figures for a 100 Gb/s RDMA network. They were not measured.
    fn default() -> Self {
        Self {
            node: Link { latency: 0.2, gap: 0.05, per_byte: 1.0 / 12e3 },
            network: Link { latency: 1.2, gap: 0.1, per_byte: 1.0 / 12e3 },
            overhead: 0.15,
            eager_bytes: 16 << 10,
            copy_per_byte: 1.0 / 20e3,
            reduce_per_byte: 1.0 / 15e3,
        }
    }
}

/// Microseconds until the last rank is done, on an intracommunicator whose ranks start together.
pub fn estimate(scenario: &Scenario, tuning: &Tuning, machine: &Machine) -> Result<f64> {
    let placement = &scenario.group;
    let sharers = vec![0.0; placement.nodes() as usize];
    let mut model = Model { machine, placement, clocks: Vec::new(), sharers };
    execute(scenario, |process| scenario.schedule(process, tuning), &mut model)?;
    Ok(model.clocks.iter().map(|clock| clock.now).fold(0.0, f64::max))
}

#[derive(Default)]
struct Clock {
    now: f64,
    /// When the rank can next put a message out, and take one in.
    out_free: f64,
    in_free: f64,
    /// When each transfer started; once it is paired, when it ends.
    slots: Vec<f64>,
}

struct Model<'a> {
    machine: &'a Machine,
    placement: &'a Placement,
    clocks: Vec<Clock>,
    /// By node, the ranks that send to other nodes.
    sharers: Vec<f64>,
}

impl Observer for Model<'_> {
    fn load(&mut self, process: u32, schedule: &Schedule) {
        let node = self.placement.node_of(process);
        let leaves = |step: &Step| matches!(*step, Step::Send { to, .. } if self.placement.node_of(to) != node);
        self.sharers[node as usize] += f64::from(schedule.steps.iter().any(leaves));
        self.clocks.push(Clock { slots: vec![0.0; schedule.slots], ..Clock::default() });
    }

    fn step(&mut self, process: u32, step: Step) -> Result<()> {
        let (Clock { now, slots, .. }, machine) =
            (&mut self.clocks[process as usize], self.machine);
        match step {
            Step::Send { slot, .. } | Step::Receive { slot, .. } => {
                *now += machine.overhead;
                slots[slot as usize] = *now;
            }
            Step::Wait(slot) => *now = now.max(slots[slot as usize]),
            Step::Wrap { .. } | Step::Unwrap { .. } => unreachable!("a scenario resolves them"),
            Step::Copy { from, .. } => *now += from.len as f64 * machine.copy_per_byte,
            Step::Reduce { into, .. } => *now += into.len as f64 * machine.reduce_per_byte,
        }
        Ok(())
    }

    fn transfer(&mut self, send: End, receive: End) -> Result<()> {
        let [from, to] = [send, receive].map(|end| self.placement.node_of(end.process));
        let (link, sharers) = match from == to {
            true => (self.machine.node, 1.0),
            false => (self.machine.network, self.sharers[from as usize]),
        };
        let busy = sharers * (link.gap + send.data.len as f64 * link.per_byte);
        let [sent, posted] =
            [send, receive].map(|end| self.clocks[end.process as usize].slots[end.slot as usize]);
        let is_eager = send.data.len <= self.machine.eager_bytes;
        let ready = if is_eager { sent } else { posted.max(sent + link.latency) + link.latency };

        let sender = &mut self.clocks[send.process as usize];
        sender.out_free = sender.out_free.max(ready) + busy;
        let last_byte = sender.out_free + link.latency;
        let receiver = &mut self.clocks[receive.process as usize];
        let arrival = last_byte.max(receiver.in_free + busy);
        receiver.in_free = arrival;
        receiver.slots[receive.slot as usize] = arrival;
        if !is_eager {
            self.clocks[send.process as usize].slots[send.slot as usize] = arrival + link.latency;
        }
        Ok(())
    }
}
