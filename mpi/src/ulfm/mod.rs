//! User-level failure mitigation: the calls by which a job goes on after some of its processes fail.
//!
//! They work in any job, but only one that [is fault tolerant](is_on) outlives a process.

mod entry;
pub(crate) mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_base::log;
use ferrule_ulfm::{Condition, Value};

use self::entry::{Entry, Key, Part, Sides};
use crate::comm::{Comm, Context, Names};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::request::future::{self, Polling, block_on, until};
use crate::request::{Cause, Request, Status, wait_until};
use crate::runtime::{self, Connections, engine, world};
use crate::{bail, error};

/// Whether the job goes on after a process has failed. `FERRULE_ULFM` turns that on.
pub fn is_on() -> bool {
    runtime::has_started() && engine().tolerates_failures()
}

/// What an agreement has decided. It is the same in every process that survives.
pub struct Agreed {
    /// The bitwise AND of the flags; on an intercommunicator, of the remote group's.
    pub flag: i32,
    /// Set if a process has failed, and some other had not acknowledged that.
    pub error: Option<Error>,
}

/// A communicator's hold on its entry in the table.
pub(crate) struct Enrolment {
    key: Key,
    is_revoked: Arc<AtomicBool>,
    is_settled: AtomicBool,
    connections: Connections,
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        table::remove(self.key, self.is_settled.load(Relaxed));
    }
}

impl Comm {
    /// Fails every operation on it, in all its processes, but for the calls of this module.
    pub fn revoke(&self) -> Result<()> {
        self.with_entry(|entry| entry.member.worsen(Condition::Revoked))
    }

    /// Whether this process has heard of a revoke.
    #[inline(always)]
    pub fn is_revoked(&self) -> bool {
        self.0.enrolment.get().is_some_and(|it| it.is_revoked.load(Relaxed))
    }

    /// The processes that this one knows to have failed. The group only grows, at its end.
    pub fn failed(&self) -> Result<Group> {
        engine().progress();
        self.with_entry(|entry| self.group_of(&entry.sides, entry.member.failed()))
    }

    /// Acknowledges the first `count` of [`Self::failed`], and returns all that are acknowledged.
    /// Those no longer suspend receives from any source, nor fail an agreement.
    pub fn acknowledge_failed(&self, count: usize) -> Result<Group> {
        self.with_entry(|Entry { member, sides, .. }| {
            let acknowledged = self.group_of(sides, member.acknowledge(count));
            acknowledged.members().iter().for_each(|it| engine().acknowledge(self.context(), it));
            acknowledged
        })
    }

    /// Waits for every process that lives.
    pub fn agree(&self, flag: i32) -> Result<Agreed> {
        Ok(block_on(self.agreement_on(flag)?))
    }

    /// The non-blocking form of [`Self::agree`]. `store` gets the flag.
    pub fn start_agree(
        &self,
        flag: i32,
        store: impl FnOnce(i32) + Send + 'static,
    ) -> Result<Request> {
        let agreement = self.agreement_on(flag)?;
        Ok(future::spawn(async move {
            let Agreed { flag, error } = agreement.await;
            store(flag);
            error.map_or(Ok(Status::default()), Err)
        }))
    }

    /// A communicator of the processes that live, in their old order. There is none if the remote
    /// group of an intercommunicator has no survivor.
    pub fn shrink(&self) -> Result<Option<Self>> {
        Ok(block_on(self.shrinking()?))
    }

    /// The non-blocking form of [`Self::shrink`]. `store` gets the communicator.
    pub fn start_shrink(&self, store: impl FnOnce(Self) + Send + 'static) -> Result<Request> {
        let shrinking = self.shrinking()?;
        Ok(future::spawn(async move {
            let nobody = || error!(ProcFailed, "every process of the remote group has failed");
            store(shrinking.await.ok_or_else(nobody)?);
            Ok(Status::default())
        }))
    }

    /// Ends its processes with `code`, and shows `message`. That is the whole job, unless the job is
    /// fault tolerant and either was spawned or has other processes.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        let is_member =
            |it| [self.members(), self.peers()].iter().any(|group| group.position(it).is_some());
        let is_whole = || world().members().iter().all(is_member) && !crate::dynamic::is_spawned();
        if !is_on() || is_whole() {
            runtime::abort(code, message);
        }
        log::tell(message);
        match self.with_entry(|entry| entry.member.worsen(Condition::Aborted(code))) {
            Ok(()) => wait_until(|| None),
            Err(_) => runtime::exit_alone(code),
        }
    }
}

impl Comm {
    fn with_entry<T>(&self, change: impl FnOnce(&mut Entry) -> T) -> Result<T> {
        let result = self.0.enrolment.get().and_then(|it| table::with(it.key, change));
        result.ok_or_else(|| error!(Comm, "comm is not created yet, or MPI has ended"))
    }

    fn group_of(&self, sides: &Sides, ranks: &[u32]) -> Group {
        Group::new(sides.members.select(ranks.iter().copied()), self.session().cloned())
    }

