//! The reduction loop, compiled once per instruction set and chosen at run time.
//!
//! It works a block at a time: load from every source, combine in registers, store to every target.
//! All of a block's loads precede its stores, so the compiler vectorises it without having to prove
//! that a target is not also a source, which it often is.

use std::panic::resume_unwind;
use std::thread;

use super::reducer::Fold;
use super::{Combine, OperatorCode, exact};
use crate::element::Element;

/// Elements up to this size fit any thread's stack.
const SMALL_ELEMENT: usize = 16 << 10;
/// An operator takes elements by value, and a debug build copies them at each move.
const COPIES_ON_STACK: usize = 256;

/// # Safety
/// `operator` points to a live `O`, and `fold` is as [`Fold`] describes.
pub(super) unsafe fn fold<T: Element, O: Combine<T>>(operator: *const (), fold: &Fold<'_>) {
    // SAFETY: the caller's promise.
    let operator = unsafe { &*operator.cast::<O>() };
    // SAFETY: likewise.
    let run = || unsafe { fold_natively(operator, fold) };
    if const { size_of::<T>() > SMALL_ELEMENT } {
        with_stack(COPIES_ON_STACK * size_of::<T>(), &run);
    } else {
        run();
    }
}

fn with_stack(bytes: usize, run: &(dyn Fn() + Sync)) {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(bytes).spawn_scoped(scope, run);
        let end = thread.expect("no thread with a stack for elements this large").join();
        end.unwrap_or_else(|panic| resume_unwind(panic));
    });
}

/// Never inlined, since its frame may be too large for its caller's stack.
#[inline(never)]
unsafe fn fold_natively<T: Element, O: Combine<T>>(operator: &O, fold: &Fold<'_>) {
    // SAFETY: the caller's promise; the AVX2 version runs only on a CPU that has it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx2") {
            return fold_with_avx2(operator, fold);
        }
        fold_in_blocks(operator, fold);
    }
}

/// Memory is the limit, so wider vectors would gain nothing.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn fold_with_avx2<T: Element, O: Combine<T>>(operator: &O, fold: &Fold<'_>) {
    // SAFETY: the caller's promise.
    unsafe { fold_in_blocks(operator, fold) }
}

#[inline(always)]
unsafe fn fold_in_blocks<T: Element, O: Combine<T>>(operator: &O, fold: &Fold<'_>) {
    let mut done = 0;
    // SAFETY: the caller's promise.
    unsafe {
        if const { O::CODE.0 == OperatorCode::EXACT_SUM.0 } {
            let is_single = size_of::<T>() == size_of::<f32>();
            return if is_single { exact::fold::<f32>(fold) } else { exact::fold::<f64>(fold) };
        }
        #[cfg(target_arch = "x86_64")]
        {
            done += super::half_vectors::fold(operator, fold);
        }
        // 32 `f64` fill half of the vector registers. Larger elements would spill.
        if const { size_of::<T>() <= 8 } {
            done = fold_blocks::<T, O, 32>(operator, fold, done);
        }
        if const { size_of::<T>() <= 16 } {
            done = fold_blocks::<T, O, 4>(operator, fold, done);
        }
        fold_blocks::<T, O, 1>(operator, fold, done);
    }
}

/// Folds whole blocks of `N` elements from index `at` on, and returns where it stopped.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Iterators make this ten times slower in debug builds.
unsafe fn fold_blocks<T: Element, O: Combine<T>, const N: usize>(
    operator: &O,
    fold: &Fold<'_>,
    mut at: usize,
) -> usize {
    let (first, rest) = (fold.sources[0], &fold.sources[1..]);
    let count = first.len() / size_of::<T>();
    while at + N <= count {
        // SAFETY: every region holds `count` elements (invariant R), any bytes are a valid `T`,
        // and no access assumes alignment.
        unsafe {
            let block = |start: *mut u8| start.cast::<T>().add(at).cast::<[T; N]>();
            let mut values = block(first.as_ptr()).read_unaligned();
            let mut wide = [O::widen(values[0]); N];
            for i in 1..N {
                wide[i] = O::widen(values[i]);
            }
            for source in rest {
                let values = block(source.as_ptr()).read_unaligned();
                for i in 0..N {
                    wide[i] = operator.combine(wide[i], O::widen(values[i]));
                }
            }
            if let Some(ranks) = fold.ranks {
                for i in 0..N {
                    wide[i] = O::finish(wide[i], ranks);
                }
            }
            for i in 0..N {
                values[i] = O::narrow(wide[i]);
            }
            for target in fold.targets {
                block(target.as_ptr()).write_unaligned(values);
            }
        }
        at += N;
    }
    at
}
