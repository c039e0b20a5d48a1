//! This process's place in its job: the launcher and the engine, which start once and stop once.

use std::sync::{Arc, OnceLock};

use ferrule_base::settings::{self, engine::STATS};
use ferrule_base::{JobId, log};
use ferrule_engine::{Card, Directory, Endpoint, Engine, Job, Members, Options};
use ferrule_pmi::Launcher;

use super::hang;
use crate::comm::{Comm, open_lobby};
use crate::error::Result;
use crate::{bail, error};

const CARD_KEY: &str = "ferrule-card";
const JOB_KEY: &str = "ferrule-job";

static LAUNCHER: OnceLock<Launcher> = OnceLock::new();
static PROCESS: OnceLock<Process> = OnceLock::new();

pub struct Process {
    pub engine: Engine,
    pub launcher: &'static Launcher,
    pub world: Comm,
    pub this: Comm,
}

impl Process {
    #[inline(always)]
    pub fn get() -> &'static Self {
        Self::started().expect("no MPI object exists before the library has started")
    }

    #[inline(always)]
    pub fn started() -> Option<&'static Self> {
        PROCESS.get()
    }

    /// The caller keeps other threads from calling this at the same time.
    pub fn start() -> Result<()> {
        if PROCESS.get().is_some() {
            return Ok(());
        }
        if LAUNCHER.get().is_some() {
            bail!(Other, "MPI failed to start earlier in this process, and cannot try again");
        }
        // First, because a launcher's library may start threads.
        let endpoint = Endpoint::bind();
        let launcher = Launcher::detect()?;
        let launcher = LAUNCHER.get_or_init(|| launcher);
        let rank = launcher.rank();
        log::start(rank);
        settings::check().map_err(|invalid| error!(Other, "{invalid}"))?;
        ferrule_collectives::Tuning::get()?;
        if rank == 0 {
            settings::misspelt().for_each(log::tell);
        }

        let endpoint = endpoint?;
        let job = meet(launcher, endpoint.card())?;
        // Where the launcher does not say, waiters find out from how long their yields take.
        let ranks_per_core = launcher.ranks_per_core().unwrap_or(1);
        let options = Options { ranks_per_core, on_stall: hang::on_stall, ..Options::default() };
        let engine = Engine::start(endpoint, Arc::clone(&job), rank, options)?;
        let everyone = Members::whole(&job);
        let world = Comm::predefined(&engine, everyone.clone(), rank, "MPI_COMM_WORLD");
        let this = Comm::predefined(&engine, everyone.select([rank]), 0, "MPI_COMM_SELF");
        hang::listen(launcher);
        open_lobby(&engine);
        PROCESS.get_or_init(|| Self { engine, launcher, world, this });
        Ok(())
    }

    pub fn stop(&self) -> Result<()> {
        super::background::stop();
        // Connections are lazy: until all ranks are here, one of them may still call us.
        if self.launcher.size() > 1 {
            self.engine.run_blocking(|| self.launcher.fence())?;
        }
        self.engine.finalize();
        if *STATS.get() {
            log::tell(self.engine.stats());
        }
        self.launcher.finalize();
        Ok(())
    }
}

/// Ends the whole job with `code`, and shows `message` to the user. It works at any time.
pub fn abort(code: i32, message: &str) -> ! {
    match LAUNCHER.get() {
        Some(launcher) => launcher.abort(code, message),
        None => {
            log::tell(message);
            std::process::exit(ferrule_pmi::exit_status(code).into())
        }
    }
}

/// Keeps the launcher from blaming this rank for what a peer's death makes it do.
pub fn note_lost_peer() {
    LAUNCHER.get().into_iter().for_each(Launcher::note_lost_peer);
}

/// Publishes our card, and learns the job's id.
fn meet(launcher: &'static Launcher, card: Card) -> Result<Arc<Job>> {
    let mut id = JobId::random();
    if launcher.size() > 1 {
        launcher.put(CARD_KEY, &card.to_string())?;
        if launcher.rank() == 0 {
            launcher.put(JOB_KEY, &hex::encode(id.0))?;
        }
        launcher.fence()?;
        if launcher.rank() != 0 {
            hex::decode_to_slice(launcher.get(0, JOB_KEY)?, &mut id.0)
                .map_err(|_| error!(Other, "rank 0 did not name the job; does it use Ferrule?"))?;
        }
    }
    Ok(Job::new(id, launcher.size(), Published(launcher)))
}

/// The cards of our own job, fetched from the launcher as they are needed.
struct Published(&'static Launcher);

impl Directory for Published {
    fn card(&self, rank: u32) -> Result<Card, String> {
        self.0.get(rank, CARD_KEY).map_err(|error| error.to_string())?.parse()
    }

    fn node_leader(&self, rank: u32) -> u32 {
        self.0.node_leader(rank)
    }
}
