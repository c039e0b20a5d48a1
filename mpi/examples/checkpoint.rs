//! Each rank owns one column of a matrix. Together they write it to a file, row by row.

use ferrule::datatype::{Order, Slice};
use ferrule::file::{Mode, Position, View};
use ferrule::{Equivalent, File, Info};

const ROWS: usize = 4;

fn main() {
    ferrule::run(|world| {
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        let column = Vec::from_iter((0..ROWS).map(|row| row * size + rank));
        let rows = Slice { size: ROWS, start: 0, len: ROWS };
        let place =
            usize::datatype().subarray(&[rows, Slice { size, start: rank, len: 1 }], Order::C)?;

        let mode = Mode { delete_on_close: true, ..Mode::READ_WRITE };
        let file = File::open(world, "matrix.bin", mode, &Info::new())?;
        file.set_view(View::new(0, usize::datatype(), place), &Info::new())?;
        file.write_all(Position::At(0), &column)?;
        file.sync()?;

        file.set_view(View::default(), &Info::new())?;
        if rank == 0 {
            let mut matrix = vec![0usize; ROWS * size];
            file.read(Position::At(0), &mut matrix)?;
            println!("{matrix:?}");
        }
        Ok(file.close()?)
    });
}
