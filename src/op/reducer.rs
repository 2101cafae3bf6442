//! An operator and its element type, erased.

use super::{Combine, OperatorCode, kernel};
use crate::element::Element;
use crate::region::Region;

/// One elementwise pass: `sources` are combined from left to right, and the result is written to
/// every target. A target may be the very same region as a source, but may not overlap it otherwise.
///
/// There is at least one source, and all the regions have one length.
pub(crate) struct Fold<'a> {
    pub sources: &'a [Region],
    pub targets: &'a [Region],
    /// How many ranks' values the result holds, if it is final.
    pub ranks: Option<usize>,
}

/// Applies a [`Fold`] with the operator behind the pointer.
pub(crate) type Kernel = unsafe fn(operator: *const (), fold: &Fold<'_>);

#[derive(Clone, Copy)]
pub(crate) struct Reducer {
    kernel: Kernel,
    operator: *const (),
    pub code: OperatorCode,
}

// SAFETY: the pointer stands for a shared reference to an operator, and operators are `Sync`.
unsafe impl Send for Reducer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Reducer {}

impl Reducer {
    /// # Safety
    /// `operator` stays alive and in place until the last use of the reducer.
    #[inline]
    pub unsafe fn new<T: Element, O: Combine<T>>(operator: &O) -> Self {
        // SAFETY: the kernel reads the pointer as the `O` that the caller keeps alive.
        unsafe { Self::from_kernel(kernel::fold::<T, O>, (&raw const *operator).cast(), O::CODE) }
    }

    /// # Safety
    /// Until the last use of the reducer, `kernel` is sound to call with `operator` from any thread.
    #[inline]
    pub unsafe fn from_kernel(kernel: Kernel, operator: *const (), code: OperatorCode) -> Self {
        Self { kernel, operator, code }
    }

    pub fn is_commutative(self) -> bool {
        self.code != OperatorCode::ORDERED_CLOSURE
    }

    /// `target = left ∘ right`, a partial result.
    #[inline]
    pub fn combine(self, target: Region, left: Region, right: Region) {
        self.fold(&[left, right], &[target], None);
    }

    /// Turns a partial result that holds the values of all `ranks` into the final one.
    #[inline]
    pub fn finish(self, result: Region, ranks: usize) {
        // A lone value has been through no fold, so it is not yet 0 or 1 for a logical operator.
        if self.code == OperatorCode::AVERAGE || ranks == 1 {
            self.fold(&[result], &[result], Some(ranks));
        }
    }

    /// See [`Fold`]. A user's operator may panic.
    #[inline]
    pub fn fold(self, sources: &[Region], targets: &[Region], ranks: Option<usize>) {
        let len = sources[0].len();
        assert!(sources.iter().chain(targets).all(|region| region.len() == len));
        // SAFETY: the regions have one length, and the maker of `self` vouched for the operator.
        unsafe { (self.kernel)(self.operator, &Fold { sources, targets, ranks }) }
    }
}
