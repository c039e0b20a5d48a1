//! When the engine polls operations, and what an abort does. It takes two ranks and a case's name.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::collective::{Call, Collective, Root};
use ferrule::file::{Access, Data, Direction, Mode, Position};
use ferrule::request::{self, Cause, Completion, Operation, Waker};
use ferrule::{Comm, Equivalent, File, Info, Peer, Request, Result, Status, p2p, runtime};
use ferrule_collectives::{Collectives, Nonblocking, Placement, Site, Tuning};

static POLLS: AtomicUsize = AtomicUsize::new(0);

struct Counted(Nonblocking);

impl Operation for Counted {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        POLLS.fetch_add(1, Relaxed);
        Some(self.0.poll(waker)?.map(|()| Status::default()).map_err(Into::into).into())
    }

    fn abort(&mut self, cause: Cause) {
        self.0.abort(cause);
    }
}

/// Rank 0 starts all barriers at once, and they end in as many passes.
fn many_collectives(world: &Comm) -> Result<()> {
    const COUNT: usize = 300;
    let comm = world.duplicate()?;
    let collectives = Collectives::new(Site {
        engine: runtime::engine(),
        rank: comm.rank(),
        context: comm.context(),
        placement: Placement::new(vec![0, 0]),
        remote: None,
        tuning: Tuning::get()?,
    });
    let start = || -> Result<Request> {
        let barrier = collectives.start(Call::new(Collective::Barrier), std::sync::Arc::new(()))?;
        Ok(Request::new(Counted(barrier)).spawned())
    };
    if world.rank() == 1 {
        world.receive::<u8>(&mut [], 0, 0)?;
        world.send::<u8>(&[], 0, 0)?;
        for _ in 0..COUNT {
            world.receive::<u8>(&mut [], 0, 0)?;
            start()?.wait()?;
        }
        return Ok(());
    }
    let requests = (0..COUNT).map(|_| start()).collect::<Result<Vec<_>>>()?;
    // Sends that found the link full wake their barriers later. These have all left after this.
    world.send::<u8>(&[], 1, 0)?;
    world.receive::<u8>(&mut [], 1, 0)?;
    request::progress();
    let before = POLLS.load(Relaxed);
    (0..1000).for_each(|_| request::progress());
    assert_eq!(POLLS.load(Relaxed), before, "idle operations were polled");
    for request in requests {
        world.send::<u8>(&[], 1, 0)?;
        request.wait()?;
    }
    let polls = POLLS.load(Relaxed);
    assert!(polls <= 4 * COUNT, "{polls} polls");
    Ok(())
}

fn abort(request: &Request) {
    assert!(!request.test());
    request.abort(Cause::System("enough".into()));
}

fn assert_aborted<T: std::fmt::Debug>(result: Result<T>) {
    assert_eq!(result.unwrap_err().to_string(), "enough");
}

/// The root sends only after the abort.
fn abort_collective(world: &Comm) -> Result<()> {
    let (comm, mut values) = (world.duplicate()?, [world.rank(); 100]);
    // SAFETY: the values are read only while the request is inactive.
    let output = unsafe { u32::target(&mut values) }.into();
    let call = Call { root: Root::Rank(1), output, ..Call::new(Collective::Bcast) };
    let request = comm.prepare_collective(call)?;
    if world.rank() == 0 {
        request.start()?;
        abort(&request);
        assert_aborted(request.wait_round());
    }
    world.barrier()?;
    request.start()?;
    match world.rank() {
        0 => assert_aborted(request.wait_round()),
        _ => drop(request.wait_round()?),
    }
    world.barrier()?;
    assert_eq!(values, [world.rank(); 100]);
    request.free()
}

/// Rank 0 aborts a collective read that waits for rank 1, and one that is queued behind it.
fn abort_file(world: &Comm) -> Result<()> {
    let mode = Mode { create: true, ..Mode::READ_WRITE };
    let file = File::open(world, "data", mode, &Info::new())?;
    file.write_all(Position::At(0), &[7u8; 100])?;
    let mut rooms = [[0u8; 100]; 2];
    let start = |room: &mut [u8; 100]| {
        // SAFETY: the room is read only after the access has ended.
        let data = unsafe { Data::new(room.as_mut_ptr(), room.len(), &u8::datatype()) }?;
        file.start_access_all(Access {
            direction: Direction::Read,
            position: Position::At(0),
            data,
        })
    };
    if world.rank() == 0 {
        let [running, queued] = rooms.each_mut().map(start);
        for request in [queued?, running?] {
            abort(&request);
            assert_aborted(request.wait());
        }
        assert_aborted(file.sync());
    }
    world.barrier()?;
    if world.rank() == 1 {
        // It sends what rank 0 had waited for, and then waits for rank 0's result.
        let request = start(&mut rooms[0])?;
        abort(&request);
        assert_aborted(request.wait());
    }
    world.barrier()?;
    assert!(world.rank() == 1 || rooms == [[0; 100]; 2]);
    Ok(())
}

/// None of these has a partner.
fn abort_point_to_point(world: &Comm) -> Result<()> {
    let (other, mut room) = (Peer::Rank(1 - world.rank()), [0u8; 8]);
    // SAFETY: nothing else uses the room.
    let room = unsafe { u8::target(&mut room) };
    for request in [
        world.prepare_receive(room.clone(), other, Some(0))?,
        world.prepare_send(room.clone(), other, 1, p2p::Mode::Synchronous)?,
        world.prepare_partitioned_receive(room.clone(), 2, other, 2)?,
        world.prepare_partitioned_send(room, 2, other, 3)?,
    ] {
        request.start()?;
        abort(&request);
        assert_aborted(request.wait_round());
        request.free()?;
    }
    world.barrier()
}

fn main() {
    let case = std::env::args().nth(1).unwrap_or_default();
    ferrule::run(|world| {
        match case.as_str() {
            "many-collectives" => many_collectives(world),
            "abort-collective" => abort_collective(world),
            "abort-file" => abort_file(world),
            "abort-point-to-point" => abort_point_to_point(world),
            other => unreachable!("there is no case {other:?}"),
        }?;
        println!("ok");
        Ok(())
    });
}
