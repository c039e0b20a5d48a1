//! Every communicator's [`Entry`], and the operation that hands them the engine's notices.
//!
//! Where failures are tolerated, that is also done while the program computes, so no rank holds up a
//! revoke or the news of a failure for long. The table owns no communicator, and so never runs a
//! callback of the program's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ferrule_base::ProcessId;
use ferrule_engine::{ContextId, Notice};
use ferrule_ulfm::{Condition, Message};
use parking_lot::Mutex;

use super::entry::{Entry, Key, Mail, Sides};
use crate::comm::Comm;
use crate::request::{Cause, Operation, Waker};
use crate::runtime::engine;

static TABLE: Mutex<Table> = Mutex::new(Table {
    entries: BTreeMap::new(),
    expected: BTreeMap::new(),
    changed: BTreeSet::new(),
    aborted: BTreeSet::new(),
    monitors_world: false,
    reader: None,
});

struct Table {
    entries: BTreeMap<Key, Entry>,
    /// By slot, the mail for communicators that are still being created, with its senders.
    expected: BTreeMap<u32, Vec<(ProcessId, Mail)>>,
    /// The entries that have yet to advance.
    changed: BTreeSet<Key>,
    aborted: BTreeSet<Key>,
    /// So every failure in our own job is heard of.
    monitors_world: bool,
    reader: Option<Waker>,
}

struct Reader;

impl Operation for Reader {
    type Output = ();

    fn poll(&mut self, _: Option<Waker>) -> Option<()> {
        read_notices();
        None
    }

    fn abort(&mut self, _: Cause) {}
}

/// It also acts on deadlines. Returns whether there were any notices.
pub fn read_notices() -> bool {
    let mut table = TABLE.lock();
    let had_notices = table.advance();
    let exits = table.aborted.iter().filter_map(|it| table.entries.get(it)?.exit_if_aborted());
    let due = exits.chain(engine().break_overdue()).min();
    table.reader.zip(due).inspect(|&(reader, time)| engine().wake_at(reader, time));
    had_notices
}

pub fn start() {
    TABLE.lock().reader = Some(engine().spawn(Reader));
}

/// Keeps the mail for a context that has just been opened.
pub fn expect(slot: ContextId) {
    TABLE.lock().expected.insert(slot.0, Vec::new());
}

pub fn cease_to_expect(slot: ContextId) {
    TABLE.lock().deliver_kept(slot);
}

/// For a communicator that has just been bound.
pub fn add(comm: &Comm, is_revoked: Arc<AtomicBool>) -> Key {
    let (sides, own_job) = (Sides::of(comm), engine().id().job);
    let spans_jobs = sides.members.jobs().iter().any(|(job, _)| *job != own_job);
    let (key, mut table) = (sides.key(), TABLE.lock());
    let mut entry = Entry::new(sides, comm.context(), is_revoked);
    let is_predefined = table.reader.is_none();
    if engine().tolerates_failures() && !is_predefined && (spans_jobs || !table.monitors_world) {
        entry.member.monitor();
    }
    table.entries.insert(key, entry);
    table.changed.insert(key);
    table.deliver_kept(comm.context());
    table.deliver_kept(comm.local().context());
    table.advance();
    key
}

/// For when every rank of the world can be called.
pub fn monitor_world(key: Key) {
    TABLE.lock().monitors_world = true;
    with(key, |entry| entry.member.monitor());
}

/// For a communicator that is dropped. `is_settled` says that all its ranks have finished with it.
pub fn remove(key: Key, is_settled: bool) {
    let table = &mut *TABLE.lock();
    let Some(entry) = table.entries.get_mut(&key) else { return };
    entry.context = None;
    if !is_settled && (engine().tolerates_failures() || entry.member.has_history()) {
        entry.member.close();
        table.changed.insert(key);
        table.advance();
    } else {
        table.entries.remove(&key).into_iter().for_each(Entry::leave);
    }
}

/// At the end of MPI.
pub fn clear() {
    std::mem::take(&mut TABLE.lock().entries).into_values().for_each(Entry::leave);
}

/// Looks at an entry, which is not told of anything.
pub fn peek<T>(key: Key, look: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    TABLE.lock().entries.get_mut(&key).map(look)
}

/// Changes an entry, which has heard all that the engine has. `None` after the end of MPI.
pub fn with<T>(key: Key, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    let mut table = TABLE.lock();
    table.advance();
    let result = table.entries.get_mut(&key).map(change);
    table.changed.insert(key);
    table.advance();
    result
}

impl Table {
    /// Whether there were any notices.
    fn advance(&mut self) -> bool {
        let notices = engine().take_notices(self.reader);
        let had_notices = !notices.is_empty();
        notices.into_iter().for_each(|notice| self.read(notice));
        while let Some(key) = self.changed.pop_first() {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.advance();
            if matches!(entry.member.condition(), Condition::Aborted(_)) {
                self.aborted.insert(key);
                self.reader.inspect(|&reader| engine().wake(reader));
            } else if entry.context.is_none() && entry.member.is_closed() {
                self.entries.remove(&key).into_iter().for_each(Entry::leave);
            }
            engine().notify();
        }
        had_notices
    }

    fn read(&mut self, notice: Notice) {
        if let Notice::Mail(sender, bytes) = &notice {
            // The handshake has made sure that both ends have the same wire version.
            return postcard::from_bytes(bytes)
                .into_iter()
                .for_each(|it| self.deliver(*sender, it));
        }
        for (&key, entry) in &mut self.entries {
            match notice {
                Notice::Lost(process) => entry.lose(process),
                Notice::Exited(process) => entry.note_gone(process),
                Notice::LostWithJob(process) => entry.lose_job(process.job),
                Notice::Broken(id) if entry.context == Some(id) => {
                    entry.member.worsen(Condition::Broken);
                }
                _ => continue,
            }
            self.changed.insert(key);
        }
    }

    fn deliver(&mut self, sender: ProcessId, mail: Mail) {
        if let Some(entry) = self.entries.get_mut(&mail.key) {
            entry.member.receive(mail.from, mail.message);
            self.changed.insert(mail.key);
        } else if matches!(mail.message, Message::Gone) {
        } else if let Some(kept) = self.expected.get_mut(&mail.slot.0) {
            kept.push((sender, mail));
        } else {
            let answer = Mail { from: mail.to, to: mail.from, message: Message::Gone, ..mail };
            engine().answer_mail(sender, &answer.encode());
        }
    }

    fn deliver_kept(&mut self, slot: ContextId) {
        for (sender, mail) in self.expected.remove(&slot.0).unwrap_or_default() {
            self.deliver(sender, mail);
        }
    }
}
