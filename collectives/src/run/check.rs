//! `FERRULE_CHECK`: before a collective, every rank tells every peer what it was called with.

use std::fmt;

use ferrule_datatype::{Buffer, Primitive};
use serde::{Deserialize, Serialize};

use super::cursor::Channel;
use crate::Collective::*;
use crate::error::Result;
use crate::schedule::{Blocks, Builder, Schedule, Space, Span};
use crate::{Call, Collective, Data, Error, Operator, Root, Seat, Tuning};

/// Room for any encoded [`Claim`].
const CLAIM_BYTES: usize = 44;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// One rank's call, as it concerns one peer.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Claim {
    collective: Collective,
    form: Form,
    root: Root,
    /// `None` for a user's function, and in a call that does not reduce.
    operator: Option<(Operator, Primitive)>,
    /// The bytes that go to the peer, and those expected of it, where the standard ties them.
    gives: Option<usize>,
    takes: Option<usize>,
}

impl Claim {
    fn new(seat: Seat, call: &Call, form: Form, peer: u32) -> Self {
        let peers = seat.remote_size.unwrap_or(seat.placement.ranks());
        let block = |data: &Data, rank| data.block(rank, peers).len();
        let (input, output) =
            (if call.in_place { &call.output } else { &call.input }, &call.output);
        let is_root = match seat.remote_size {
            None => call.root == Root::Rank(seat.rank),
            Some(_) => call.root == Root::Here,
        };
        let to_root = |len| (call.root == Root::Rank(peer)).then_some(len);
        let both = |len| (Some(len), Some(len));
        let (gives, takes) = match call.collective {
            _ if call.root == Root::Beside => (None, None),
            Barrier | NeighborAllgather | NeighborAlltoall => (None, None),
            Bcast => both(output.len()),
            Reduce if is_root => both(output.len()),
            ReduceScatter if seat.remote_size.is_none() => {
                (Some(block(input, peer)), Some(block(input, seat.rank)))
            }
            Reduce | Allreduce | ReduceScatter | Scan | Exscan => both(input.len()),
            Gather | Gatherv if is_root => (None, Some(block(output, peer))),
            Gather | Gatherv => (to_root(input.len()), None),
            Scatter | Scatterv if is_root => (Some(block(&call.input, peer)), None),
            Scatter | Scatterv => (None, to_root(output.len())),
            Allgather | Allgatherv => {
                let mine = if call.in_place { block(output, seat.rank) } else { input.len() };
                (Some(mine), Some(block(output, peer)))
            }
            Alltoall | Alltoallv => (Some(block(input, peer)), Some(block(output, peer))),
        };
        let operator = call.reducer.as_ref().and_then(|reducer| reducer.definition());
        Self { collective: call.collective, form, root: call.root, operator, gives, takes }
    }

    /// Whether we, of a rooted call between two groups, rightly name the other or not.
    fn fits_across(self, other: Self, other_rank: u32) -> bool {
        match (self.root, other.root) {
            (Root::Rank(root), Root::Here) => root == other_rank,
            (Root::Rank(root), Root::Beside) => root != other_rank,
            (Root::Rank(_), Root::Rank(_)) => false,
            (_, theirs) => matches!(theirs, Root::Rank(_)),
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, rest) = self.collective.name().split_at(1);
        match self.form {
            Form::Blocking => write!(f, "MPI_{}{rest}", first.to_uppercase()),
            Form::Nonblocking => write!(f, "MPI_I{first}{rest}"),
            Form::Persistent => write!(f, "MPI_{}{rest}_init", first.to_uppercase()),
        }?;
        let root = self.collective.is_rooted().then(|| match self.root {
            Root::Rank(root) => format!("root {root}"),
            Root::Here => "root MPI_ROOT".to_owned(),
            Root::Beside => "root MPI_PROC_NULL".to_owned(),
        });
        let operator = self.collective.reduces().then(|| match self.operator {
            Some((operator, primitive)) => format!("{} on {primitive:?}", operator.name()),
            None => "a user's operation".to_owned(),
        });
        let sizes = match (self.gives, self.takes) {
            (Some(gives), Some(takes)) if gives == takes => [Some(format!("{gives} bytes")), None],
            (gives, takes) => [
                gives.map(|len| format!("sending {len} bytes")),
                takes.map(|len| format!("expecting {len} bytes")),
            ],
        };
        let details = Vec::from_iter([root, operator].into_iter().chain(sizes).flatten());
        if details.is_empty() { Ok(()) } else { write!(f, " ({})", details.join(", ")) }
    }
}

