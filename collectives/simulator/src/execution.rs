//! Takes every process's steps, with sends that finish only once they are received.
//!
//! No receive has a wildcard, so every order of execution pairs the same transfers, and taking a
//! step never disables another. Hence if this one order reaches the end, all orders do, and they
//! do so all the more when sends are buffered.

use anyhow::{Context, Result, bail, ensure};
use ferrule_collectives::schedule::{Schedule, Slot, Span, Step};

use crate::Scenario;

/// One end of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub process: u32,
    pub peer: u32,
    pub slot: Slot,
    pub data: Span,
}

pub trait Observer {
    /// Before anything runs.
    fn load(&mut self, process: u32, schedule: &Schedule);
    /// A step is taken. For a wait, the transfer has been made.
    fn step(&mut self, process: u32, step: Step) -> Result<()>;
    /// Both ends have started.
    fn transfer(&mut self, send: End, receive: End) -> Result<()>;
}

struct Process {
    /// Serialised, which takes a tenth of the memory.
    steps: Vec<u8>,
    taken: usize,
    is_open: Vec<bool>,
    waits_for: Option<Slot>,
    /// What has no partner yet, oldest first: others' sends to us, and our receives.
    sends: Vec<End>,
    receives: Vec<End>,
}

struct Execution<'a, O> {
    scenario: &'a Scenario,
    observer: &'a mut O,
    processes: Vec<Process>,
    runnable: Vec<u32>,
}

pub fn execute(
    scenario: &Scenario,
    schedule: impl Fn(u32) -> Schedule,
    observer: &mut impl Observer,
) -> Result<()> {
    let mut processes = Vec::new();
    for process in 0..scenario.processes() {
        let schedule = schedule(process);
        observer.load(process, &schedule);
        let mut steps = schedule
            .steps
            .iter()
            .try_fold(Vec::new(), |all, step| postcard::to_extend(step, all))?;
        steps.shrink_to_fit();
        let (is_open, sends, receives) = (vec![false; schedule.slots], Vec::new(), Vec::new());
        processes.push(Process { steps, taken: 0, is_open, waits_for: None, sends, receives });
    }
    let runnable = (0..scenario.processes()).rev().collect();
    let mut execution = Execution { scenario, observer, processes, runnable };
    while let Some(process) = execution.runnable.pop() {
        execution.run(process).with_context(|| format!("in a step of process {process}"))?;
    }
    for (process, state) in execution.processes.iter().enumerate() {
        if let Some(End { peer, .. }) = state.receives.first() {
            bail!("deadlock: process {process} waits for a message from process {peer}");
        }
        if let Some(End { process: sender, .. }) = state.sends.first() {
            bail!("deadlock: process {sender} waits for process {process} to receive");
        }
    }
    Ok(())
}

impl<O: Observer> Execution<'_, O> {
    fn run(&mut self, process: u32) -> Result<()> {
        loop {
            let state = &mut self.processes[process as usize];
            if state.taken == state.steps.len() {
                ensure!(!state.is_open.contains(&true), "it ends with a transfer open");
                return Ok(());
            }
            let (step, rest) = postcard::take_from_bytes(&state.steps[state.taken..])?;
            if let Step::Wait(slot) = step
                && state.is_open[slot as usize]
            {
                state.waits_for = Some(slot);
                return Ok(());
            }
            state.taken = state.steps.len() - rest.len();
            self.observer.step(process, step)?;
            if let Step::Send { to: peer, data, slot } | Step::Receive { from: peer, data, slot } =
                step
            {
                let peer =
                    self.scenario.resolve(process, peer).context("the peer does not exist")?;
                state.is_open[slot as usize] = true;
                self.start(End { process, peer, slot, data }, matches!(step, Step::Send { .. }))?;
            }
        }
    }

    fn start(&mut self, end: End, is_send: bool) -> Result<()> {
        let receiver = if is_send { end.peer } else { end.process };
        let Process { sends, receives, .. } = &mut self.processes[receiver as usize];
        let (alike, opposite) = if is_send { (sends, receives) } else { (receives, sends) };
        let is_partner = |other: &End| (other.process, other.peer) == (end.peer, end.process);
        let Some(index) = opposite.iter().position(is_partner) else {
            alike.push(end);
            return Ok(());
        };
        let partner = opposite.remove(index);
        let [send, receive] = if is_send { [end, partner] } else { [partner, end] };
        ensure!(send.data.len == receive.data.len, "{send:?} differs in length from {receive:?}");
        for End { process, slot, .. } in [send, receive] {
            let state = &mut self.processes[process as usize];
            state.is_open[slot as usize] = false;
            if state.waits_for.take_if(|awaited| *awaited == slot).is_some() {
                self.runnable.push(process);
            }
        }
        self.observer.transfer(send, receive)
    }
}
