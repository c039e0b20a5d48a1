//! How the ranks of a communicator agree on a value or an error.
//!
//! Every rank gives a `Result`. All get the error of the lowest rank that has one, or else the
//! values merged in rank order. It is one allreduce by recursive doubling, on messages of any
//! length, and gathering is a merge that concatenates. So a rank that fails need not know what the
//! others give, or how they merge it.
//!
//! The loss of a member fails an agreement, though perhaps not on every rank. [`Comm::agree`] is
//! the form that outlasts a loss.

mod uniform;

use std::sync::atomic::Ordering::Relaxed;

use ferrule_base::settings::collectives::CHECK;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::uniform::Uniform;
use crate::bail;
use crate::comm::{Channel, Comm, tags};
use crate::error::Result;
use crate::request::future::block_on;

/// The values of a process's own group by rank, and those of the remote group if there is one.
pub(crate) type Sides<T> = (Vec<T>, Option<Vec<T>>);

/// The blocking form of [`Agreement::combine`].
pub(crate) fn combine<T>(comm: &Comm, mine: Result<T>, merge: impl Fn(T, T) -> T) -> Result<T>
where
    T: Serialize + DeserializeOwned,
{
    check_call(comm)?;
    block_on(Agreement::new(comm).combine(mine, merge))
}

/// The blocking form of [`Agreement::confirm`].
pub(crate) fn confirm(comm: &Comm, mine: Result<()>) -> Result<()> {
    combine(comm, mine, |(), ()| ())
}

/// The blocking form of [`Agreement::gather`].
pub(crate) fn gather<T>(comm: &Comm, mine: Result<T>) -> Result<Vec<T>>
where
    T: Serialize + DeserializeOwned,
{
    check_call(comm)?;
    block_on(Agreement::new(comm).gather(mine))
}

/// The blocking form of [`Agreement::gather_sides`].
pub(crate) fn gather_sides<T>(comm: &Comm, mine: Result<T>) -> Result<Sides<T>>
where
    T: Serialize + DeserializeOwned,
{
    check_call(comm)?;
    block_on(Agreement::new(comm).gather_sides(mine))
}

/// With `FERRULE_CHECK`, has a rank that is in some other collective found out.
pub(crate) fn check_call(comm: &Comm) -> Result<()> {
    if *CHECK.get() { comm.allgather::<u8>(&[]).map(drop) } else { Ok(()) }
}

/// A channel that no other call uses. All ranks must take theirs in the same order.
pub(crate) fn next_channel(comm: &Comm) -> Channel {
    Channel::new(comm, tags::agreement(comm.0.agreements.fetch_add(1, Relaxed)))
}

/// One agreement that has not begun. All ranks must make theirs in the same order.
pub(crate) struct Agreement {
    /// It keeps the channels' contexts open.
    comm: Comm,
    /// Within the own group.
    channel: Channel,
    /// Between the groups of an intercommunicator.
    across: Option<Channel>,
}

/// What a rank does with one partner.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Sends its value, and later takes the partner's as the result.
    Delegate,
    /// Merges the value of a partner that delegates.
    Adopt,
    /// Sends what it has merged so far, and merges what the partner has.
    Swap,
    /// Sends the result to a partner that has delegated.
    Return,
}

impl Agreement {
    pub fn new(comm: &Comm) -> Self {
        let across = comm.is_inter().then(|| next_channel(comm));
        Self { across, ..Self::over(comm, next_channel(comm.local())) }
    }

    /// For ranks that have chosen a channel by other means.
    pub fn over(comm: &Comm, channel: Channel) -> Self {
        Self { comm: comm.clone(), channel, across: None }
    }

    /// The ranks of the own group that this one exchanges messages with.
    pub fn partners(&self) -> impl Iterator<Item = u32> + use<> {
        steps(self.comm.rank(), self.comm.size()).map(|(_, partner)| partner)
    }

    /// The own group's values as one. `merge` must be associative, and gets lower ranks first.
    pub async fn combine<T>(mut self, mine: Result<T>, merge: impl Fn(T, T) -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        self.allreduce(mine, merge).await
    }

    /// Succeeds if every rank of the own group has.
    pub async fn confirm(self, mine: Result<()>) -> Result<()> {
        self.combine(mine, |(), ()| ()).await
    }

    /// Every peer's value by rank: on an intercommunicator, those of the remote group.
    pub async fn gather<T: Serialize + DeserializeOwned>(self, mine: Result<T>) -> Result<Vec<T>> {
        self.gather_sides(mine).await.map(|(own, remote)| remote.unwrap_or(own))
    }

