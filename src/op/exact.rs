//! The correctly rounded sum, and its kernel.
//!
//! A sum and its rounding errors are kept in two `f64`, in vector registers (Ogita, Rump and Oishi,
//! 2005). Where those two turn out not to hold it exactly, the place is done again in an [`Accumulator`].

use std::ops::Range;

use super::reducer::Fold;
use super::{Accumulator, Combine, Float, OperatorCode, accumulate_as};
use crate::region::Region;

/// Adds `f32` or `f64` as if in exact arithmetic, and rounds once, to nearest with ties to even.
///
/// So the bits depend on the values alone: not on their order, the ranks' hosts, the length of the
/// data or the algorithm. No partial sum overflows. A NaN, or infinities of both signs, give the one
/// positive quiet NaN. A sum is −0 only if all its terms are.
///
/// Between hosts no partial sums are formed, so every rank exchanges long data with every other.
///
/// ```
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let total = world.iallreduce(vec![0.1f32; 8], unisono::op::ExactSum).await?;
/// assert_eq!(total[0], 0.1 * world.size() as f32);
/// # world.finalize().await }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExactSum;

/// The code selects [`fold`], which must be given all the operands at once.
impl<T: Float> Combine<T> for ExactSum {
    const CODE: OperatorCode = OperatorCode::EXACT_SUM;
    accumulate_as!(T);

    fn combine(&self, left: T, right: T) -> T {
        Accumulator::of([left, right].into_iter()).round()
    }
}

/// The rounded sum, and what it lacks of the true one (Knuth's TwoSum). That is NaN after an overflow.
#[inline(always)]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_in_sum = sum - a;
    (sum, (a - (sum - b_in_sum)) + (b - b_in_sum))
}

/// # Safety
/// `fold` is as [`Fold`] describes.
#[inline(always)]
pub(super) unsafe fn fold<T: Float>(fold: &Fold<'_>) {
    const BLOCK: usize = 16;
    let count = fold.sources[0].len() / size_of::<T>();
    let mut at = 0;
    while at < count {
        // SAFETY: the caller's promise, and the places are below `count`.
        unsafe {
            if at + BLOCK > count || !try_block::<T, BLOCK>(fold, at) {
                fold_singly::<T>(fold, at..count.min(at + BLOCK));
            }
        }
        at += BLOCK;
    }
}

/// Kept apart, so that the blocks stay in registers.
#[inline(never)]
unsafe fn fold_singly<T: Float>(fold: &Fold<'_>, places: Range<usize>) {
    for at in places {
        // SAFETY: every region holds the place (invariant R), and no access assumes alignment.
        unsafe {
            if !try_block::<T, 1>(fold, at) {
                let place = |region: &Region| region.as_ptr().cast::<T>().add(at);
                let terms = fold.sources.iter().map(|source| place(source).read_unaligned());
                let sum: T = Accumulator::of(terms).round();
                fold.targets.iter().for_each(|target| place(target).write_unaligned(sum));
            }
        }
    }
}

/// Sums the `N` places from `at` on, which the regions hold. It writes nothing unless all are exact.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As in the general kernel.
unsafe fn try_block<T: Float, const N: usize>(fold: &Fold<'_>, at: usize) -> bool {
    // SAFETY: as in the general kernel.
    let block = |region: &Region| unsafe { region.as_ptr().cast::<T>().add(at).cast::<[T; N]>() };
    // SAFETY: likewise.
    let load = |source: &Region| unsafe { block(source).read_unaligned() };

    let mut results = load(&fold.sources[0]);
    let (mut sum, mut error, mut lost) = ([0.0f64; N], [0.0f64; N], [0u64; N]);
    for i in 0..N {
        sum[i] = results[i].into();
    }
    for source in &fold.sources[1..] {
        let terms = load(source);
        for i in 0..N {
            let (rounded, missing) = two_sum(sum[i], terms[i].into());
            // To round `sum + error` to an `f32` would round twice.
            let (kept, missing) =
                if size_of::<T>() == 8 { two_sum(error[i], missing) } else { (0.0, missing) };
            (sum[i], error[i], lost[i]) = (rounded, kept, lost[i] | missing.to_bits());
        }
    }
    let mut any_lost = 0;
    for i in 0..N {
        // To subtract +0 leaves a sum of −0 as it is, where to add it would not.
        results[i] = T::from_f64(sum[i] - (0.0 - error[i]));
        any_lost |= lost[i] << 1 | u64::from(sum[i].is_nan());
    }
    if any_lost != 0 {
        return false;
    }
    for target in fold.targets {
        // SAFETY: as in the general kernel.
        unsafe { block(target).write_unaligned(results) };
    }
    true
}
