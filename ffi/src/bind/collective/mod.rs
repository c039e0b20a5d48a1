//! Collectives: which arguments are significant on which ranks, and what `MPI_IN_PLACE` means.

mod side;

use std::ffi::c_int;

use ferrule::bail;
use ferrule::collective::Collective::{self, *};
use ferrule::collective::{Call, Data, Root};
use ferrule::comm::Comm;
use ferrule::datatype::{Buffer, Datatype};
use ferrule::error::Result;
use ferrule::op::Op;
use ferrule::request::Request;
use ferrule_profile::recorder;

use self::side::{Side, even, general, varying};
use super::op::{are_aliased, reducer};
use crate::abi::Abi;
use crate::argument::Address;

entry_points!("collective");

const ALIASED: &str = "sendbuf and recvbuf are the same memory; pass MPI_IN_PLACE instead";

/// A call whose arguments have been checked, and which has yet to be given its form.
struct Checked<'a>(&'a Comm, Call);

impl Checked<'_> {
    #[inline(always)]
    fn run(&self) -> Result<()> {
        self.note_bytes();
        self.0.run_collective(&self.1)
    }

    fn start(self) -> Result<Request> {
        self.note_bytes();
        self.0.start_collective(self.1)
    }

    fn prepare(self) -> Result<Request> {
        self.note_bytes();
        self.0.prepare_collective(self.1)
    }

    /// Only now is it known which of the arguments count on this rank.
    #[inline(always)]
    fn note_bytes(&self) {
        if recorder::has_started() {
            recorder::note_bytes(self.1.bytes());
        }
    }

    /// For a rank that has both an input and an output, in so many blocks. Where a side has one
    /// for each rank, the rank's own must not be the other side's.
    #[inline(always)]
    fn keep_apart<A: Abi>(&mut self, inputs: u32, outputs: u32) -> Result<()> {
        let Self(comm, call) = self;
        let own =
            |data: &Data, blocks| data.block(if blocks > 1 { comm.rank() } else { 0 }, blocks);
        if !comm.is_inter() && are_aliased(&own(&call.input, inputs), &own(&call.output, outputs)) {
            if !A::TOLERATES_ALIASES {
                bail!(Buffer, "{ALIASED}");
            }
            call.in_place = true;
        }
        Ok(())
    }

    /// Blocks that lie anywhere may well be in one array, and a rank's own may stay where it is.
    fn overwrites_what_it_sends(&self) -> bool {
        let (Self(comm, Call { input, output, .. }), peers) = (self, self.0.peer_count());
        let mut others = (0..peers).filter(|&rank| comm.is_inter() || rank != comm.rank());
        others.any(|rank| are_aliased(&input.block(rank, peers), &output.block(rank, peers)))
    }

    /// A buffer that is not significant is `None`.
    #[inline(always)]
    fn set_reduction<A: Abi>(
        &mut self,
        send: Option<Address>,
        recv: Option<Address>,
        count: usize,
        datatype: &Datatype,
        op: &Op,
    ) -> Result<()> {
        let call = &mut self.1;
        call.in_place = recv.is_some() && send.is_some_and(Address::is_in_place);
        if let Some(send) = send.filter(|_| !call.in_place) {
            call.input = send.buffer(count, datatype)?.into();
        }
        if let Some(recv) = recv {
            call.output = recv.buffer(count, datatype)?.into();
        }
        call.reducer = Some(reducer::<A>(op, datatype)?);
        self.keep_apart::<A>(1, 1)
    }
}

/// The root, and whether we are it.
#[inline(always)]
fn find_root<A: Abi>(comm: &Comm, root: c_int) -> Result<(Root, bool)> {
    let root = match root {
        0.. => Root::Rank(root as u32),
        _ if root == A::ROOT => Root::Here,
        _ if root == A::PROC_NULL => Root::Beside,
        _ => bail!(Root, "root is {root}, but must not be negative"),
    };
    Ok((root, comm.is_root(root)?))
}

#[inline(always)]
fn barrier(comm: &Comm) -> Checked<'_> {
    Checked(comm, Call::new(Barrier))
}

#[inline(always)]
fn bcast<A: Abi>(
    comm: &Comm,
    root: c_int,
    buffer: impl Fn() -> Result<Buffer>,
) -> Result<Checked<'_>> {
    let (root, _) = find_root::<A>(comm, root)?;
    let output = if root == Root::Beside { Buffer::EMPTY } else { buffer()? }.into();
    Ok(Checked(comm, Call { root, output, ..Call::new(Bcast) }))
}

