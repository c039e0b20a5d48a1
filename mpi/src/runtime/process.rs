//! This process's place in its job: the launcher and the engine, which start once.

use std::sync::{Arc, OnceLock};

use ferrule_base::{explain, log, settings};
use ferrule_engine::{
    Card, Connector, ContextId, Directory, Engine, Job, Listener, Members, Options,
    TransportOptions,
};
use ferrule_pmi::Launcher;

use super::{barrier, crash, hang, profile};
use crate::comm::{Comm, open_lobby};
use crate::error::Result;
use crate::{bail, error};

static LAUNCHER: OnceLock<Launcher> = OnceLock::new();
static PROCESS: OnceLock<Process> = OnceLock::new();

pub struct Process {
    pub engine: Engine,
    pub launcher: &'static Launcher,
    pub world: Comm,
    pub this: Comm,
    pub barrier: ContextId,
    /// Our contact card, as the launcher passes it on.
    pub card: String,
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

    /// It waits for no other process. The caller keeps other threads from calling it meanwhile.
    pub fn start() -> Result<&'static Self> {
        if let Some(process) = PROCESS.get() {
            return Ok(process);
        }
        if LAUNCHER.get().is_some() {
            bail!(Other, "MPI failed to start earlier in this process, and cannot try again");
        }
        // First, because a launcher's library may start threads.
        let (listener, connector) = (Listener::bind(), Connector::new());
        let launcher = Launcher::detect()?;
        let launcher = LAUNCHER.get_or_init(|| launcher);
        let rank = launcher.rank();
        log::start(rank);
        crash::watch(launcher);
        ferrule_transports::check_settings().map_err(|invalid| error!(Other, "{invalid}"))?;
        ferrule_collectives::Tuning::check()?;
        if rank == 0 {
            settings::misspelt().for_each(log::tell);
        }

        let tolerates_failures = settings::launch::wants_ulfm();
        if tolerates_failures {
            launcher.tolerate_failures()?;
        }

        let listener = listener?;
        let suffix = if profile::is_wanted() { profile::CARD_SUFFIX } else { "" };
        let card = format!("{}{suffix}", listener.card());
        let job = Job::new(launcher.job(), launcher.size(), Published(launcher));
        // Where the launcher does not say, waiters find out from how long their yields take.
        let ranks_per_core = launcher.ranks_per_core().unwrap_or(1);
        let connector =
            connector.map_err(|cause| error!(Other, "cannot start: {}", explain(&cause)))?;
        let transports = TransportOptions {
            ranks_per_core,
            ranks_on_node: launcher.ranks_on_node(),
            job: Some(job.id()),
            ..Default::default()
        };
        let connector = connector.with_options(transports);
        let options = Options {
            tolerates_failures,
            launcher_ends_job: launcher.ends_job_at_failure(),
            unexpected_limit: unexpected_limit(launcher.ranks_on_node().unwrap_or(1)),
            on_stall: hang::on_stall,
            observer: profile::observer(),
            ..Options::default()
        };
        let engine = Engine::start(listener, connector, Arc::clone(&job), rank, options)?;
        let everyone = Members::whole(&job);
        let world = Comm::predefined(&engine, everyone.clone(), rank, "MPI_COMM_WORLD");
        let this = Comm::predefined(&engine, everyone.select([rank]), 0, "MPI_COMM_SELF");
        open_lobby(&engine);
        let barrier = barrier::open_context(&engine, everyone, rank);
        let process = PROCESS.get_or_init(|| Self { engine, launcher, world, this, barrier, card });
        process.world.enrol();
        process.this.enrol();
        crate::ulfm::table::start();
        process.engine.serve_in_background(crate::ulfm::table::read_notices);
        Ok(process)
    }
}

/// Unless the user has set it, the early messages of a node's ranks take a quarter of its memory at most.
fn unexpected_limit(ranks_on_node: u32) -> usize {
    let limit = settings::engine::UNEXPECTED_LIMIT.get().0;
    // SAFETY: it only reads a number.
    let [pages, page] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|it| unsafe { libc::sysconf(it) } as usize);
    let share = pages.saturating_mul(page) / 4 / ranks_on_node.max(1) as usize;
    if std::env::var_os("FERRULE_UNEXPECTED_LIMIT").is_some() { limit } else { limit.min(share) }
}

/// Ends the whole job with `code`, and shows `message` to the user. It works at any time.
pub fn abort(code: i32, message: &str) -> ! {
    profile::save_at_end(false);
    match LAUNCHER.get() {
        Some(launcher) => launcher.abort(code, message),
        None => {
            log::tell(message);
            std::process::exit(ferrule_pmi::exit_status(code).into())
        }
    }
}

/// Ends this process for an abort that the job may outlive. No exit handler runs, since one might call MPI.
pub fn exit_alone(code: i32) -> ! {
    LAUNCHER.get().into_iter().for_each(Launcher::note_abort);
    profile::save_at_end(false);
    // SAFETY: a null stream asks for all to be flushed, and `_exit` has no precondition.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(ferrule_pmi::exit_status(code).into())
    }
}

/// Keeps the launcher from blaming this rank for what a peer's death makes it do.
pub fn note_lost_peer() {
    LAUNCHER.get().into_iter().for_each(Launcher::note_lost_peer);
}

/// The cards of our own job, fetched from the launcher as they are needed.
struct Published(&'static Launcher);

impl Directory for Published {
    fn card(&self, rank: u32) -> Result<Card, String> {
        let card = self.0.card(rank).map_err(|error| error.to_string())?;
        card.trim_end_matches(profile::CARD_SUFFIX).parse()
    }

    fn node_leader(&self, rank: u32) -> u32 {
        self.0.node_leader(rank)
    }
}
