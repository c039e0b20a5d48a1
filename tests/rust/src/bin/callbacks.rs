//! The program's own code inside the library. usage: callbacks CASE

use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrule::datatype::Constructor;
use ferrule::{Comm, Datatype, Equivalent, Op, Request, Result};

/// Its datatype lists the fields in another order than memory has them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Tally {
    sum: f64,
    most: u64,
}

// SAFETY: two numbers with no padding, and the datatype covers both.
unsafe impl Equivalent for Tally {
    fn datatype() -> Datatype {
        let fields = vec![(8, 1, u64::datatype()), (0, 1, f64::datatype())];
        Constructor::Struct { fields }.commit().expect("it is small")
    }
}

fn operations(world: &Comm) -> Result<()> {
    let (rank, size) = (f64::from(world.rank()), f64::from(world.size()));
    let add = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
    let mut pairs = [[1.0, 2.0]; 3];
    world.allreduce(&mut pairs, &Op::new(true, add))?;
    assert_eq!(pairs, [[size, 2.0 * size]; 3]);

    let mut squares = [[[1.0, 2.0]; 2]];
    world.scan(&mut squares, &Op::new(true, move |a: [_; 2], b| [add(a[0], b[0]), a[1]]))?;
    assert_eq!(squares, [[[rank + 1.0, 2.0 * (rank + 1.0)], [1.0, 2.0]]]);

    let join = |a: Tally, b: Tally| Tally { sum: a.sum + b.sum, most: a.most.max(b.most) };
    let mut tallies = [Tally { sum: 0.5, most: world.rank().into() }; 2];
    world.allreduce(&mut tallies, &Op::new(true, join))?;
    assert_eq!(tallies, [Tally { sum: size / 2.0, most: u64::from(world.size()) - 1 }; 2]);

    assert!(world.allreduce(&mut [[1u64, 2]], &Op::new(true, add)).is_err());
    assert!(world.allreduce(&mut [[1.0; 3]], &Op::new(true, add)).is_err());
    Ok(())
}

fn main() {
    let case = std::env::args().nth(1).unwrap_or_default();
    ferrule::run(|world| {
        let unwound = catch_unwind(AssertUnwindSafe(|| match case.as_str() {
            "operations" => operations(world),
            "panic-in-progress" => {
                let mut is_first = true;
                let poll = move || {
                    assert!(std::mem::take(&mut is_first), "the second poll");
                    None
                };
                Request::polling(poll).free()?;
                world.receive(&mut [0u8; 3000], world.rank(), 5).map(drop)
            }
            "panic-in-reduction" => {
                world.allreduce(&mut [1u8; 3000], &Op::new(true, |_: u8, _| panic!("no sum")))
            }
            other => unreachable!("there is no case {other:?}"),
        }));
        unwound.map_err(|_| "unwound past posted operations")??;
        println!("ok");
        Ok(())
    });
}
