//! Moves a message between the GPUs of one node, by CUDA IPC.
//!
//! The receiver maps the sender's memory and has its GPU copy. Data that is scattered or cannot be
//! exported is first *staged*, a block at a time, in the sender's own GPU buffer. Whatever is refused
//! on the way falls back to a CTS.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use ferrule_base::counters::{Counter, Counters};
use ferrule_base::settings::cuda::{CUDA_EAGER_LIMIT, CUDA_IPC};
use ferrule_cuda::ipc::{self, Export};
use ferrule_cuda::kernels::Direction;
use ferrule_cuda::{Block, Context, Lane, Pending};
use ferrule_datatype::OnGpu;

use super::{Steps, send_fin};
use crate::ids::EndpointId;
use crate::packet::{Control, Offer, Part};

/// A peer has at most so many of the longest blocks: one that is filled while others are emptied.
const BLOCKS_PER_PEER: usize = 3;

/// After so many failures to map a peer's memory with no success between, we no longer try.
const MOST_REFUSALS: u8 = 3;

/// A GPU wakes nobody, so a sleeper looks at its copies this often.
const POLL_PERIOD: Duration = Duration::from_micros(200);

enum Purpose {
    /// From the sender's own buffer.
    Fetch,
    /// From its block.
    Take,
    /// To our block.
    Stage(Box<Export>),
}

/// What is under way with one peer.
#[derive(Default)]
struct Peer {
    /// In the order of their starts. Before the blocks, so that they are waited for first.
    copies: VecDeque<(Pending, Part, Purpose)>,
    blocks: Vec<(Part, Block)>,
    /// What it has asked for, and there has been no block for yet.
    unstaged: VecDeque<Part>,
    refusals: u8,
}

#[derive(Default)]
pub struct GpuCopies {
    peers: HashMap<EndpointId, Peer>,
    received: u64,
    staged: u64,
}

impl GpuCopies {
    /// False for a process that has never had such a message.
    #[inline(always)]
    pub fn are_in_use(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn are_under_way(&self) -> bool {
        self.peers.values().any(|peer| !peer.copies.is_empty())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.are_under_way().then(|| Instant::now() + POLL_PERIOD)
    }

    pub fn count(&self, counters: &mut Counters) {
        counters[Counter::CudaIpcReceived] = self.received;
        counters[Counter::CudaStaged] = self.staged;
    }

    pub(super) fn forget(&mut self, id: EndpointId) {
        self.peers.remove(&id);
    }

    /// Frees the block of a part that the receiver is done with, if it has one. Whether it had.
    pub(super) fn release(&mut self, id: EndpointId, part: Part) -> bool {
        let Some(Peer { copies, blocks, .. }) = self.peers.get_mut(&id) else { return false };
        let is_it = |other: &Part| (other.send, other.range()) == (part.send, part.range());
        let is_filled = !copies.iter().any(|it| matches!(it.2, Purpose::Stage(_)) && is_it(&it.1));
        blocks.extract_if(.., |(other, _)| is_filled && is_it(other)).count() > 0
    }
}

/// What the RTS of a message to a neighbour offers.
pub(super) fn offer(data: OnGpu, len: usize) -> Offer {
    if !CUDA_IPC.get() || len <= CUDA_EAGER_LIMIT.get().0 {
        return Offer::Nothing;
    }
    let export = data.first_in_allocation().and_then(|first| ipc::export(data.allocation(), first));
    export.map_or(Offer::Staging, |export| Offer::Export(export.into()))
}

impl Steps<'_> {
    fn peer(&mut self) -> &mut Peer {
        self.state.gpu.peers.entry(self.id).or_default()
    }

    /// Receiver: starts on a message whose RTS has no key.
    pub(super) fn fetch_between_gpus(&mut self, whole: Part, offer: Offer) {
        let is_on_gpu = self.requests.buffer(whole.receive).on_gpu().is_some();
        match offer {
            _ if !is_on_gpu || self.peer().refusals == MOST_REFUSALS => self.send_cts(whole, None),
            Offer::Export(export) => self.copy_from(whole, &export, Purpose::Fetch),
            Offer::Staging => self.endpoint.reply(Control::Stage(whole), None),
            Offer::Nothing | Offer::Key(_) => self.send_cts(whole, None),
        }
    }

    /// Receiver: takes a part that the sender has staged.
    pub fn take_staged(&mut self, part: Part, export: &Export) {
        self.copy_from(part, export, Purpose::Take);
    }

