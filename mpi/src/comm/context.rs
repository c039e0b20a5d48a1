//! A communicator's matching context, and the names by which other processes know it.

use std::iter::repeat_n;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_engine::{ContextId, Engine, Slots};
use serde::{Deserialize, Serialize};

use crate::runtime::engine;
use crate::ulfm::table;

static SERIALS: AtomicU64 = AtomicU64::new(0);

/// What a process tells the others of a context that it has opened.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Name {
    pub slot: ContextId,
    /// A slot comes round again, but no other communicator of the process ever has this.
    pub serial: u64,
}

/// The names that the members of a group have for one communicator.
#[derive(Clone)]
pub(crate) struct Names {
    pub slots: Slots,
    /// The first member's. With that process, it names the communicator everywhere.
    pub serial: u64,
}

impl Names {
    /// For a context that every process opens at the same point of its start.
    pub fn all(name: Name) -> Self {
        Self { slots: Slots::Same(name.slot), serial: name.serial }
    }
}

impl FromIterator<Name> for Names {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let mut names = names.into_iter().peekable();
        let serial = names.peek().map_or(0, |first| first.serial);
        Self { slots: names.map(|name| name.slot).collect(), serial }
    }
}

/// The names of consecutive ranks, in constant size while they have the same slot.
#[derive(Serialize, Deserialize)]
pub(crate) struct Runs {
    serial: u64,
    /// Each slot, and how many ranks in a row have it.
    slots: Vec<(ContextId, u32)>,
}

impl Runs {
    pub fn of(Name { slot, serial }: Name) -> Self {
        Self { serial, slots: vec![(slot, 1)] }
    }

    pub fn merge(mut self, higher: Self) -> Self {
        for (slot, count) in higher.slots {
            match self.slots.last_mut() {
                Some((last, sum)) if *last == slot => *sum += count,
                _ => self.slots.push((slot, count)),
            }
        }
        self
    }

    pub fn into_names(self) -> Names {
        let slots = match self.slots[..] {
            [(slot, _)] => Slots::Same(slot),
            _ => self
                .slots
                .iter()
                .flat_map(|&(slot, count)| repeat_n(slot, count as usize))
                .collect(),
        };
        Names { slots, serial: self.serial }
    }
}

/// An open context of the engine's, which closes when this is dropped.
pub(crate) struct Context(Name);

impl Context {
    pub fn open() -> Self {
        Self::open_in(engine())
    }

    pub fn open_in(engine: &Engine) -> Self {
        let slot = engine.open_context();
        table::expect(slot);
        Self(Name { slot, serial: SERIALS.fetch_add(1, Relaxed) })
    }

    /// For the own side of the intercommunicator that this is for.
    pub fn open_local(&self) -> Self {
        let mut local = Self::open();
        local.0.serial = self.0.serial;
        local
    }

    #[inline(always)]
    pub fn name(&self) -> Name {
        self.0
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        table::cease_to_expect(self.0.slot);
        engine().close_context(self.0.slot);
    }
}
