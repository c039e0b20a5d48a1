//! Collectives on values that can be serialised, and whose sizes the receivers do not know.
//!
//! Each value first travels as a *note* of fixed size: its length, and its first bytes. Only if
//! one does not fit is there a second round. Gathering them is an agreement.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Call, Collective, Data};
use crate::comm::Comm;
use crate::error::Result;
use crate::{agreement, bail};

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
        let copy = postcard::to_stdvec(value).and_then(|bytes| postcard::from_bytes(&bytes));
        agreement::gather(self, copy.map_err(Into::into))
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
}
