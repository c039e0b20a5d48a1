//! An agent as a process of its own, for the head on standard input and output.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, bail};
use ferrule_base::VERSION;

use super::Agent;
use super::group::Group;
use super::mailbox::Event;
use crate::mpiexec::keepalive::Keepalive;
use crate::mpiexec::link::{self, BANNER, Receiver};
use crate::mpiexec::protocol::{Order, Report};
use crate::mpiexec::stdio;

/// How often an agent that stays looks whether it still has to.
const STAY_INTERVAL: Duration = Duration::from_millis(500);

pub fn serve_head() -> Result<()> {
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    stdio::write_all(output.as_fd(), format!("{BANNER}{VERSION}\n").as_bytes())?;
    let mut orders = Receiver::new(io::stdin().as_fd().try_clone_to_owned()?);
    let Order::Hello { peer_timeout } = orders.receive()? else { bail!("the head is confused") };
    let reports = link::sender(output, peer_timeout)?;
    // If the link is broken, its receiver says why.
    let report = move |report| drop(reports.send(report));

    // The job can run without it, as on a node that has no network.
    let keepalive = orders.keepalive.insert(Keepalive::new(peer_timeout));
    keepalive.listen().into_iter().map(Report::Listening).for_each(&report);

    let agent = Agent::new(None)?;
    let mailbox = agent.mailbox();
    std::thread::Builder::new().spawn(move || {
        loop {
            match orders.receive() {
                Ok(order) => mailbox.order(order),
                Err(error) => return mailbox.post(Event::HeadLost(error)),
            }
        }
    })?;
    let leftovers = agent.run(&report)?;

    // Slurm kills every process of a step once its task has ended.
    if std::env::var_os("SLURM_STEP_ID").is_some() && !leftovers.iter().all(Group::is_empty) {
        report(Report::Staying);
        drop(report);
        while !leftovers.iter().all(Group::is_empty) {
            std::thread::sleep(STAY_INTERVAL);
        }
    }
    Ok(())
}