/// A gather, or the mirror image of one: every rank has `one` block, and the root has `all`.
#[inline(always)]
fn rooted<A: Abi>(
    comm: &Comm,
    collective: Collective,
    root: c_int,
    one: impl Side,
    all: impl Side,
) -> Result<Checked<'_>> {
    let ((root, is_root), peers) = (find_root::<A>(comm, root)?, comm.peer_count());
    let has_one = matches!(root, Root::Rank(_));
    let in_place = is_root && has_one && one.is_in_place();
    let one = if has_one && !in_place { one.blocks(1)? } else { Data::default() };
    let all = if is_root { all.blocks(peers as usize)? } else { Data::default() };
    let ((input, inputs), (output, outputs)) = match collective {
        Gather | Gatherv => ((one, 1), (all, peers)),
        _ => ((all, peers), (one, 1)),
    };
    let mut checked =
        Checked(comm, Call { root, in_place, input, output, ..Call::new(collective) });
    if is_root {
        checked.keep_apart::<A>(inputs, outputs)?;
    }
    Ok(checked)
}

/// An allgather or an all-to-all.
#[inline(always)]
fn exchange<A: Abi>(
    comm: &Comm,
    collective: Collective,
    send: impl Side,
    recv: impl Side,
) -> Result<Checked<'_>> {
    let (peers, in_place) = (comm.peer_count(), send.is_in_place());
    let inputs = if matches!(collective, Allgather | Allgatherv) { 1 } else { peers };
    let input = if in_place { Data::default() } else { send.blocks(inputs as usize)? };
    let output = recv.blocks(peers as usize)?;
    let mut checked = Checked(comm, Call { in_place, input, output, ..Call::new(collective) });
    if collective != Alltoallv {
        checked.keep_apart::<A>(inputs, peers)?;
    } else if !in_place && !A::TOLERATES_ALIASES && checked.overwrites_what_it_sends() {
        bail!(Buffer, "{ALIASED}");
    }
    Ok(checked)
}

fn neighbourhood(
    comm: &Comm,
    collective: Collective,
    send: impl Side,
    recv: impl Side,
) -> Result<Checked<'_>> {
    let (sources, destinations) = comm.degrees()?;
    let inputs = if collective == NeighborAllgather { destinations.min(1) } else { destinations };
    let (input, output) = (send.blocks(inputs)?, recv.blocks(sources)?);
    Ok(Checked(comm, Call { input, output, ..Call::new(collective) }))
}

#[inline(always)]
fn reduce<'a, A: Abi>(
    comm: &'a Comm,
    root: c_int,
    send: Address,
    recv: Address,
    arguments: impl Fn() -> Result<(usize, &'a Datatype, &'a Op)>,
) -> Result<Checked<'a>> {
    let (root, is_root) = find_root::<A>(comm, root)?;
    let mut checked = Checked(comm, Call { root, ..Call::new(Reduce) });
    if root != Root::Beside {
        let (count, datatype, op) = arguments()?;
        let (send, recv) = ((root != Root::Here).then_some(send), is_root.then_some(recv));
        checked.set_reduction::<A>(send, recv, count, datatype, op)?;
    }
    Ok(checked)
}

/// An allreduce or a scan.
#[inline(always)]
fn reduce_all<'a, A: Abi>(
    comm: &'a Comm,
    collective: Collective,
    send: Address,
    recv: Address,
    count: usize,
    datatype: &Datatype,
    op: &Op,
) -> Result<Checked<'a>> {
    let mut checked = Checked(comm, Call::new(collective));
    let is_same = send.is_in_place() || send.pointer() == recv.pointer();
    let is_significant = collective != Exscan || comm.rank() > 0 || is_same;
    checked.set_reduction::<A>(Some(send), is_significant.then_some(recv), count, datatype, op)?;
    Ok(checked)
}

fn reduce_scatter<'a, A: Abi>(
    comm: &'a Comm,
    send: Address,
    recv: Address,
    count: impl Fn(usize) -> Result<usize>,
    datatype: &Datatype,
    op: &Op,
) -> Result<Checked<'a>> {
    let counts = (0..comm.size() as usize).map(&count);
    let total =
        counts.clone().try_fold(0, |total, count| count.map(|it| it.saturating_add(total)))?;
    let divided = |address: Address| -> Result<Data> {
        let lens = counts.flatten().map(|count| count * datatype.size());
        Ok(Data::divided(address.buffer(total, datatype)?, lens))
    };
    let (in_place, reducer) = (send.is_in_place(), Some(reducer::<A>(op, datatype)?));
    let (input, output) = if in_place {
        (Data::default(), divided(recv)?)
    } else {
        (divided(send)?, recv.buffer(count(comm.rank() as usize)?, datatype)?.into())
    };
    if !in_place && are_aliased(&input.block(0, comm.size()), &output.block(0, 1)) {
        bail!(Buffer, "{ALIASED}");
    }
    Ok(Checked(comm, Call { in_place, input, output, reducer, ..Call::new(ReduceScatter) }))
}
