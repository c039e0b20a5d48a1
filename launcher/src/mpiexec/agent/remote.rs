//! An agent as a process of its own, and its connection to its parent.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::VERSION;

use super::Agent;
use super::events::Event;
use super::group::ProcessGroup;
use super::relay::Relay;
use crate::mpiexec::control::{self, BANNER, Receiver};
use crate::mpiexec::keepalive::Keepalive;
use crate::mpiexec::protocol::{Invitation, Order, Report};
use crate::mpiexec::{signals, stdio};

/// How often an agent that stays looks whether it still has to.
const STAY_INTERVAL: Duration = Duration::from_millis(500);

pub fn serve_on_streams() -> Result<()> {
    serve(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)
}

/// For a task of a shared Slurm step. An error makes the head start this node in another way.
pub fn dial_and_serve() -> Result<()> {
    let mut invitations = Receiver::new(io::stdin().as_fd().try_clone_to_owned()?);
    let is_ours = matches!(invitations.receive()?, Invitation::Version(it) if it == VERSION);
    ensure!(is_ours, "the head has another version");
    let Invitation::Plan { secret, head: mut parent, places } = invitations.receive()? else {
        bail!("the head is confused")
    };
    let name = std::env::var("SLURMD_NODENAME")?;
    let place =
        places.into_iter().find(|it| it.name == name).context("this node is not planned")?;
    while let Some(ours) = place.parent {
        if let Invitation::Parent(relay, address) = invitations.receive()?
            && relay == ours
        {
            parent = address;
            break;
        }
    }
    // `srun` would hold up the others' input if ours were not read.
    std::thread::Builder::new().spawn(move || io::copy(&mut invitations, &mut io::sink()))?;
    let socket = parent.dial(place.node, secret).context("cannot dial the parent")?;
    serve(socket.try_clone()?.into(), socket.into())
}

fn serve(input: OwnedFd, output: OwnedFd) -> Result<()> {
    stdio::write_all(output.as_fd(), format!("{BANNER}{VERSION}\n").as_bytes())?;
    let mut orders = Receiver::new(input);
    let Order::Hello { peer_timeout } = orders.receive()? else { bail!("the head is confused") };
    control::inherit_peer_timeout(peer_timeout);
    let reports = control::sender(output, peer_timeout)?;
    let relay = Relay::new(reports.clone());
    // If the connection is broken, reading the orders reports the cause.
    let report = move |report| drop(reports.send(report));

    // The job can run without the keep-alive connection, as on a node that has no network.
    let keepalive = orders.keepalive.insert(Keepalive::new(peer_timeout));
    keepalive.listen().into_iter().map(Report::Listening).for_each(&report);

    let agent = Agent::new(None)?;
    let (event_sender, children) = (agent.event_sender(), relay.clone());
    std::thread::Builder::new().spawn(move || {
        loop {
            match orders.receive() {
                Ok(order) => {
                    children.handle(order).into_iter().for_each(|it| event_sender.order(it))
                }
                Err(error) => {
                    children.drop_children();
                    return event_sender.post(Event::HeadLost(error));
                }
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
    relay.wait_for_children();

    // Slurm kills every process of a step once its task has ended.
    if is_step && !leftovers.iter().all(ProcessGroup::is_empty) {
        report(Report::KeepsStepOpen);
        while !leftovers.iter().all(ProcessGroup::is_empty) {
            std::thread::sleep(STAY_INTERVAL);
        }
    }
    Ok(())
}
