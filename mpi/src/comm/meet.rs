//! Constructors that are collective over a group which has no communicator yet.
//!
//! Its members meet in the *lobby*, a context that has the same id in every process of every job.
//! Meetings that may overlap in time are kept apart by the tag, which is a 31-bit hash of the
//! group and of whatever else the standard says distinguishes them.

use std::sync::OnceLock;

use ferrule_engine::{ContextId, Engine, Members};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Channel, Comm, Context, Name, Names};
use crate::agreement::Agreement;
use crate::error::Result;
use crate::group::Group;
use crate::request::future::block_on;
use crate::runtime::{await_card, engine, launcher};

static LOBBY: OnceLock<ContextId> = OnceLock::new();

/// Every process does this at the same point of its start.
pub(crate) fn open_lobby(engine: &Engine) {
    LOBBY.get_or_init(|| engine.open_context());
}

impl Comm {
    /// As [`Self::create`], but only the members of `group` call it. `tag` tells apart calls that
    /// threads make at the same time.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.check_intra()?;
        self.check_contains(group)?;
        self.check_not_revoked()?;
        let parent = (self.members().get(0), self.names().serial);
        Ok(Self::meet(group.members(), Some(self), (parent, tag))?.map(|comm| comm.heir_of(self)))
    }

    /// A communicator with no parent. The members of `group` call it with the same `tag`; anyone
    /// else gets none.
    pub fn from_group(group: &Group, tag: &str) -> Result<Option<Self>> {
        Ok(Self::meet(group.members(), None, tag)?.map(|comm| comm.in_session(group.session())))
    }

    pub(super) fn meet(
        members: &Members,
        parent: Option<&Self>,
        occasion: impl Serialize,
    ) -> Result<Option<Self>> {
        let Some(rank) = Group::new(members.clone(), None).rank() else { return Ok(None) };
        let digest =
            Sha256::digest(postcard::to_stdvec(&(Vec::from_iter(members.iter()), occasion))?);
        let tag = i32::from_le_bytes(std::array::from_fn(|index| digest[index])) & i32::MAX;

        let lobby = *LOBBY.get().expect("it opens when the library starts");
        let to_lobby = Names::all(Name { slot: lobby, serial: 0 });
        let sender = Self::assemble(Context::open(), members.clone(), to_lobby, None);
        // The group may be all that is left of a connection to another job.
        engine().watch(sender.context())?;
        let channel = Channel::new(&sender, tag).receiving_in(lobby).revoked_with(parent);
        let agreement = Agreement::over(&sender, channel);
        agreement.partners().try_for_each(|partner| await_card(members, partner))?;
        let context = Context::open();
        let ids =
            block_on(agreement.gather(own_card(members, rank).map(|card| (context.name(), card))))?;
        for (_, card) in ids.iter().filter(|(_, card)| !card.is_empty()) {
            engine().decode_members(card)?;
        }
        let names = ids.into_iter().map(|(name, _)| name).collect();
        Self::assemble(context, members.clone(), names, None).established().map(Some)
    }
}

/// Before its fence, a launcher serves cards slowly and from one place. So until then they travel
/// with the ids.
fn own_card(members: &Members, rank: u32) -> Result<Vec<u8>> {
    let is_known = launcher().has_fenced() || launcher().size() == 1;
    Ok(if is_known { Vec::new() } else { members.select([rank]).encode()? })
}
