//! Collectives on values that can be serialised, and whose sizes the receivers do not know.
//!
//! Each value first travels as a *note* of fixed size: its length, and its first bytes. Only if
//! one does not fit is there a second round.

use std::marker::PhantomData;
use std::sync::Arc;

use ferrule_collectives::Operation;
use ferrule_datatype::Buffer;
use ferrule_engine::Lock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Call, Collective, Data};
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;

const NOTE_BYTES: usize = 32;
const LEN_BYTES: usize = size_of::<u64>();

fn note(bytes: &[u8]) -> [u8; NOTE_BYTES] {
    let mut note = [0; NOTE_BYTES];
    let (len, first) = note.split_at_mut(LEN_BYTES);
    len.copy_from_slice(&(bytes.len() as u64).to_le_bytes());
    first.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    note
}

fn lens(notes: &[u8]) -> impl Iterator<Item = usize> {
    let lens = notes.chunks(NOTE_BYTES).filter_map(<[u8]>::first_chunk);
    lens.map(|len| u64::from_le_bytes(*len) as usize)
}

fn all_fit(notes: &[u8]) -> bool {
    lens(notes).all(|len| len <= NOTE_BYTES - LEN_BYTES)
}

fn read_notes<T: DeserializeOwned>(notes: &[u8]) -> Result<Vec<T>> {
    notes.chunks(NOTE_BYTES).map(|note| Ok(postcard::from_bytes(&note[LEN_BYTES..])?)).collect()
}

/// Room for the values that `notes` announce.
fn room_for(notes: &[u8]) -> Result<Vec<u8>> {
    let (len, mut room) = (lens(notes).fold(0, usize::saturating_add), Vec::new());
    if room.try_reserve_exact(len).is_err() {
        bail!(NotSame, "another process announced {len} bytes; is it in the same call?");
    }
    room.resize(len, 0);
    Ok(room)
}

fn read_all<T: DeserializeOwned>(notes: &[u8], mut bytes: &[u8]) -> Result<Vec<T>> {
    let read = |len| Ok(postcard::from_bytes(bytes.split_off(..len).unwrap_or_default())?);
    lens(notes).map(read).collect()
}

impl Comm {
    /// The value that `root` passes, within this process's own group. The others pass `None`.
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(
        &self,
        root: u32,
        value: Option<T>,
    ) -> Result<T> {
        let mut bytes = value.map_or(Ok(Vec::new()), |value| postcard::to_stdvec(&value))?;
        let mut note = note(&bytes);
        self.local().broadcast(root, &mut note)?;
        if all_fit(&note) {
            return Ok(postcard::from_bytes(&note[LEN_BYTES..])?);
        }
        if self.rank() != root {
            bytes = room_for(&note)?;
        }
        self.local().broadcast(root, &mut bytes)?;
        Ok(postcard::from_bytes(&bytes)?)
    }

    /// Every peer's value, by rank. On an intercommunicator, those of the remote group.
    pub fn allgather_value<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let bytes = postcard::to_stdvec(value)?;
        let notes = self.allgather(&note(&bytes))?;
        // Neither side of an intercommunicator knows whether all of its own values fit.
        if all_fit(&notes) && !self.is_inter() {
            return read_notes(&notes);
        }
        let mut all = room_for(&notes)?;
        self.run_on_blocks(Call::new(Collective::Allgatherv), &bytes, &mut all, |mine, all| {
            (mine.into(), Data::divided(all, lens(&notes)))
        })?;
        read_all(&notes, &all)
    }

    /// Sends each peer its value, and returns theirs.
    pub(crate) fn alltoall_value<T: Serialize + DeserializeOwned>(
        &self,
        values: &[T],
    ) -> Result<Vec<T>> {
        let blocks = values.iter().map(postcard::to_stdvec).collect::<Result<Vec<_>, _>>()?;
        let notes = self.alltoall(&Vec::from_iter(blocks.iter().flat_map(|bytes| note(bytes))))?;
        let mut all = room_for(&notes)?;
        let call = Call::new(Collective::Alltoallv);
        self.run_on_blocks(call, &blocks.concat(), &mut all, |ours, theirs| {
            (Data::divided(ours, blocks.iter().map(Vec::len)), Data::divided(theirs, lens(&notes)))
        })?;
        read_all(&notes, &all)
    }

    /// The non-blocking form of [`Self::allgather_value`], for a value that fits a note.
    pub(crate) fn start_allgather_value<T: Serialize>(&self, value: &T) -> Result<Gathering<T>> {
        let note = note(&postcard::to_stdvec(value)?);
        assert!(all_fit(&note), "the value is too long to gather in the background");
        let mut notes = note.repeat(1 + self.peer_count() as usize);
        // SAFETY: the operation owns the vector, which is not looked at until the run has ended.
        let all = unsafe { Buffer::contiguous(notes.as_mut_ptr(), notes.len()) };
        let (input, output) =
            (all.part(0, NOTE_BYTES), all.part(NOTE_BYTES, all.len() - NOTE_BYTES));
        let call =
            Call { input: input.into(), output: output.into(), ..Call::new(Collective::Allgather) };
        let owned = Arc::new((self.clone(), Lock::new(notes)));
        let operation = self.collectives()?.start(call, owned.clone())?;
        Ok(Gathering { operation, owned, values: PhantomData })
    }
}

/// An allgather that is under way.
pub(crate) struct Gathering<T> {
    operation: Operation,
    /// Our note, and then the peers'.
    owned: Arc<(Comm, Lock<Vec<u8>>)>,
    values: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Gathering<T> {
    /// The values, once. It makes no progress.
    pub(crate) fn poll(&mut self) -> Option<Result<Vec<T>>> {
        let result = self.operation.poll()?.map_err(Into::into);
        Some(result.and_then(|()| read_notes(&self.owned.1.lock()[NOTE_BYTES..])))
    }
}
