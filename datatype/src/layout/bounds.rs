//! The sizes and bounds of a type map, computed from those of its parts with every step checked.

use serde::{Deserialize, Serialize};

use super::MAX_DEPTH;
use crate::{Element, Error};

/// A lower and an upper bound, in bytes from a buffer's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub lower: isize,
    pub upper: isize,
}

impl Bounds {
    /// The distance between the bounds. It is negative if a type was resized that way.
    #[inline]
    pub fn extent(self) -> isize {
        self.upper.wrapping_sub(self.lower)
    }

    /// The bounds of `count` copies (at least one), `stride` apart, the first at `displacement`.
    #[inline]
    pub(crate) fn repeated(self, displacement: isize, count: usize, stride: isize) -> Option<Self> {
        let reach = isize::try_from(count - 1).ok()?.checked_mul(stride)?;
        Some(Self {
            lower: self.lower.checked_add(displacement)?.checked_add(reach.min(0))?,
            upper: self.upper.checked_add(displacement)?.checked_add(reach.max(0))?,
        })
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { lower: self.lower.min(other.lower), upper: self.upper.max(other.upper) }
    }
}

/// All that a constructor needs to know about its parts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Summary {
    pub size: usize,
    pub external_size: usize,
    pub elements: usize,
    /// The one kind of element, if there is data and it is all of one kind.
    pub uniform: Option<Element>,
    /// Where the data lies, if there is any.
    pub data: Option<Bounds>,
    /// The union of the parts' bounds, which count where no marker overrides them.
    natural: Option<Bounds>,
    lower_marker: Option<isize>,
    upper_marker: Option<isize>,
    alignment: usize,
    pub depth: usize,
}

impl Summary {
    pub fn of_element(element: Element) -> Self {
        let size = element.primitive.size();
        let bounds = Some(Bounds { lower: 0, upper: size as isize });
        Self {
            size,
            external_size: element.external_size.into(),
            elements: 1,
            uniform: Some(element),
            data: bounds,
            natural: bounds,
            alignment: element.primitive.alignment(),
            ..Self::default()
        }
    }

    pub fn of_markers(lower_marker: Option<isize>, upper_marker: Option<isize>) -> Self {
        Self { natural: Some(Bounds::default()), lower_marker, upper_marker, ..Self::default() }
    }

    pub fn with_markers(self, lower: isize, upper: isize) -> Self {
        let natural = Some(Bounds { lower, upper });
        Self { natural, lower_marker: Some(lower), upper_marker: Some(upper), ..self }
    }

    pub fn bounds(&self) -> Bounds {
        let natural = self.natural.unwrap_or_default();
        Bounds {
            lower: self.lower_marker.unwrap_or(natural.lower),
            upper: self.upper_marker.unwrap_or(natural.upper),
        }
    }

    /// The summary of `count` copies, `stride` apart, the first at `displacement`.
    pub fn repeated(
        &self,
        displacement: isize,
        count: usize,
        stride: isize,
    ) -> Result<Self, Error> {
        if count == 0 {
            return Ok(Self { depth: self.depth, ..Self::default() });
        }
        let spread = |bounds: Option<Bounds>| {
            bounds
                .map(|b| b.repeated(displacement, count, stride).ok_or(Error::Overflow))
                .transpose()
        };
        let point = |marker: Option<isize>| marker.map(|at| Bounds { lower: at, upper: at });
        let times = |amount: usize| amount.checked_mul(count).ok_or(Error::Overflow);
        Ok(Self {
            size: times(self.size)?,
            external_size: times(self.external_size)?,
            elements: times(self.elements)?,
            data: spread(self.data)?,
            natural: spread(self.natural)?,
            lower_marker: spread(point(self.lower_marker))?.map(|bounds| bounds.lower),
            upper_marker: spread(point(self.upper_marker))?.map(|bounds| bounds.upper),
            ..*self
        })
    }

    pub fn append(&mut self, next: &Self) -> Result<(), Error> {
        let sum = |a: usize, b: usize| a.checked_add(b).ok_or(Error::Overflow);
        if self.size == 0 {
            self.uniform = next.uniform;
        } else if next.size > 0 && self.uniform != next.uniform {
            self.uniform = None;
        }
        self.size = sum(self.size, next.size)?;
        self.external_size = sum(self.external_size, next.external_size)?;
        self.elements = sum(self.elements, next.elements)?;
        self.data = merge(self.data, next.data, Bounds::union);
        self.natural = merge(self.natural, next.natural, Bounds::union);
        self.lower_marker = merge(self.lower_marker, next.lower_marker, isize::min);
        self.upper_marker = merge(self.upper_marker, next.upper_marker, isize::max);
        self.alignment = self.alignment.max(next.alignment);
        self.depth = self.depth.max(next.depth);
        Ok(())
    }

    /// Rounds the extent up to the strictest alignment, unless a marker fixes the upper bound.
    pub fn padded(mut self) -> Result<Self, Error> {
        let extent = self.bounds().extent();
        if let (Some(natural), None) = (&mut self.natural, self.upper_marker) {
            let padding = extent.wrapping_neg().rem_euclid(self.alignment.max(1) as isize);
            natural.upper = natural.upper.checked_add(padding).ok_or(Error::Overflow)?;
        }
        Ok(self)
    }

    /// Counts one more level of nesting, and checks the module's invariant.
    pub fn nested(self) -> Result<Self, Error> {
        let fits = |bounds: Bounds| bounds.upper.checked_sub(bounds.lower).is_some();
        if self.size > isize::MAX as usize || !fits(self.bounds()) || !self.data.is_none_or(fits) {
            return Err(Error::Overflow);
        }
        if self.depth == MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

fn merge<T>(a: Option<T>, b: Option<T>, both: fn(T, T) -> T) -> Option<T> {
    a.into_iter().chain(b).reduce(both)
}
