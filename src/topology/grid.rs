//! The arithmetic of Cartesian grids. Ranks are in row-major order: the last coordinate runs fastest.

use std::ops::Range;

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    dims: Vec<usize>,
    periods: Vec<bool>,
}

impl Grid {
    /// A grid with exactly `ranks` places, which is not zero.
    pub fn new(dims: &[usize], periods: &[bool], ranks: usize) -> Result<Self> {
        let grid = Self { dims: dims.into(), periods: periods.into() };
        grid.check_per_dimension("periods", periods.len())?;
        let places = match product(dims) {
            Some(places) if places == ranks => return Ok(grid),
            Some(places) => places.to_string(),
            None => "too many".to_owned(),
        };
        Err(Error::invalid(format!(
            "a grid of {dims:?} does not fit: it has {places} places, for {ranks} ranks"
        )))
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    pub fn coords_of(&self, mut rank: usize) -> Vec<usize> {
        let mut coords = self.dims.clone();
        for coord in coords.iter_mut().rev() {
            (rank, *coord) = (rank / *coord, rank % *coord);
        }
        coords
    }

    pub fn rank_at(&self, coords: &[usize]) -> Result<usize> {
        self.check_per_dimension("coordinates", coords.len())?;
        if coords.iter().zip(&self.dims).any(|(coord, len)| coord >= len) {
            let dims = &self.dims;
            return Err(Error::invalid(format!("{coords:?} is outside a grid of {dims:?}")));
        }
        Ok(coords.iter().zip(&self.dims).fold(0, |rank, (coord, len)| rank * len + coord))
    }

    /// The ranks `distance` steps below and above `rank` along `dimension`.
    pub fn shift(
        &self,
        rank: usize,
        dimension: usize,
        distance: isize,
    ) -> Result<[Option<usize>; 2]> {
        let count = self.dims.len();
        if dimension >= count {
            let cause = format!("there is no dimension {dimension}: the grid has {count}");
            return Err(Error::invalid(cause));
        }
        Ok([-1, 1].map(|sign| self.step(rank, dimension, sign * distance as i128)))
    }

    /// The lower and then the upper neighbour of `rank` in each dimension.
    pub fn neighbors(&self, rank: usize) -> Vec<Option<usize>> {
        let both = |dimension| [-1, 1].map(|distance| self.step(rank, dimension, distance));
        (0..self.dims.len()).flat_map(both).collect()
    }

    /// The rank that is `steps` away from `rank`, along each dimension.
    #[cfg(feature = "ndarray")]
    pub fn neighbor(&self, rank: usize, steps: &[isize]) -> Option<usize> {
        let mut steps = steps.iter().enumerate().filter(|(_, by)| **by != 0);
        steps.try_fold(rank, |rank, (dimension, &by)| self.step(rank, dimension, by as i128))
    }

    /// The part of `shape` at `coords`. Lengths differ by one at most, and the longer come first.
    pub fn block(&self, coords: &[usize], shape: &[usize]) -> Result<Vec<Range<usize>>> {
        let count = self.dims.len();
        if shape.len() < count {
            let cause = format!("a shape of {shape:?} has fewer axes than the grid's {count}");
            return Err(Error::invalid(cause));
        }
        let along = |(axis, &len): (usize, &usize)| {
            let (parts, at) = self.dims.get(axis).map_or((1, 0), |&parts| (parts, coords[axis]));
            let start = |at: usize| at * (len / parts) + at.min(len % parts);
            start(at)..start(at + 1)
        };
        Ok(shape.iter().enumerate().map(along).collect())
    }

    /// The grid through `rank` that spans the dimensions to `keep`, and its ranks in this one.
    pub fn sub(&self, rank: usize, keep: &[bool]) -> Result<(Self, Vec<usize>)> {
        self.check_per_dimension("choices to keep", keep.len())?;
        let mut sub = Self { dims: Vec::new(), periods: Vec::new() };
        let mut ranks = vec![0];
        for (dimension, coord) in self.coords_of(rank).into_iter().enumerate() {
            let len = self.dims[dimension];
            let span = if keep[dimension] { 0..len } else { coord..coord + 1 };
            let extend = |outer: usize| span.clone().map(move |coord| outer * len + coord);
            ranks = ranks.into_iter().flat_map(extend).collect();
            if keep[dimension] {
                sub.dims.push(len);
                sub.periods.push(self.periods[dimension]);
            }
        }
        Ok((sub, ranks))
    }

    fn step(&self, rank: usize, dimension: usize, distance: i128) -> Option<usize> {
        let stride: usize = self.dims[dimension + 1..].iter().product();
        let from = rank / stride % self.dims[dimension];
        let (to, len) = (from as i128 + distance, self.dims[dimension] as i128);
        (self.periods[dimension] || (0..len).contains(&to))
            .then(|| rank - from * stride + to.rem_euclid(len) as usize * stride)
    }

    fn check_per_dimension(&self, what: &str, given: usize) -> Result<()> {
        let count = self.dims.len();
        if given == count {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "there are {given} {what}, but the grid has {count} dimensions"
        )))
    }
}

