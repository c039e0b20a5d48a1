//! Constructors that are collective over a whole communicator, intra or inter.

use std::sync::Arc;

use ferrule_engine::Members;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::context::Runs;
use super::{Comm, Context, Name, Names};
use crate::agreement::{self, Agreement};
use crate::attribute::Attributed;
use crate::bail;
use crate::error::Result;
use crate::group::Group;
use crate::request::future::{self, block_on};
use crate::request::{Request, Status};
use crate::runtime::engine;
use crate::ulfm::table;

/// What each process tells the others in a split.
#[derive(Serialize, Deserialize)]
struct Choice<C> {
    colour: Option<C>,
    key: i32,
    context: Name,
    /// For the own side of an intercommunicator.
    local_context: Option<Name>,
}

impl Comm {
    /// The same groups and topology in a new context, with the attributes that ask to be copied.
    pub fn duplicate(&self) -> Result<Self> {
        let duplicate = self.twin()?;
        self.pass_attributes_to(&duplicate)?;
        Ok(duplicate)
    }

    /// As [`Self::duplicate`], without attributes.
    pub(crate) fn twin(&self) -> Result<Self> {
        agreement::check_call(self)?;
        let (twin, bound) = self.start_twin();
        block_on(bound).map(|_| twin)
    }

    /// The duplicate must not be used until the request is done.
    pub fn start_duplicate(&self) -> Result<(Self, Request)> {
        let (duplicate, bound) = self.start_twin();
        let request = future::spawn(bound);
        match self.pass_attributes_to(&duplicate) {
            Ok(()) => Ok((duplicate, request)),
            Err(error) => request.free().and(Err(error)),
        }
    }

    fn pass_attributes_to(&self, duplicate: &Self) -> Result<()> {
        self.copy_attributes_to(duplicate).or_else(|error| {
            duplicate.delete_attributes()?;
            Err(error)
        })
    }

    /// The twin, and the work that binds it.
    fn start_twin(&self) -> (Self, impl Future<Output = Result<Status>> + use<>) {
        let blank = |of: &Self, context, local| {
            Self::unbound(context, of.rank(), of.peers().clone(), local).heir_of(self)
        };
        let context = Context::open();
        let local = self.0.local.as_ref().map(|local| blank(local, context.open_local(), None));
        let twin = blank(self, context, local);
        if let Some(topology) = self.0.topology.get() {
            twin.0.topology.get_or_init(|| Arc::clone(topology));
        }
        let (agreement, unbound) = (Agreement::new(self), twin.clone());
        let bound = async move {
            let mine = (unbound.0.context.name(), unbound.local().0.context.name());
            let names = match unbound.is_inter() {
                true => agreement.gather_sides(Ok(mine)).await.map(|(own, remote)| {
                    unbound.local().bind(engine(), own.into_iter().map(|(_, it)| it).collect());
                    remote.into_iter().flatten().map(|(inter, _)| inter).collect()
                }),
                false => {
                    agreement.combine(Ok(Runs::of(mine.0)), Runs::merge).await.map(Runs::into_names)
                }
            };
            // The program may keep the handle, and ranks that have succeeded wait for our answer.
            let give_up =
                |_: &_| [mine.0, mine.1].iter().for_each(|it| table::cease_to_expect(it.slot));
            unbound.bind(engine(), names.inspect_err(give_up)?);
            unbound.establish().await.map(|()| Status::default())
        };
        (twin, bound)
    }

    /// One communicator for each colour, ordered by `key` and then by rank. A process gets none
    /// if it has no colour, or if nobody on the other side of an intercommunicator has its colour.
    pub fn split<C>(&self, colour: Option<C>, key: i32) -> Result<Option<Self>>
    where
        C: PartialEq + Serialize + DeserializeOwned,
    {
        let context = Context::open();
        let local_context = self.is_inter().then(|| context.open_local());
        let local_name = local_context.as_ref().map(Context::name);
        let choice = Choice { colour, key, context: context.name(), local_context: local_name };
        let (own, remote) = agreement::gather_sides(self, Ok(choice))?;
        let choice = &own[self.rank() as usize];
        if choice.colour.is_none() {
            return Ok(None);
        }

        let of_peers = remote.as_ref().unwrap_or(&own);
        let (peers, names) = choice.pick(of_peers, self.peers(), |choice| Some(choice.context));
        if peers.is_empty() {
            return Ok(None);
        }
        let local = local_context.map(|context| {
            let (members, names) = choice.pick(&own, self.members(), |choice| choice.local_context);
            Self::assemble(context, members, names, None)
        });
        Self::assemble(context, peers, names, local).heir_of(self).established().map(Some)
    }

    /// This process must be in `local` if there is one, and else in `peers`.
    pub(crate) fn assemble(
        context: Context,
        peers: Members,
        names: Names,
        local: Option<Self>,
    ) -> Self {
        let rank = local.as_ref().map_or(&peers, Self::members).position(engine().id());
        let comm = Self::unbound(context, rank.expect("we are a member"), peers, local);
        comm.bind(engine(), names);
        comm
    }

    /// A communicator for the members of `group`. Groups of different processes must be equal or
    /// disjoint; on an intercommunicator, each side gives one group.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let inside = self.check_contains(group);
        let rank = group.rank().filter(|_| inside.is_ok());
        // A group is told from the others by its first member.
        let colour = rank.map(|_| (!self.is_inter()).then(|| group.members().get(0)));
        // After an error too, so that the others do not wait for ever.
        let created = self.split(colour, rank.unwrap_or(0) as i32)?;
        inside?;
        if created.as_ref().is_some_and(|created| created.members() != group.members()) {
            bail!(Group, "the members of group did not all pass the same group");
        }
        Ok(created)
    }

    pub(super) fn check_contains(&self, group: &Group) -> Result<()> {
        match group.members().iter().position(|one| self.members().position(one).is_none()) {
            Some(rank) => bail!(Group, "rank {rank} of group is not in the communicator"),
            None => Ok(()),
        }
    }
}

impl<C: PartialEq> Choice<C> {
    /// Those of `members` who chose our colour, in their new order.
    fn pick(
        &self,
        choices: &[Self],
        members: &Members,
        context: impl Fn(&Self) -> Option<Name>,
    ) -> (Members, Names) {
        let mut alike = Vec::from_iter((0..).zip(choices).filter(|it| it.1.colour == self.colour));
        alike.sort_by_key(|(_, choice)| choice.key);
        let names = alike.iter().filter_map(|(_, choice)| context(choice)).collect();
        (members.select(alike.iter().map(|&(rank, _)| rank)), names)
    }
}