    fn copy_from(&mut self, part: Part, export: &Export, purpose: Purpose) {
        let room = self.requests.buffer(part.receive).on_gpu();
        let copy = room.and_then(|room| start_copy_from(export, room.part(part.range()), part.len));
        let peer = self.peer();
        peer.refusals = if copy.is_some() { 0 } else { MOST_REFUSALS.min(peer.refusals + 1) };
        match copy {
            Some(copy) => peer.copies.push_back((copy, part, purpose)),
            None => self.send_cts(part, None),
        }
    }

    /// Sender: the receiver wants a part staged.
    pub fn answer_stage(&mut self, part: Part) {
        self.peer().unstaged.push_back(part);
    }

    /// Sender: the receiver has taken a part. `None` if that was never staged.
    pub fn receive_taken(&mut self, part: Part) -> Option<()> {
        self.state.gpu.release(self.id, part).then(|| self.requests.settle(part.send, part.len))
    }

    /// Follows up the copies that are over, and starts those that had to wait. Whether any is under way.
    #[inline(never)]
    pub fn advance_gpu_copies(&mut self, moved: &mut bool) -> bool {
        if !self.state.gpu.peers.contains_key(&self.id) {
            return false;
        }
        while let Some((mut copy, part, purpose)) =
            self.peer().copies.pop_front_if(|it| it.0.poll().is_some())
        {
            self.follow_up(part, purpose, copy.wait());
            *moved = true;
        }
        while self.stage_next() {
            *moved = true;
        }
        !self.peer().copies.is_empty()
    }

    fn follow_up(&mut self, part: Part, purpose: Purpose, outcome: ferrule_cuda::Result<()>) {
        let ours = if matches!(purpose, Purpose::Stage(_)) { part.send } else { part.receive };
        // Only a peer that has broken the protocol can have ended it meanwhile.
        if !self.requests.holds(ours, self.id, part) {
            return;
        }
        match purpose {
            Purpose::Stage(export) if outcome.is_ok() => {
                self.state.gpu.staged += part.len as u64;
                return self.endpoint.reply(Control::Staged(part, export), None);
            }
            Purpose::Stage(_) => return self.answer_cts(part, None),
            Purpose::Fetch => send_fin(self.endpoint, part.receive, part.send, part.len),
            Purpose::Take => self.endpoint.reply(Control::Taken(part), Some((ours, part.len))),
        }
        self.state.gpu.received += part.len as u64;
        self.requests.buffer(ours).on_gpu().inspect(|room| room.note(outcome));
    }

    /// Whether it has dealt with anything.
    fn stage_next(&mut self) -> bool {
        let (most, peer) = (Context::longest_block(), self.peer());
        let held: usize = peer.blocks.iter().map(|(part, _)| part.len).sum();
        let Some(&wanted) = peer.unstaged.front() else { return false };
        let part = Part { len: wanted.len.min(most), ..wanted };
        if held + part.len > BLOCKS_PER_PEER * most {
            return false;
        }
        let is_sound = self.requests.holds(part.send, self.id, part);
        let data = is_sound.then(|| self.requests.buffer(part.send).on_gpu()).flatten();
        let staged = data.and_then(|data| start_staging(data.part(part.range()), part.len));
        let peer = self.peer();
        match staged {
            Some((copy, block, export)) => {
                peer.copies.push_back((copy, part, Purpose::Stage(export.into())));
                peer.blocks.push((part, block));
                peer.unstaged[0] =
                    Part { offset: part.range().end, len: wanted.len - part.len, ..part };
                peer.unstaged.pop_front_if(|rest| rest.len == 0);
            }
            None if held > 0 => return false,
            // Blocks that other peers hold may not come back before this one has its message.
            None => {
                peer.unstaged.pop_front();
                if is_sound {
                    self.answer_cts(wanted, None);
                }
            }
        }
        true
    }
}

fn start_copy_from(export: &Export, room: OnGpu, len: usize) -> Option<Pending> {
    let (address, mapping) = ipc::import(room.context(), export, len)?;
    let mut queue = room.context().queue(Lane::Background).ok()?;
    queue.keep(mapping);
    // SAFETY: that many bytes are mapped, and their owner leaves them alone until we answer.
    unsafe { room.start(&mut queue, Direction::Unpack, address) }.ok()?;
    queue.submit().ok()
}

fn start_staging(data: OnGpu, len: usize) -> Option<(Pending, Block, Export)> {
    let block = data.context().block(len)?;
    let export = ipc::export(block.allocation(), block.address())?;
    let mut queue = data.context().queue(Lane::Background).ok()?;
    // SAFETY: the block has room, and outlives the copy.
    unsafe { data.start(&mut queue, Direction::Pack, block.address()) }.ok()?;
    Some((queue.submit().ok()?, block, export))
}
