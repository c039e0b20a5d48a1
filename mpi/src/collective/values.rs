//! Collectives on values that can be serialised, and whose sizes the receivers do not know.
//!
//! A value is first broadcast as a *note* of fixed size: its length, and its first bytes. Only if
//! it does not fit is there a second round. Gathering values is an agreement.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::comm::Comm;
use crate::error::Result;
use crate::request::future::block_on;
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

fn announced(note: &[u8; NOTE_BYTES]) -> usize {
    u64::from_le_bytes(*note.first_chunk().expect("a note has a length")) as usize
}

fn room_for(len: usize) -> Result<Vec<u8>> {
    let mut room = Vec::new();
    if room.try_reserve_exact(len).is_err() {
        bail!(NotSame, "another process announced {len} bytes; is it in the same call?");
    }
    room.resize(len, 0);
    Ok(room)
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
        if announced(&note) <= NOTE_BYTES - LEN_BYTES {
            return Ok(postcard::from_bytes(&note[LEN_BYTES..])?);
        }
        if self.rank() != root {
            bytes = room_for(announced(&note))?;
        }
        self.local().broadcast(root, &mut bytes)?;
        Ok(postcard::from_bytes(&bytes)?)
    }

    /// Every peer's value, by rank. On an intercommunicator, those of the remote group.
    pub fn allgather_value<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let copy = postcard::to_stdvec(value).and_then(|bytes| postcard::from_bytes(&bytes));
        agreement::gather(self, copy.map_err(Into::into))
    }

    /// Sends each value to the rank beside it, and returns those for this rank, in the order of
    /// their senders. A value travels the bits of its distance, so a rank talks to O(log N) others.
    pub(crate) fn deliver_values<T: Serialize + DeserializeOwned>(
        &self,
        values: impl IntoIterator<Item = (u32, T)>,
    ) -> Result<Vec<T>> {
        agreement::check_call(self)?;
        let (me, size) = (self.rank(), self.size());
        let mut held = Vec::from_iter(values.into_iter().map(|(to, value)| (me, to, value)));
        let mut channel = agreement::next_channel(self);
        block_on(async {
            for hop in (0..u32::BITS).map(|bit| 1 << bit).take_while(|&hop| hop < size) {
                let goes = |(_, to, _): &mut (u32, u32, T)| ((*to + size - me) % size) & hop != 0;
                let going = postcard::to_stdvec(&Vec::from_iter(held.extract_if(.., goes)))?;
                channel.send_sized((me + hop) % size, &going);
                let coming = channel.receive_sized((me + size - hop) % size).await;
                held.extend(postcard::from_bytes::<Vec<_>>(&channel.flush(coming).await?)?);
            }
            Result::<()>::Ok(())
        })?;
        held.sort_by_key(|&(from, ..)| from);
        Ok(held.into_iter().map(|(.., value)| value).collect())
    }
}
