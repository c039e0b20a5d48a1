//! The tags of collectives' messages, from -1000 down.
//!
//! Blocking calls all have one tag, since they never overlap and messages keep their order. Other
//! calls are numbered, as every rank makes them in the same order. An intercommunicator's tags
//! differ from an intracommunicator's, because it also uses its local group's context.

const FIRST: i32 = -1000;

/// A tag comes round again after this many calls of its class.
const CYCLE: u32 = 1 << 27;

/// Each has its own cycle, so a persistent request is not overtaken by short-lived calls.
#[derive(Clone, Copy)]
pub enum Class {
    Blocking,
    Nonblocking,
    Persistent,
    Comparison,
}

const CLASSES: u32 = 4;

pub struct Tags {
    is_inter: bool,
    used: [u32; CLASSES as usize],
}

impl Tags {
    pub fn new(is_inter: bool) -> Self {
        Self { is_inter, used: Default::default() }
    }

    #[inline]
    pub fn next(&mut self, class: Class) -> i32 {
        let used = &mut self.used[class as usize];
        if !matches!(class, Class::Blocking) {
            *used = (*used + 1) % CYCLE;
        }
        FIRST - ((*used * CLASSES + class as u32) * 2 + u32::from(self.is_inter)) as i32
    }
}
