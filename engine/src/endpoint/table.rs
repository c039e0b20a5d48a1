//! The one table of endpoints.
//!
//! Invariant: an endpoint that has something to send, or whose link may have to change, is in the
//! backlog, and no message can jump its queue.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use ferrule_base::ProcessId;
use ferrule_transports::LinkId;
use slab::Slab;

use super::state::Endpoint;
use crate::ids::{EndpointId, SELF};

struct Entry {
    endpoint: Endpoint,
    is_in_backlog: bool,
}

pub struct Endpoints {
    entries: Slab<Entry>,
    by_process: HashMap<ProcessId, EndpointId>,
    backlog: Vec<EndpointId>,
}

impl Endpoints {
    pub fn new(me: ProcessId) -> Self {
        let mut all =
            Self { entries: Slab::new(), by_process: HashMap::new(), backlog: Vec::new() };
        let own = all.find_or_add(me);
        all[own].add_route();
        all
    }

    pub fn me(&self) -> ProcessId {
        self[SELF].process()
    }

    pub fn find(&self, process: ProcessId) -> Option<EndpointId> {
        self.by_process.get(&process).copied()
    }

    pub fn find_or_add(&mut self, process: ProcessId) -> EndpointId {
        *self.by_process.entry(process).or_insert_with(|| {
            let entry = Entry { endpoint: Endpoint::new(process), is_in_backlog: false };
            LinkId(self.entries.insert(entry) as u32)
        })
    }

    /// Those of other processes.
    pub fn iter(&self) -> impl Iterator<Item = (EndpointId, &Endpoint)> {
        self.entries.iter().skip(1).map(|(index, entry)| (LinkId(index as u32), &entry.endpoint))
    }

    /// Has the next pass look at an endpoint, which the caller is about to change.
    pub fn add_to_backlog(&mut self, id: EndpointId) -> &mut Endpoint {
        let entry = &mut self.entries[id.index()];
        entry.endpoint.stop_direct();
        if id != SELF && !std::mem::replace(&mut entry.is_in_backlog, true) {
            self.backlog.push(id);
        }
        &mut entry.endpoint
    }

    /// Changes each endpoint that is `wanted`, as [`Self::add_to_backlog`] allows.
    pub fn update(&mut self, wanted: impl Fn(&Endpoint) -> bool, change: impl Fn(&mut Endpoint)) {
        for id in Vec::from_iter(self.iter().filter(|(_, it)| wanted(it)).map(|(id, _)| id)) {
            change(self.add_to_backlog(id));
        }
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn in_backlog(&self, position: usize) -> Option<EndpointId> {
        self.backlog.get(position).copied()
    }

    /// The last one takes its position. The endpoint itself goes too, if nothing needs it.
    pub fn leave_backlog(&mut self, position: usize) {
        let index = self.backlog.swap_remove(position).index();
        self.entries[index].is_in_backlog = false;
        if self.entries[index].endpoint.is_unneeded() {
            self.by_process.remove(&self.entries.remove(index).endpoint.process());
        }
    }

    /// Ends an [`Endpoint::hold`].
    pub fn release(&mut self, id: EndpointId) {
        self[id].release();
        if self[id].is_unneeded() {
            self.add_to_backlog(id);
        }
    }
}

impl Index<EndpointId> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.entries[id.index()].endpoint
    }
}

impl IndexMut<EndpointId> for Endpoints {
    #[inline(always)]
    fn index_mut(&mut self, id: EndpointId) -> &mut Endpoint {
        &mut self.entries[id.index()].endpoint
    }
}
