//! The kernels against a scalar loop, at every length about their blocks, in place and unaligned.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::Complex;

use super::*;
use crate::region::Region;

const SOURCES: usize = 3;
const GUARD: u8 = 0xa5;

/// Folds three sources into one of them and into a fourth array, and compares both with `expected`.
fn check<T: Element + Debug, O: Combine<T>>(
    operator: O,
    value: impl Fn(i32) -> T,
    expected: impl Fn([T; SOURCES]) -> T,
) {
    let operands = |at| [0, 1, 2].map(|rank| value((at as i32 * (7 + 4 * rank) + rank) % 23 - 11));
    for len in (0..=9).chain([31, 32, 33, 36, 39, 64, 71]) {
        // An odd stride gives each array another misalignment, and leaves guard bytes between them.
        let (bytes, overwritten) = (len * size_of::<T>(), len % SOURCES);
        let place = |array: usize| 1 + array * (bytes + 3)..1 + array * (bytes + 3) + bytes;
        let fill = |memory: &mut [u8], array, element: &dyn Fn(usize) -> T| {
            let elements: Vec<T> = (0..len).map(element).collect();
            memory[place(array)].copy_from_slice(bytemuck::cast_slice(&elements));
        };
        let mut memory = vec![GUARD; place(SOURCES + 1).start];
        (0..SOURCES).for_each(|source| fill(&mut memory, source, &|at| operands(at)[source]));
        let mut wanted = memory.clone();
        for target in [overwritten, SOURCES] {
            fill(&mut wanted, target, &|at| expected(operands(at)));
        }

        // SAFETY: the memory and the operator are left alone until the fold has returned.
        let (whole, reducer) =
            unsafe { (Region::new(&raw mut memory[..]), Reducer::new::<T, O>(&operator)) };
        let arrays = [0, 1, 2, 3].map(|array| whole.slice(place(array)));
        reducer.fold(&arrays[..SOURCES], &[arrays[overwritten], arrays[SOURCES]], Some(SOURCES));
        assert_eq!(memory, wanted, "{} of {len} like {:?}", O::CODE.name(), value(1));
    }
}

#[test]
fn integers_wrap_and_truth_is_0_or_1() {
    macro_rules! integers {
        ($($ty:ty)*) => {$(
            let value = |n: i32| (n as $ty).wrapping_mul(<$ty>::MAX / 5);
            let truths = |values: [$ty; 3]| values.iter().filter(|&&value| value != 0).count();
            check(Sum, value, |[a, b, c]| a.wrapping_add(b).wrapping_add(c));
            check(Product, value, |[a, b, c]| a.wrapping_mul(b).wrapping_mul(c));
            check(Min, value, |[a, b, c]| a.min(b).min(c));
            check(Max, value, |[a, b, c]| a.max(b).max(c));
            check(BitAnd, value, |[a, b, c]| a & b & c);
            check(BitOr, value, |[a, b, c]| a | b | c);
            check(BitXor, value, |[a, b, c]| a ^ b ^ c);
            check(And, |n| value(n % 3), |values| (truths(values) == 3).into());
            check(Or, |n| value(n % 2), |values| (truths(values) > 0).into());
            check(Xor, |n| value(n % 3), |values| (truths(values) % 2 == 1).into());
        )*};
    }
    integers!(u8 i32 i128);
}

#[test]
fn floats_fold_from_the_left() {
    let value = |n: i32| f64::from(n) * 0.1 * 7f64.powi(n);
    check(Sum, value, |[a, b, c]| a + b + c);
    check(Product, value, |[a, b, c]| a * b * c);
    check(Average, |n| value(n) as f32, |[a, b, c]| (a + b + c) / 3.0);
    check(Product, |n| Complex::new(value(n), value(n / 2)), |[a, b, c]| a * b * c);
}

#[test]
fn a_nan_wins_wherever_it_stands() {
    let value = |n: i32| if n % 7 == 3 { f32::NAN } else { n as f32 };
    let unless_nan =
        |values: [f32; 3], other| values.into_iter().find(|v| v.is_nan()).unwrap_or(other);
    check(Min, value, |[a, b, c]| unless_nan([a, b, c], a.min(b).min(c)));
    check(Max, value, |[a, b, c]| unless_nan([a, b, c], a.max(b).max(c)));
}

#[test]
fn half_floats_are_rounded_once() {
    let value = |n: i32| n as f32 * 1.37f32.powi(n);
    let sum = |[a, b, c]: [f32; 3]| a + b + c;
    check(Sum, |n| f16::from_f32(value(n)), |values| f16::from_f32(sum(values.map(f32::from))));
    let mean = |values: [bf16; 3]| bf16::from_f32(sum(values.map(f32::from)) / 3.0);
    check(Average, |n| bf16::from_f32(value(n)), mean);
}

#[test]
fn the_lowest_index_breaks_a_tie() {
    let value = |n: i32| Located::new(n % 2, n.unsigned_abs() as usize);
    let first_by = |sign: i32, values: [Located<i32>; 3]| {
        values.into_iter().min_by_key(|located| (sign * located.value(), located.index())).unwrap()
    };
    check(MinLoc, value, |values| first_by(1, values));
    check(MaxLoc, value, |values| first_by(-1, values));
}

#[test]
fn a_closure_sees_large_elements_in_order() {
    let append = |a: [i32; 5], b: [i32; 5]| [a[1], a[2], a[3], a[4], b[4]];
    check(append, |n| [0, 0, 0, 0, n], |[a, b, c]| [0, 0, a[4], b[4], c[4]]);
}