/// The exchange of claims for one call.
pub struct Comparison {
    pub channel: Channel,
    pub schedule: Schedule,
    pub call: Call,
    rank: u32,
    is_inter: bool,
    ours: Vec<Claim>,
    /// What `call` points to: our claims, and room for the peers'.
    encoded: [Vec<[u8; CLAIM_BYTES]>; 2],
}

impl Comparison {
    pub fn new(channel: Channel, seat: Seat, tuning: &Tuning, checked: &Call, form: Form) -> Self {
        let size = seat.placement.ranks();
        let (first, peers) = seat.remote_size.map_or((0, size), |remote| (size, remote));
        let ours = Vec::from_iter((0..peers).map(|peer| Claim::new(seat, checked, form, peer)));
        let going = Vec::from_iter(ours.iter().map(|claim| {
            let mut bytes = [0; CLAIM_BYTES];
            postcard::to_slice(claim, &mut bytes).expect("a claim fits");
            bytes
        }));
        let (mut encoded, len) = ([going.clone(), going], ours.len() * CLAIM_BYTES);
        // SAFETY: the vectors' memory lives as long as the call, and is read only after its run.
        let data = |claims: &mut Vec<[u8; CLAIM_BYTES]>| unsafe {
            Buffer::contiguous(claims.as_mut_ptr().cast::<u8>(), len)
        };
        let [input, output] = encoded.each_mut().map(|claims| data(claims).into());
        let call = Call { input, output, ..Call::new(Alltoall) };

        let shape = call.shape();
        let mut builder = Builder::new(seat, &shape, tuning);
        let with_each = |space| {
            let blocks = Blocks::even(Span::whole(space, len), peers, 1);
            (0..peers).map(move |peer| (first + peer, blocks.get(peer)))
        };
        builder.all_at_once(with_each(Space::Output), with_each(Space::Input));
        let (rank, is_inter) = (seat.rank, seat.remote_size.is_some());
        Self { channel, schedule: builder.finish(), call, rank, is_inter, ours, encoded }
    }

    /// For after the schedule has run.
    pub fn verdict(&self) -> Result<()> {
        for ((ours, bytes), peer) in self.ours.iter().zip(&self.encoded[1]).zip(0..) {
            let theirs = postcard::from_bytes(bytes).expect("only claims have this tag");
            if let Some(matter) = self.dispute(*ours, theirs, peer) {
                let (rank, side) = (self.rank, if self.is_inter { "remote " } else { "" });
                let message = format!(
                    "ranks disagree on {matter}: rank {rank} calls {ours}, but {side}rank {peer} calls {theirs}"
                );
                return Err(Error::Disagreement(message.into()));
            }
        }
        Ok(())
    }

    fn dispute(&self, ours: Claim, theirs: Claim, peer: u32) -> Option<&'static str> {
        let same_root = match self.is_inter && ours.collective.is_rooted() {
            true => ours.fits_across(theirs, peer) && theirs.fits_across(ours, self.rank),
            false => ours.root == theirs.root,
        };
        let takes_part = ours.root != Root::Beside && theirs.root != Root::Beside;
        let differ = |gives: Option<usize>, takes| gives.zip(takes).is_some_and(|(a, b)| a != b);
        let disputes = [
            ((ours.collective, ours.form) != (theirs.collective, theirs.form), "the collective"),
            (!same_root, "the root"),
            (takes_part && ours.operator != theirs.operator, "the operation"),
            (differ(ours.gives, theirs.takes) || differ(theirs.gives, ours.takes), "the size"),
        ];
        disputes.into_iter().find_map(|(disputed, matter)| disputed.then_some(matter))
    }
}