    /// Begins an agreement, to which the own group contributes `flag`.
    fn decision(
        &self,
        flag: i32,
        part: Option<Part>,
    ) -> Result<impl Future<Output = (Value<Part>, Sides)> + use<>> {
        let (number, sides) = self.with_entry(|Entry { member, sides, .. }| {
            let flags = [0, 1].map(|side| if side == sides.own { flag } else { !0 });
            (member.agree(flags, part), sides.clone())
        })?;
        let comm = self.clone();
        Ok(async move {
            // Others depend on it, so an abort does not end it.
            let decided = |Polling { waker, .. }: &Polling| {
                table::peek(sides.key(), |Entry { member, waiters, .. }| {
                    let decision = member.take_decision(number);
                    waiters.extend(waker.filter(|it| decision.is_none() && !waiters.contains(it)));
                    decision
                })?
            };
            let decision = until(decided).await;
            drop(comm);
            (decision, sides)
        })
    }

    fn agreement_on(&self, flag: i32) -> Result<impl Future<Output = Agreed> + use<>> {
        let (decision, is_inter) = (self.decision(flag, None)?, self.is_inter());
        Ok(async move {
            let (value, sides) = decision.await;
            let error = value.unacknowledged().map(|rank| {
                let process = sides.members.get(rank);
                error!(ProcFailed, "{process} has failed, and not every rank has acknowledged that")
            });
            Agreed { flag: value.flags[sides.own ^ usize::from(is_inter)], error }
        })
    }

    fn shrinking(&self) -> Result<impl Future<Output = Option<Self>> + use<>> {
        let context = Context::open();
        let local_context = self.is_inter().then(|| context.open_local());
        let part = [&context, local_context.as_ref().unwrap_or(&context)].map(Context::name);
        let (decision, parent) = (self.decision(0, Some(part))?, self.clone());
        Ok(async move {
            let (Value { parts, failed, .. }, sides) = decision.await;
            let survivors = |side, which: usize| {
                let lives = |(rank, _): &&_| sides.side_of(*rank) == side && !failed.contains(rank);
                let parts = parts.iter().filter(lives);
                let names: Names = parts.clone().map(|(_, part)| part[which]).collect();
                (sides.members.select(parts.map(|&(rank, _)| rank)), names)
            };
            let (peers, names) = survivors(sides.own ^ usize::from(parent.is_inter()), 0);
            if peers.is_empty() {
                return None;
            }
            let local = local_context.map(|context| {
                let (members, names) = survivors(sides.own, 1);
                Self::assemble(context, members, names, None)
            });
            let shrunk = Self::assemble(context, peers, names, local).heir_of(&parent);
            shrunk.enrol();
            Some(shrunk)
        })
    }

    /// For a communicator that has just been bound.
    pub(crate) fn enrol(&self) {
        let is_revoked = Arc::new(AtomicBool::new(false));
        let connections = Connections::to([self.members(), self.peers()]);
        let (key, is_settled) = (table::add(self, is_revoked.clone()), AtomicBool::new(false));
        self.0.enrolment.get_or_init(|| Enrolment { key, is_revoked, is_settled, connections });
    }

    /// The last step of a constructor. A failure or a revoke may have stopped the earlier ones in
    /// only some processes, and the others would then wait for those for ever.
    pub(crate) async fn establish(&self) -> Result<()> {
        self.enrol();
        if is_on() && self.decision(0, None)?.await.0.has_gone {
            bail!(
                ProcFailed,
                "a failure or a revoke has kept another rank from finishing this call"
            );
        }
        Ok(())
    }

    pub(crate) fn established(self) -> Result<Self> {
        block_on(self.establish()).map(|()| self)
    }

    /// Whether this process may outlive another of the communicator's.
    pub(crate) fn may_lose_members(&self) -> bool {
        is_on() || self.0.enrolment.get().is_some_and(|it| !it.connections.is_empty())
    }

    #[inline(always)]
    pub(crate) fn check_not_revoked(&self) -> Result<()> {
        if self.is_revoked() { Err(revoked()) } else { Ok(()) }
    }

    /// Runs `barriers`, after which the communicator joins no jobs, and nobody needs it.
    pub(crate) fn disconnect_by(&self, barriers: impl FnOnce() -> Result<()>) -> Result<()> {
        let enrolment = self.0.enrolment.get();
        enrolment.inspect(|it| it.connections.disconnect());
        barriers().inspect(|()| _ = enrolment.inspect(|it| it.is_settled.store(true, Relaxed)))
    }
}

#[cold]
fn revoked() -> Error {
    Cause::Revoked.into()
}

/// From now on this process hears of every failure in its job.
pub(crate) fn monitor_world() {
    world().0.enrolment.get().into_iter().for_each(|it| table::monitor_world(it.key));
}

/// Waits until every process of the job has called it too, or has failed.
pub(crate) fn close_world() -> Result<()> {
    let key = world().with_entry(|entry| {
        entry.member.close();
        entry.sides.key()
    })?;
    wait_until(|| table::peek(key, |entry| entry.member.is_closed()).unwrap_or(true).then_some(()));
    Ok(())
}