fn product<'a>(dims: impl IntoIterator<Item = &'a usize>) -> Option<usize> {
    dims.into_iter().try_fold(1usize, |product, &len| product.checked_mul(len))
}

/// Replaces the zeros in `dims` so that the grid has `ranks` places. The new lengths are as even as
/// they can be, longest first.
///
/// ```
/// assert_eq!(unisono::dims_create(72, &[0, 0])?, [9, 8]);
/// assert_eq!(unisono::dims_create(24, &[0, 2, 0])?, [4, 2, 3]);
/// # Ok::<(), unisono::Error>(())
/// ```
///
/// # Errors
/// If `ranks` is 0 or above `u32::MAX`, or no such grid has that many places.
pub fn dims_create(ranks: usize, dims: &[usize]) -> Result<Vec<usize>> {
    if ranks == 0 || u32::try_from(ranks).is_err() {
        return Err(Error::invalid(format!("a grid has 1 to {} ranks, not {ranks}", u32::MAX)));
    }
    let free = dims.iter().filter(|&&len| len == 0).count();
    let mut factors = product(dims.iter().filter(|&&len| len != 0))
        .filter(|&fixed| ranks.is_multiple_of(fixed))
        .and_then(|fixed| evenest(ranks / fixed, free, &divisors(ranks / fixed)))
        .ok_or_else(|| Error::invalid(format!("a grid of {dims:?} does not fit {ranks} ranks")))?;
    Ok(dims.iter().map(|&len| if len == 0 { factors.pop().unwrap_or(1) } else { len }).collect())
}

/// The divisors of `number` but 1, ascending.
fn divisors(number: usize) -> Vec<usize> {
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut all: Vec<_> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    all.sort_unstable();
    all.dedup();
    all.split_off(1)
}

/// At most `count` of the `candidates`, ascending, whose product is `number`. The largest is as
/// small as can be, then the next, and so on.
fn evenest(number: usize, count: usize, candidates: &[usize]) -> Option<Vec<usize>> {
    if number == 1 {
        return Some(Vec::new());
    }
    let reaches = |largest: usize| largest.saturating_pow(count.min(64) as u32) >= number;
    let usable =
        |&(_, &largest): &(usize, &usize)| number.is_multiple_of(largest) && reaches(largest);
    candidates.iter().enumerate().filter(usable).find_map(|(at, &largest)| {
        let mut factors = evenest(number / largest, count - 1, &candidates[..=at])?;
        factors.push(largest);
        Some(factors)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_free_dimensions_are_the_evenest_of_all() {
        for ranks in 1..400 {
            let all = (1..=ranks).flat_map(|x| (1..=x).map(move |y| [x, y, ranks / (x * y)]));
            let best = all.filter(|&[x, y, z]| x * y * z == ranks && z <= y).min().unwrap();
            assert_eq!(dims_create(ranks, &[0; 3]).unwrap(), best);
        }
    }

    #[test]
    fn fixed_dimensions_stay_or_are_refused() {
        assert_eq!(dims_create(8192, &[0; 4]).unwrap(), [16, 8, 8, 8]);
        assert_eq!(dims_create(6, &[3, 2]).unwrap(), [3, 2]);
        assert_eq!(dims_create(1, &[]).unwrap(), [0; 0]);
        assert_eq!(dims_create(1 << 31, &[0; 100]).unwrap()[30..32], [2, 1]);
        for (ranks, dims) in [(7, [2, 0]), (8, [2, 2]), (0, [0, 0]), (8, [usize::MAX; 2])] {
            assert!(dims_create(ranks, &dims).is_err(), "{ranks} in {dims:?}");
        }
    }

    #[test]
    fn shifts_wrap_only_where_periodic() {
        let grid = Grid::new(&[3, 4], &[false, true], 12).unwrap();
        assert_eq!(grid.neighbors(3), [None, Some(7), Some(2), Some(0)]);
        assert_eq!(grid.shift(3, 0, -2).unwrap(), [Some(11), None]);
        assert_eq!(grid.shift(5, 1, 7).unwrap(), [Some(6), Some(4)]);
        assert_eq!(grid.shift(5, 1, isize::MIN).unwrap(), [Some(5); 2]);
        assert!((0..12).all(|rank| grid.rank_at(&grid.coords_of(rank)).unwrap() == rank));
    }

    #[test]
    fn a_sub_grid_passes_through_its_rank() {
        let grid = Grid::new(&[2, 3, 2], &[true, false, false], 12).unwrap();
        let (sub, ranks) = grid.sub(9, &[true, false, true]).unwrap();
        assert_eq!((sub.dims(), sub.periods()), (&[2, 2][..], &[true, false][..]));
        assert_eq!(ranks, [2, 3, 8, 9]);
        assert_eq!(grid.sub(9, &[false; 3]).unwrap().1, [9]);
    }
}
