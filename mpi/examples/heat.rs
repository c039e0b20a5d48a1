//! Heat spreads around a ring. Each rank holds one arc, and trades its ends with its neighbours.

use ferrule::{Op, p2p};

const CELLS_PER_RANK: usize = 8;
const STEPS: usize = 2000;
const CLOCKWISE: i32 = 0;
const ANTICLOCKWISE: i32 = 1;

fn main() {
    ferrule::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
        let mut arc = vec![if rank == 0 { f64::from(size) } else { 0.0 }; CELLS_PER_RANK];

        for _ in 0..STEPS {
            let (mut before, mut after) = ([0.0], [0.0]);
            p2p::scope(|scope| {
                scope.receive(world, &mut before, previous, CLOCKWISE)?;
                scope.receive(world, &mut after, next, ANTICLOCKWISE)?;
                scope.send(world, &arc[CELLS_PER_RANK - 1..], next, CLOCKWISE)?;
                scope.send(world, &arc[..1], previous, ANTICLOCKWISE)
            })?;
            let padded = [&before, &arc[..], &after].concat();
            arc = padded.windows(3).map(|near| near.iter().sum::<f64>() / 3.0).collect();
        }

        let mut hottest = [arc.into_iter().fold(0.0, f64::max)];
        world.allreduce(&mut hottest, &Op::MAX)?;
        if rank == 0 {
            println!("the hottest cell is at {:.3}", hottest[0]);
        }
        Ok(())
    });
}
