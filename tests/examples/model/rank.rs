//! One rank of the node: a real engine, with shared memory to its neighbours and a simulated adapter.
//!
//! Each peer on another node is a real engine too, but lives only for one exchange. A verbs link has
//! no socket, so the rank does not notice its end, as long as it does not probe.

use std::fs::{self, File};
use std::sync::Arc;

use anyhow::{Context, Result};
use ferrule_base::JobId;
use ferrule_collectives::{Placement, Tuning};
use ferrule_datatype::Buffer;
use ferrule_engine::{
    Binding, Card, Connector, ContextId, Directory, Engine, Job, Listener, Members, Options,
    Pattern, SendMode, Slots, TransportOptions,
};
use ferrule_pmi::Launcher;
use ferrule_transports::simulation::{Model, Network};

use crate::{Holdings, Shape, peers};

const WORLD: ContextId = ContextId(0);

/// The modelled node is the first, which has the root of each collective.
struct Neighbours(&'static Launcher);

impl Directory for Neighbours {
    fn card(&self, rank: u32) -> Result<Card, String> {
        self.0.card(rank).map_err(|error| error.to_string())?.parse()
    }
}

fn start(listener: Listener, connector: Connector, world: Arc<Job>, rank: u32) -> Result<Engine> {
    let engine = Engine::start(listener, connector, world.clone(), rank, Options::default())?;
    let binding =
        Binding { my_rank: rank, peers: Members::whole(&world), slots: Slots::Same(WORLD) };
    engine.bind_context(engine.open_context(), binding);
    Ok(engine)
}

fn send(engine: &Engine, to: u32) -> Result<()> {
    Ok(engine.send(WORLD, to, 0, Buffer::EMPTY, SendMode::Standard)?)
}

fn receive(engine: &Engine, from: u32) -> Result<()> {
    let pattern = Pattern { source: Some(from), tag: Some(0) };
    Ok(engine.receive(WORLD, pattern, Buffer::EMPTY).into_result().map(drop)?)
}

/// Waits until few enough ranks are at work, since a rank and its peers spin for each other.
fn take_turn(job: JobId, rank: u32) -> Result<File> {
    let turn = rank as usize % std::thread::available_parallelism()?;
    let file = File::create(format!("turn-{:x}-{turn}", u128::from_le_bytes(job.0)))?;
    Ok(file.lock().map(|()| file)?)
}

pub fn run(shape: &Shape) -> Result<()> {
    let launcher = &*Box::leak(Box::new(Launcher::detect()?));
    let (job, rank, size) = (launcher.job(), launcher.rank(), shape.nodes * shape.per_node);
    let mut network = Network::new(rank.into(), 2, 1, Model::adapters()[0]);
    network.stop_probes();
    let connector = |node, names: &[&str], ranks_on_node| {
        let transports = names.iter().filter_map(|name| name.parse().ok()).collect();
        let options =
            TransportOptions { transports, ranks_on_node, ranks_per_core: 2, ..Default::default() };
        network.connector(node).with_options(options)
    };
    let listener = Listener::bind()?;
    let card = listener.card();
    launcher.fence(&card.to_string())?;
    let ours = connector(0, &["shm", "simulated"], Some(shape.per_node));
    let me = start(listener, ours, Job::new(job, size, Neighbours(launcher)), rank)?;

    let turn = take_turn(job, rank)?;
    let placement = Placement::in_blocks(size, shape.per_node);
    let (peers, _schedules) = peers::of(rank, shape, &placement, Tuning::get()?);
    let (neighbours, remote): (Vec<_>, Vec<_>) =
        peers.into_iter().partition(|&it| it < shape.per_node);
    let theirs = connector(1, &["simulated"], Some(1));
    for &peer in &remote {
        let world = Job::new(job, size, std::collections::HashMap::from([(rank, card)]));
        let other = start(Listener::bind()?, theirs.clone(), world, peer)?;
        // The last message acknowledges ours.
        for (sender, receiver) in [(&other, &me), (&me, &other), (&other, &me)] {
            send(sender, receiver.id().rank)?;
            receive(receiver, sender.id().rank)?;
        }
    }
    drop((theirs, turn));

    let meet = || {
        let barrier = launcher.start_barrier().context("it needs Ferrule's mpiexec")??;
        anyhow::Ok(me.wait_on(barrier.descriptor(), || barrier.test())?)
    };
    meet()?;
    neighbours.iter().try_for_each(|&peer| send(&me, peer))?;
    neighbours.iter().try_for_each(|&peer| receive(&me, peer))?;
    meet()?;

    let ([queue_pairs, pinned], status) =
        (network.resources_of(0), fs::read_to_string("/proc/self/status")?);
    let bytes = |name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
        anyhow::Ok(value.context("the kernel does not tell")?.trim().parse::<usize>()? << 10)
    };
    let private = bytes("RssAnon:")?;
    let holdings = Holdings {
        remote_peers: remote.len(),
        // The listing has one of its own.
        descriptors: fs::read_dir("/proc/self/fd")?.count() - 1,
        queue_pairs,
        pinned,
        private,
        resident: private + bytes("RssShmem:")?,
    };
    println!("{}", serde_json::to_string(&holdings)?);
    meet()?;
    launcher.finalize();
    // Its peers on other nodes are gone, so the engine cannot end in order.
    std::process::exit(0)
}
