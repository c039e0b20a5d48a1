//! Integrates 4 / (1 + x²) from 0 to 1. The argument is the number of strips.

use ferrule::Op;

fn main() {
    ferrule::run(|world| {
        let asked = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse::<u32>())?;
        let strips = world.broadcast_value(0, (world.rank() == 0).then_some(asked))?;

        let width = 1.0 / f64::from(strips);
        let mine = (world.rank()..strips).step_by(world.size() as usize);
        let heights = mine.map(|strip| 4.0 / (1.0 + ((f64::from(strip) + 0.5) * width).powi(2)));
        let area = heights.sum::<f64>() * width;

        if let Some(total) = world.reduce(0, &[area], &Op::SUM)? {
            println!("pi is about {:.8}", total[0]);
        }
        Ok(())
    });
}
