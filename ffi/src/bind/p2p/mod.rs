//! Sends, receives and probes.

pub(super) mod direct;

use ferrule::datatype::{Buffer, Datatype};
use ferrule::error::Result;
use ferrule::p2p::{BufferOwner, Message, Mode, Storage};
use ferrule::request::{Request, Status};
use ferrule::{bail, error};

use crate::abi::Abi;
use crate::argument::{Address, place};
use crate::handle::Object;
use crate::kind;
use crate::status::StatusOut;

entry_points!("p2p");

impl Object for Message {
    kind!(Message, Message);

    fn predefined(_: &'static str) -> Result<Self> {
        Ok(Self::FROM_NOBODY)
    }

    fn name(&self) -> Option<&'static str> {
        self.is_from_nobody().then_some("MPI_MESSAGE_NO_PROC")
    }
}

fn announce<A: Abi>((message, found): (Message, Status), status: StatusOut<A>) -> Message {
    status.set(&found);
    message
}

fn attach<A: Abi>(owner: BufferOwner, buffer: Address, size: usize) -> Result<()> {
    owner.attach(match buffer.pointer().addr() == A::BUFFER_AUTOMATIC {
        true => Storage::Automatic,
        false => Storage::Given(buffer.buffer(size, &Datatype::BYTE)?),
    })
}

/// Returns the size.
fn detach<A: Abi>(owner: BufferOwner, address: &mut usize) -> Result<Option<usize>> {
    let size;
    (*address, size) = match owner.detach()? {
        Some(Storage::Automatic) => (A::BUFFER_AUTOMATIC, 0),
        Some(Storage::Given(given)) if given.first_address() != Buffer::EMPTY.first_address() => {
            (given.first_address().unwrap_or(0), given.len())
        }
        _ => (0, 0),
    };
    Ok(Some(size))
}

fn partitioned(
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
) -> Result<Buffer> {
    let overflow = || error!(Count, "{partitions} partitions of count {count} are too many items");
    buf.buffer(partitions.checked_mul(count).ok_or_else(overflow)?, datatype)
}

fn mark_range(request: &Request, low: usize, high: usize) -> Result<()> {
    if low > high {
        bail!(Arg, "partition_low is {low}, which is above partition_high, {high}");
    }
    (low..=high).try_for_each(|partition| request.mark_ready(partition))
}
