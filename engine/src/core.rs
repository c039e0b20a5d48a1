//! The state behind the engine's lock, and one pass of progress over it.
//!
//! A transport is borrowed while it delivers a frame, so the `Protocol` never sends. It queues
//! frames and chores, which the `Core` sees to before the pass ends.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use ferrule_base::ProcessId;
use ferrule_transports::verbs::{Exposure, Remote};

use crate::connect::Mailbox;
use crate::context::{ContextId, Contexts};
use crate::lifecycle::Jobs;
use crate::matching::Matcher;
use crate::operation::Scheduler;
use crate::packet::{Control, Offer, Part};
use crate::peer::{PeerId, Peers};
use crate::request::{RequestId, Requests, Stage, Waiter};
use crate::send::Outgoing;
use crate::unexpected::{MessageId, Unexpected};
use crate::wire::Wire;
use crate::{Error, Pattern};

/// Work that needs a transport.
pub enum Chore {
    /// A receive has matched an offer of this length.
    Fetch(RequestId, usize, Offer),
    /// A receiver has asked for part of a send.
    Give(RequestId, Part, Option<u64>),
    /// A receiver wants to read part of a send by RDMA.
    Expose(RequestId, Part),
    /// A sender has let us.
    Read(RequestId, Part, Box<Remote>),
    Retire(Vec<Exposure>),
    CloseContext(ContextId),
    /// We need to know whether a peer lives.
    Dial(PeerId),
    /// A neighbour has sent the descriptor of this number.
    KeepSegment(PeerId, ContextId, u64),
}

pub struct Protocol {
    pub me: ProcessId,
    pub peers: Peers,
    pub jobs: Jobs,
    pub contexts: Contexts,
    pub matcher: Matcher<RequestId, MessageId>,
    pub requests: Requests,
    pub unexpected: Unexpected,
    /// The registrations behind offers that are out.
    pub exposures: HashMap<RequestId, Vec<Exposure>>,
    pub chores: VecDeque<Chore>,
    /// Links that have ended. They are closed after the chores, which may still name them.
    pub ended: Vec<(PeerId, io::Error)>,
    pub scheduler: Scheduler,
    /// Kept only to tell what a stalled probe waits for.
    pub failed_probe: Option<(ContextId, Pattern)>,
    /// Something happened that another thread may be asleep for.
    pub stirred: bool,
    pub kernel_copied: ferrule_transports::Traffic,
}

pub struct Core {
    pub protocol: Protocol,
    pub wire: Wire,
    pub mailbox: Arc<Mailbox>,
    /// Counts receives that might take a shortcut.
    pub shortcuts: u8,
    /// Threads that sleep, or are about to.
    pub sleepers: u32,
    /// One of them waits in the kernel for all.
    pub armed: bool,
    pub allows_verbs: bool,
    pub kernel_copy: bool,
}

impl Protocol {
    pub fn new(me: ProcessId, unexpected_limit: usize) -> Self {
        Self {
            me,
            peers: Peers::new(me),
            jobs: Jobs::default(),
            contexts: Contexts::default(),
            matcher: Matcher::new(),
            requests: Requests::default(),
            unexpected: Unexpected::new(unexpected_limit),
            exposures: HashMap::new(),
            chores: VecDeque::new(),
            ended: Vec::new(),
            scheduler: Scheduler::default(),
            failed_probe: None,
            stirred: false,
            kernel_copied: Default::default(),
        }
    }

    /// Queues an answer to a peer. Once it is out, it settles bytes of a request of ours, which
    /// keeps the program from leaving MPI while the peer still waits for it.
    pub fn notify(&mut self, peer: PeerId, control: Control, settles: Option<(RequestId, usize)>) {
        self.peers.add_to_backlog(peer).notices.push_back(Outgoing::Control { control, settles });
    }

    /// Counts bytes as moved or waived. The last ones complete the request.
    pub fn settle(&mut self, id: RequestId, bytes: usize) {
        let operation = &mut self.requests[id];
        operation.unsettled = operation.unsettled.saturating_sub(bytes);
        if operation.unsettled == 0 {
            self.complete(id);
        }
    }

    pub fn fail(&mut self, id: RequestId, error: Error) {
        self.requests[id].outcome.error = Some(error);
        self.complete(id);
    }

    pub fn cancelled(&mut self, id: RequestId) {
        self.requests[id].outcome.cancelled = true;
        self.complete(id);
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId) {
        let operation = &mut self.requests[id];
        let stage = std::mem::replace(&mut operation.stage, Stage::Done);
        self.stirred = true;
        if operation.waiter != Waiter::Caller
            || matches!(stage, Stage::Offered(..) | Stage::Fetching(_))
        {
            self.clean_up_after(id, stage);
        }
    }

    #[inline(never)]
    fn clean_up_after(&mut self, id: RequestId, stage: Stage) {
        if let Stage::Offered(peer, ..) | Stage::Fetching(peer) = stage {
            self.peers[peer].offers -= 1;
            if let Some(fetches) = &mut self.peers[peer].fetches {
                fetches.finished(id);
            }
            if !self.exposures.is_empty() {
                self.chores.extend(self.exposures.remove(&id).map(Chore::Retire));
            }
        }
        self.tell_waiter(id);
    }

    #[inline(never)]
    pub fn tell_waiter(&mut self, id: RequestId) {
        match self.requests[id].waiter {
            Waiter::Caller => {}
            Waiter::Detached => drop(self.requests.remove(id)),
            Waiter::Operation(waker) => self.scheduler.wake(waker),
        }
    }
}

impl Core {
    /// Whether anything moved.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        let mut moved = self.wire.poll(&mut self.protocol);
        if self.has_work() | !self.protocol.ended.is_empty() | self.mailbox.has_events() {
            moved |= self.attend();
        }
        self.protocol.stirred |= moved;
        moved
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.protocol.chores.is_empty() | !self.protocol.peers.backlog.is_empty()
    }

    /// Gets going what the caller has just started, without polling.
    #[inline(always)]
    pub fn kick(&mut self) {
        if !self.protocol.chores.is_empty() {
            self.attend();
        }
    }

    #[inline(never)]
    pub fn attend(&mut self) -> bool {
        let mut moved = self.do_chores();
        moved |= self.close_ended_links();
        if self.mailbox.has_events() {
            while let Some(event) = self.mailbox.next_event() {
                self.take_event(event);
                moved = true;
            }
        }
        let mut index = 0;
        while let Some(&peer) = self.protocol.peers.backlog.get(index) {
            moved |= self.flush(peer);
            if self.review(peer) {
                index += 1;
            } else {
                self.protocol.peers.backlog.swap_remove(index);
                self.protocol.peers.leave_backlog(peer);
                moved = true;
            }
        }
        moved
    }

    pub fn do_chores(&mut self) -> bool {
        let any = !self.protocol.chores.is_empty();
        while let Some(chore) = self.protocol.chores.pop_front() {
            match chore {
                Chore::Fetch(receive, len, offer) => self.fetch(receive, len, offer),
                Chore::Give(send, part, address) => self.give(send, part, address),
                Chore::Expose(send, part) => self.open_part(send, part),
                Chore::Read(send, part, remote) => self.read(send, part, *remote),
                Chore::Retire(all) => all.into_iter().for_each(|it| self.wire.verbs.retire(it)),
                Chore::CloseContext(id) => self.protocol.close_context(id),
                Chore::Dial(peer) => self.dial(peer),
                Chore::KeepSegment(peer, id, number) => self.keep_segment(peer, id, number),
            }
        }
        any
    }
}
