//! Joining two groups in an intercommunicator, and merging them.
//!
//! The groups may be of launches that have never met: each leader passes along all that is needed
//! to reach the members of its side.

use serde::{Deserialize, Serialize};

use super::{Channel, Comm, Context, Name};
use crate::error::Result;
use crate::group::Group;
use crate::request::future::block_on;
use crate::runtime::engine;
use crate::{agreement, bail, error, ulfm};

/// What a leader tells the other side.
#[derive(Serialize, Deserialize)]
struct Side {
    members: Vec<u8>,
    contexts: Vec<Name>,
    is_tolerant: bool,
}

impl Comm {
    /// Joins this group to another. Only at `leader`, `route` is asked for a communicator, the
    /// other leader's rank in it, and a tag for the message that they exchange.
    pub fn create_inter<'a>(
        &self,
        leader: u32,
        route: impl FnOnce() -> Result<(&'a Comm, u32, i32)>,
    ) -> Result<Self> {
        self.bridge(leader, |ours| {
            let (comm, rank, tag) = route()?;
            let count = comm.peer_count();
            if rank >= count {
                bail!(Rank, "remote_leader is {rank}, but peer_comm has {count} ranks");
            }
            if self.members().position(comm.peers().get(rank)).is_some() {
                bail!(Rank, "remote_leader is {rank}, which is a process of the local group");
            }
            comm.swap_bytes(rank, tag, &ours)
        })
    }

    /// An intercommunicator with no parent. The members of both groups call it with the same
    /// `tag`. If a group is empty, there is none.
    pub fn inter_from_groups(
        (local, local_leader): (&Group, u32),
        (remote, remote_leader): (&Group, u32),
        tag: &str,
    ) -> Result<Option<Self>> {
        if local.size() == 0 || remote.size() == 0 {
            return Ok(None);
        }
        let own_side = Self::from_group(local, tag)?
            .ok_or_else(|| error!(Group, "local_group does not hold the calling process"))?;
        let exchange = |ours: Vec<u8>| {
            let mut leaders = [local.include(&[local_leader])?, remote.include(&[remote_leader])?];
            leaders.sort_by_key(|leader| leader.members().get(0));
            match Self::from_group(&leaders[0].union(&leaders[1]), tag)? {
                Some(pair) if pair.size() == 2 => pair.swap_bytes(1 - pair.rank(), 0, &ours),
                _ => bail!(Group, "local_group and remote_group have the same leader"),
            }
        };
        own_side.bridge(local_leader, exchange).map(Some)
    }

    /// Joins this group to another that does the same. Only `leader` runs `exchange`, which gives
    /// its bytes to the other leader and returns that one's. Its failure is every member's.
    pub(crate) fn bridge(
        &self,
        leader: u32,
        exchange: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        self.check_intra()?;
        if leader >= self.size() {
            bail!(Rank, "the leader is {leader}, but the local group has {} ranks", self.size());
        }
        let context = Context::open();
        let local_context = context.open_local();
        let names = agreement::gather(self, Ok((context.name(), local_context.name())))?;
        let (contexts, local_names): (Vec<_>, Vec<_>) = names.into_iter().unzip();
        let lead = || -> Result<Side> {
            let ours =
                Side { members: self.members().encode()?, contexts, is_tolerant: ulfm::is_on() };
            Ok(postcard::from_bytes(&exchange(postcard::to_stdvec(&ours)?)?)?)
        };
        let theirs = self.broadcast_value(leader, (self.rank() == leader).then(lead))??;

        if theirs.is_tolerant != ulfm::is_on() {
            bail!(
                NotSame,
                "only one of the two jobs is fault tolerant; set FERRULE_ULFM alike in both"
            );
        }
        let peers = engine().decode_members(&theirs.members)?;
        if peers.is_empty() || peers.len() as usize != theirs.contexts.len() {
            bail!(NotSame, "the other leader's message is garbled; is it in the same call?");
        }
        if let Some(shared) = peers.iter().find_map(|peer| self.members().position(peer)) {
            bail!(
                Comm,
                "rank {shared} is in the remote group too, but the groups must be disjoint"
            );
        }
        let local_names = local_names.into_iter().collect();
        let local = Self::assemble(local_context, self.members().clone(), local_names, None);
        let names = theirs.contexts.into_iter().collect();
        let inter =
            Self::assemble(context, peers, names, Some(local)).heir_of(self).established()?;
        if ulfm::is_on() {
            // That was an agreement of both sides.
            return Ok(inter);
        }
        let met =
            engine().watch(inter.context()).map_err(Into::into).and_then(|()| inter.barrier());
        // If the other side dies just now, only some of us may notice. All must agree.
        agreement::confirm(self, met)?;
        Ok(inter)
    }

    /// Both sides in one intracommunicator. The side that says `high` comes second.
    pub fn merge(&self, high: bool) -> Result<Self> {
        if !self.is_inter() {
            bail!(Comm, "intercomm is an intracommunicator");
        }
        let context = Context::open();
        let (own, remote) = agreement::gather_sides(self, Ok((high, context.name())))?;
        let mut sides = [(own, self.members()), (remote.unwrap_or_default(), self.peers())];
        sides.sort_by_key(|(answers, members)| (answers[0].0, members.get(0)));
        let names = sides.iter().flat_map(|(answers, _)| answers).map(|&(_, it)| it).collect();
        Self::assemble(context, sides[0].1.concat(sides[1].1), names, None)
            .heir_of(self)
            .established()
    }

    /// Sends `bytes` to `peer`, and returns what it sends with the same tag.
    fn swap_bytes(&self, peer: u32, tag: i32, bytes: &[u8]) -> Result<Vec<u8>> {
        block_on(Channel::new(self, tag).swap(peer, bytes))
    }

    /// Refuses an intercommunicator.
    pub(crate) fn check_intra(&self) -> Result<()> {
        if self.is_inter() {
            bail!(Comm, "comm is an intercommunicator, but this call needs an intracommunicator");
        }
        Ok(())
    }
}
