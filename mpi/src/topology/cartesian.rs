//! Grids and tori, whose ranks are in row-major order.

use super::{Neighbours, Topology};
use crate::comm::Comm;
use crate::error::Result;
use crate::{bail, error};

/// One direction of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The number of processes along it.
    pub len: u32,
    /// Whether its ends are neighbours.
    pub periodic: bool,
}

impl Dimension {
    fn wrap(self, coordinate: i64) -> Option<u32> {
        let wrapped = coordinate.rem_euclid(self.len.into());
        (self.periodic || wrapped == coordinate).then_some(wrapped as u32)
    }
}

/// A grid. With no dimensions it has one process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    dimensions: Vec<Dimension>,
    size: u32,
}

impl Cartesian {
    /// Fails for an empty dimension.
    pub fn new(dimensions: Vec<Dimension>) -> Result<Self> {
        if let Some(index) = dimensions.iter().position(|dimension| dimension.len == 0) {
            bail!(Dims, "dims[{index}] is 0, but must be positive");
        }
        let size = dimensions.iter().try_fold(1_u32, |size, next| size.checked_mul(next.len));
        let size = size.ok_or_else(|| error!(Arg, "dims make more than 2^32 processes"))?;
        Ok(Self { dimensions, size })
    }

    /// The one in which ranks change slowest comes first.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// The number of processes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Where `rank` is.
    pub fn coordinates(&self, rank: u32) -> Result<Vec<u32>> {
        if rank >= self.size {
            bail!(Rank, "rank is {rank}, but the grid has {} processes", self.size);
        }
        let along = |(axis, dimension): (_, &Dimension)| rank / self.stride(axis) % dimension.len;
        Ok(self.dimensions.iter().enumerate().map(along).collect())
    }

    /// Who is at `coordinates`, which wrap around in periodic dimensions.
    pub fn rank(&self, coordinates: &[i32]) -> Result<u32> {
        let mut rank = 0;
        for (axis, (dimension, &at)) in self.dimensions.iter().zip(coordinates).enumerate() {
            let len = dimension.len;
            let Some(at) = dimension.wrap(at.into()) else {
                bail!(Arg, "coords[{axis}] is {at}, but dims[{axis}] is {len} and not periodic");
            };
            rank = rank * len + at;
        }
        Ok(rank)
    }

    /// Those `distance` before and after `rank` along `axis`.
    pub fn shift(&self, rank: u32, axis: usize, distance: i32) -> Result<[Option<u32>; 2]> {
        let count = self.dimensions.len();
        if count == 0 {
            bail!(Topology, "the grid has no dimension to shift along");
        }
        if axis >= count {
            bail!(Arg, "direction is {axis}, but the grid has {count} dimensions");
        }
        Ok(self.around(rank, axis, distance.into()))
    }

    pub(super) fn neighbours(&self, rank: u32) -> Neighbours {
        (0..self.dimensions.len()).flat_map(|axis| self.around(rank, axis, 1)).collect()
    }

    fn around(&self, rank: u32, axis: usize, distance: i64) -> [Option<u32>; 2] {
        let (dimension, stride) = (self.dimensions[axis], self.stride(axis));
        let here = rank / stride % dimension.len;
        [-distance, distance].map(|step| {
            let there = dimension.wrap(i64::from(here) + step)?;
            Some(rank - here * stride + there * stride)
        })
    }

    fn stride(&self, axis: usize) -> u32 {
        self.dimensions[axis + 1..].iter().map(|dimension| dimension.len).product()
    }
}

impl Comm {
    /// The first processes, arranged in `grid`. The rest get no communicator.
    pub fn create_cartesian(&self, grid: Cartesian) -> Result<Option<Self>> {
        self.first_in(grid.size, Topology::Cartesian(grid))
    }

    /// Fails unless the communicator is a grid.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => bail!(Topology, "comm has no Cartesian topology"),
        }
    }

    /// Cuts the grid into slices that have the dimensions to `keep`.
    pub fn cartesian_slice(&self, keep: &[bool]) -> Result<Self> {
        let grid = self.cartesian()?;
        let (mut kept, mut position) = (Vec::new(), Vec::new());
        let coordinates = grid.coordinates(self.rank())?;
        for ((&dimension, at), &keep) in grid.dimensions.iter().zip(coordinates).zip(keep) {
            if keep { kept.push(dimension) } else { position.push(at) }
        }
        let slice = self.split(Some(position), 0)?.expect("every process has a colour");
        Ok(slice.shaped(Topology::Cartesian(Cartesian::new(kept)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_periodic_dimension_wraps() {
        let dimensions = [(2, false), (3, true)].map(|(len, periodic)| Dimension { len, periodic });
        let grid = Cartesian::new(dimensions.into()).unwrap();
        assert_eq!(grid.coordinates(5), Ok(vec![1, 2]));
        assert_eq!(grid.neighbours(5), [Some(2), None, Some(4), Some(3)]);
        assert_eq!(grid.rank(&[1, -4]), Ok(5));
        assert!(grid.rank(&[2, 0]).is_err());
        assert_eq!(grid.shift(0, 1, i32::MIN), Ok([Some(2), Some(1)]));
    }
}
