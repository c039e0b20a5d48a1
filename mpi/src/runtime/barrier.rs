//! Where all ranks of the world model wait for each other: at its start and at its end.
//!
//! A rank may be hours late for either. Slurm's PMIx gives up on a fence after five minutes, and most
//! launchers' fences need a thread of their own if messages are to keep moving. So except under our
//! own launcher, ranks wait for each other over their own links, in a binomial tree.

use ferrule_datatype::Buffer;
use ferrule_engine::{Binding, ContextId, Engine, Members, Pattern, SendMode, Slots};

use super::await_card;
use super::process::Process;
use crate::error::Result;

/// Not one of the library's own tags, which fail at the loss of any rank. Those that the last barrier
/// has released may exit while others still wait, and only a neighbour in the tree matters.
const TAG: i32 = 0;

/// The context of the barriers. Every process opens it at the same point of its start.
pub fn open_context(engine: &Engine, world: Members, my_rank: u32) -> ContextId {
    let id = engine.open_context();
    engine.bind_context(id, Binding { my_rank, peers: world, slots: Slots::Same(id) });
    engine.name_context(id, "MPI_COMM_WORLD");
    id
}

/// The cards of all ranks, for the sessions that come after a launcher has hung up.
pub struct Cards(Vec<u8>);

impl Cards {
    pub fn learn(self, process: &Process) -> Result<()> {
        for introduction in postcard::from_bytes::<Vec<&[u8]>>(&self.0)? {
            process.engine.decode_members(introduction)?;
        }
        Ok(())
    }
}

/// Afterwards the launcher has every rank's card.
pub fn at_init(process: &Process) -> Result<()> {
    let Process { engine, launcher, card, .. } = process;
    if launcher.size() > 1 && launcher.needs_barrier() {
        through_tree(process, Vec::new())?;
    }
    // Only a session can have messages that need to move meanwhile.
    match super::users::has_session() {
        true => Ok(engine.run_blocking(|| launcher.fence(card))?),
        false => Ok(launcher.fence(card)?),
    }
}

/// Connections are lazy: until all ranks are here, one of them may still call us.
pub fn at_finalize(process: &Process) -> Result<Option<Cards>> {
    let Process { engine, launcher, this, .. } = process;
    if launcher.size() == 1 {
        return Ok(None);
    }
    if engine.tolerates_failures() {
        return crate::ulfm::close_world().map(|()| None);
    }
    if let Some(barrier) = launcher.start_barrier().transpose()? {
        engine.wait_on(barrier.descriptor(), || barrier.test())?;
        return Ok(None);
    }
    if launcher.can_resume() {
        return through_tree(process, Vec::new()).map(|_| None);
    }
    through_tree(process, vec![this.members().encode()?]).map(|all| Some(Cards(all)))
}

/// Gathers every rank's `parts` at rank 0, and returns the whole list as that rank has encoded it.
fn through_tree(process: &Process, mut parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
    let (rank, size) = (process.world.rank(), process.world.size());
    let children = (0..rank.trailing_zeros()).map(|bit| rank + (1 << bit));
    let children = Vec::from_iter(children.take_while(|&child| child < size));
    for &child in &children {
        let theirs = receive(process, child)?;
        parts.extend(postcard::from_bytes::<Vec<Vec<u8>>>(&theirs)?);
    }
    let mut all = postcard::to_stdvec(&parts)?;
    if rank > 0 {
        let parent = rank & (rank - 1);
        await_card(process.world.members(), parent)?;
        send(process, parent, &all)?;
        all = receive(process, parent)?;
    }
    for &child in children.iter().rev() {
        send(process, child, &all)?;
    }
    Ok(all)
}

fn send(Process { engine, barrier, .. }: &Process, rank: u32, bytes: &[u8]) -> Result<()> {
    // SAFETY: the send only reads `bytes`, and is over when the call returns.
    let message = unsafe { Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()) };
    Ok(engine.send(*barrier, rank, TAG, message, SendMode::Standard)?)
}

fn receive(Process { engine, barrier, .. }: &Process, rank: u32) -> Result<Vec<u8>> {
    let pattern = Pattern { source: Some(rank), tag: Some(TAG) };
    let (message, envelope) = engine.wait_until(|| engine.claim(*barrier, pattern).transpose())?;
    let mut bytes = vec![0; envelope.len];
    // SAFETY: `bytes` is left alone until the receive has been waited for.
    let room = unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) };
    engine.wait(engine.start_receive_claimed(message, room)).into_result()?;
    Ok(bytes)
}
