//! Extremes that remember where they came from.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::{Combine, OperatorCode, accumulate_as};
use crate::element::Element;

/// A value and an index of your choice, such as its rank: the element of [`MinLoc`] and [`MaxLoc`].
///
/// ```
/// use unisono::op::{Located, MaxLoc};
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let load = 0.5 + world.rank() as f32;
/// let [busiest] = world.iallreduce([Located::new(load, world.rank())], MaxLoc).await?;
/// assert_eq!(busiest.index(), world.size() - 1);
/// # world.finalize().await }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)] // An element has no padding, whatever the size of `T`.
pub struct Located<T> {
    value: T,
    index: usize,
}

impl<T: Copy> Located<T> {
    /// Pairs `value` with `index`.
    pub fn new(value: T, index: usize) -> Self {
        Self { value, index }
    }

    /// The value that is compared.
    pub fn value(self) -> T {
        self.value
    }

    /// The index that goes with it.
    pub fn index(self) -> usize {
        self.index
    }
}

impl<T: Copy + PartialOrd> Located<T> {
    #[inline(always)]
    fn extreme(self, other: Self, wanted: Ordering) -> Self {
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let (ours, theirs) = (self.value(), other.value());
        let other_wins = match theirs.partial_cmp(&ours) {
            Some(order) if order.is_ne() => order == wanted,
            None if is_nan(ours) != is_nan(theirs) => is_nan(theirs),
            _ => other.index() < self.index(),
        };
        if other_wins { other } else { self }
    }
}

/// The least [`Located`] value, or a NaN if there is one. The lowest index breaks a tie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MinLoc;

/// The greatest [`Located`] value, or a NaN if there is one. The lowest index breaks a tie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MaxLoc;

impl<T: Element + PartialOrd> Combine<Located<T>> for MinLoc {
    const CODE: OperatorCode = OperatorCode::MIN_LOC;
    accumulate_as!(Located<T>);

    #[inline(always)]
    fn combine(&self, left: Located<T>, right: Located<T>) -> Located<T> {
        left.extreme(right, Ordering::Less)
    }
}

impl<T: Element + PartialOrd> Combine<Located<T>> for MaxLoc {
    const CODE: OperatorCode = OperatorCode::MAX_LOC;
    accumulate_as!(Located<T>);

    #[inline(always)]
    fn combine(&self, left: Located<T>, right: Located<T>) -> Located<T> {
        left.extreme(right, Ordering::Greater)
    }
}