    /// The values of both groups. If both have an error, each gets its own.
    pub async fn gather_sides<T>(mut self, mine: Result<T>) -> Result<Sides<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let own = self.allreduce(mine.map(|value| vec![value]), concatenate).await;
        let own = own.and_then(|own| of_size(own, self.comm.size()));
        let Some(across) = self.across.take() else { return Ok((own?, None)) };
        // The first ranks swap their groups' values, and each tells its own group.
        let remote = match self.comm.rank() {
            0 => across.swap(0, &encode(&own)).await.and_then(|bytes| decode(&bytes)),
            _ => Ok(Vec::new()),
        };
        let remote = self.allreduce(remote, concatenate).await;
        Ok((own?, Some(of_size(remote?, self.comm.peer_count())?)))
    }

    async fn allreduce<T>(&mut self, mut ours: Result<T>, merge: impl Fn(T, T) -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let rank = self.comm.rank();
        for (step, partner) in steps(rank, self.comm.size()) {
            if step != Step::Adopt {
                self.channel.send_sized(partner, &encode(&ours));
            }
            if step == Step::Return {
                break;
            }
            let theirs = match self.channel.receive_sized(partner).await {
                Ok(bytes) => decode(&bytes),
                Err(error) => return self.channel.flush(Err(error)).await,
            };
            ours = match step {
                Step::Delegate => theirs,
                _ if partner < rank => theirs.and_then(|theirs| Ok(merge(theirs, ours?))),
                _ => ours.and_then(|ours| Ok(merge(ours, theirs?))),
            };
        }
        // An error that was agreed on must reach the partners, so it cancels no send.
        self.channel.flush(Ok(())).await.and(ours)
    }
}

/// A power of two of the ranks swap values. The others delegate to their next neighbours.
fn steps(rank: u32, size: u32) -> impl Iterator<Item = (Step, u32)> {
    let (rounds, extra) = (size.ilog2(), size - (1 << size.ilog2()));
    let (is_paired, is_even) = (rank < 2 * extra, rank.is_multiple_of(2));
    let (delegates, adopts) = (is_paired && is_even, is_paired && !is_even);
    let index = if is_paired { rank / 2 } else { rank - extra };
    let rank_of = move |index: u32| if index < extra { 2 * index + 1 } else { index + extra };
    let swaps = (0..if delegates { 0 } else { rounds })
        .map(move |round| (Step::Swap, rank_of(index ^ (1 << round))));
    let first =
        is_paired.then_some((if delegates { Step::Delegate } else { Step::Adopt }, rank ^ 1));
    first.into_iter().chain(swaps).chain(adopts.then_some((Step::Return, rank ^ 1)))
}

/// A value that cannot be serialised travels as that error.
fn encode<T: Serialize>(value: &Result<T>) -> Vec<u8> {
    let failure = |error: postcard::Error| postcard::to_stdvec(&Result::<()>::Err(error.into()));
    postcard::to_stdvec(value).or_else(failure).expect("an error is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)?
}

fn concatenate<T>(mut lower: Vec<T>, higher: Vec<T>) -> Vec<T> {
    lower.extend(higher);
    lower
}

fn of_size<T>(values: Vec<T>, size: u32) -> Result<Vec<T>> {
    if values.len() != size as usize {
        bail!(NotSame, "{} of {size} ranks have answered; are all in the same call?", values.len());
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, VecDeque};

    use super::*;

    #[test]
    fn every_rank_merges_all_values_in_rank_order() {
        for size in 1..=70 {
            let mut values = Vec::from_iter((0..size).map(|rank| vec![rank]));
            let mut left = Vec::from_iter((0..size).map(|it| VecDeque::from_iter(steps(it, size))));
            let mut in_flight = HashMap::new();
            // No rank has more steps than this, and all take one in each round unless they wait.
            for _ in 0..2 * (size.ilog2() + 2) {
                for rank in 0..size {
                    let (ours, left) = (&mut values[rank as usize], &mut left[rank as usize]);
                    let Some(&(step, partner)) = left.front() else { continue };
                    if step != Step::Adopt {
                        in_flight.entry((rank, partner)).or_insert_with(|| ours.clone());
                    }
                    *ours = match (step, in_flight.get(&(partner, rank)).cloned()) {
                        (Step::Return, _) => ours.clone(),
                        (_, None) => continue,
                        (Step::Delegate, Some(theirs)) => theirs,
                        (_, Some(theirs)) if partner < rank => concatenate(theirs, ours.clone()),
                        (_, Some(theirs)) => concatenate(ours.clone(), theirs),
                    };
                    left.pop_front();
                }
            }
            assert!(left.iter().all(VecDeque::is_empty), "{size} ranks");
            assert!(values.iter().all(|all| all.iter().copied().eq(0..size)), "{size} ranks");
        }
    }
}
