//! An agent as a process of its own, for the head on standard input and output.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, bail};
use ferrule_base::VERSION;

use super::Agent;
use super::events::Event;
use super::group::ProcessGroup;
use crate::mpiexec::control::{self, BANNER, Receiver};
use crate::mpiexec::keepalive::Keepalive;
use crate::mpiexec::protocol::{Order, Report};
use crate::mpiexec::{signals, stdio};

/// How often an agent that stays looks whether it still has to.
const STAY_INTERVAL: Duration = Duration::from_millis(500);

pub fn serve_head() -> Result<()> {
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    stdio::write_all(output.as_fd(), format!("{BANNER}{VERSION}\n").as_bytes())?;
    let mut orders = Receiver::new(io::stdin().as_fd().try_clone_to_owned()?);
    let Order::Hello { peer_timeout } = orders.receive()? else { bail!("the head is confused") };
    let reports = control::sender(output, peer_timeout)?;
    // If the connection is broken, reading the orders reports the cause.
    let report = move |report| drop(reports.send(report));

    // The job can run without the keep-alive connection, as on a node that has no network.
    let keepalive = orders.keepalive.insert(Keepalive::new(peer_timeout));
    keepalive.listen().into_iter().map(Report::Listening).for_each(&report);

    let agent = Agent::new(None)?;
    let event_sender = agent.event_sender();
    std::thread::Builder::new().spawn(move || {
        loop {
            match orders.receive() {
                Ok(order) => event_sender.order(order),
                Err(error) => return event_sender.post(Event::HeadLost(error)),
            }
        }
    })?;
    let is_step = std::env::var_os("SLURM_STEP_ID").is_some();
    if is_step {
        let event_sender = agent.event_sender();
        let pass_on = move |signal| {
            std::thread::sleep(signals::TIME_TO_SPREAD);
            event_sender.post(Event::Signal(signal as i32));
        };
        std::thread::Builder::new().spawn(|| signals::for_ranks().for_each(pass_on))?;
    }
    let leftovers = agent.run(&report)?;

    // Slurm kills every process of a step once its task has ended.
    if is_step && !leftovers.iter().all(ProcessGroup::is_empty) {
        report(Report::KeepsStepOpen);
        drop(report);
        while !leftovers.iter().all(ProcessGroup::is_empty) {
            std::thread::sleep(STAY_INTERVAL);
        }
    }
    Ok(())
}
