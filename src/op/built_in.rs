//! The predefined operators on numbers.

use half::{bf16, f16};
use num_complex::Complex;

use super::halves::Half;
use super::{Combine, OperatorCode, accumulate_as};
use crate::element::Element;

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name;
    )*};
}

operators! {
    /// Adds. Integers wrap, in debug and release builds alike.
    Sum,
    /// Multiplies. Integers wrap, in debug and release builds alike.
    Product,
    /// The least value, or NaN if there is one.
    Min,
    /// The greatest value, or NaN if there is one.
    Max,
    /// The sum divided by the number of ranks in it.
    Average,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// 1 if no value is zero, else 0.
    And,
    /// 1 if any value is not zero, else 0.
    Or,
    /// 1 if an odd number of values are not zero, else 0.
    Xor,
    /// For a [`Window`](crate::Window) alone: the new value takes the old one's place.
    Replace,
    /// For a [`Window`](crate::Window) alone: the old value stays.
    NoOp,
}

macro_rules! combine {
    ($op:ident $code:ident, $ty:ty, {$($members:tt)*}, |$a:ident, $b:ident| $body:expr) => {
        impl Combine<$ty> for $op {
            const CODE: OperatorCode = OperatorCode::$code;
            $($members)*

            #[inline(always)]
            fn combine(&self, $a: Self::Wide, $b: Self::Wide) -> Self::Wide {
                $body
            }
        }
    };
}

macro_rules! accumulate_truth {
    ($ty:ty) => {
        type Wide = $ty;

        #[inline(always)]
        fn widen(value: $ty) -> $ty {
            <$ty>::from(value != 0)
        }

        #[inline(always)]
        fn narrow(value: $ty) -> $ty {
            value
        }
    };
}

macro_rules! integers {
    ($($ty:ty)*) => {$(
        combine!(Sum SUM, $ty, { accumulate_as!($ty); }, |a, b| a.wrapping_add(b));
        combine!(Product PRODUCT, $ty, { accumulate_as!($ty); }, |a, b| a.wrapping_mul(b));
        combine!(Min MIN, $ty, { accumulate_as!($ty); }, |a, b| a.min(b));
        combine!(Max MAX, $ty, { accumulate_as!($ty); }, |a, b| a.max(b));
        combine!(BitAnd BIT_AND, $ty, { accumulate_as!($ty); }, |a, b| a & b);
        combine!(BitOr BIT_OR, $ty, { accumulate_as!($ty); }, |a, b| a | b);
        combine!(BitXor BIT_XOR, $ty, { accumulate_as!($ty); }, |a, b| a ^ b);
        combine!(And AND, $ty, { accumulate_truth!($ty); }, |a, b| a & b);
        combine!(Or OR, $ty, { accumulate_truth!($ty); }, |a, b| a | b);
        combine!(Xor XOR, $ty, { accumulate_truth!($ty); }, |a, b| a ^ b);
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! arithmetic {
    ($ty:ty, $real:ty, {$($members:tt)*}) => {
        combine!(Sum SUM, $ty, { $($members)* }, |a, b| a + b);
        combine!(Product PRODUCT, $ty, { $($members)* }, |a, b| a * b);
        combine!(Average AVERAGE, $ty, {
            $($members)*

            #[inline(always)]
            fn finish(sum: Self::Wide, ranks: usize) -> Self::Wide {
                sum / ranks as $real
            }
        }, |a, b| a + b);
    };
}

macro_rules! float {
    ($ty:ty, $real:ty, $members:tt) => {
        arithmetic!($ty, $real, $members);
        combine!(Min MIN, $ty, $members, |a, b| if (b < a) | b.is_nan() { b } else { a });
        combine!(Max MAX, $ty, $members, |a, b| if (b > a) | b.is_nan() { b } else { a });
    };
}

macro_rules! accumulate_in_f32 {
    ($ty:ty) => {
        type Wide = f32;

        #[inline(always)]
        fn widen(value: $ty) -> f32 {
            Half::widen(value)
        }

        #[inline(always)]
        fn narrow(value: f32) -> $ty {
            Half::narrow(value)
        }
    };
}

float! { f32, f32, { accumulate_as!(f32); } }
float! { f64, f64, { accumulate_as!(f64); } }
float! { f16, f32, { accumulate_in_f32!(f16); } }
float! { bf16, f32, { accumulate_in_f32!(bf16); } }
arithmetic! { Complex<f32>, f32, { accumulate_as!(Complex<f32>); } }
arithmetic! { Complex<f64>, f64, { accumulate_as!(Complex<f64>); } }

/// A `bool` as it travels.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Truth(pub(crate) u8);

combine!(And AND, Truth, { accumulate_as!(Truth); }, |a, b| Truth(a.0 & b.0));
combine!(Or OR, Truth, { accumulate_as!(Truth); }, |a, b| Truth(a.0 | b.0));
combine!(Xor XOR, Truth, { accumulate_as!(Truth); }, |a, b| Truth(a.0 ^ b.0));

/// The operators and types whose arrays reduce place by place. Were that any `Combine<T>`, the compiler
/// would try arrays of arrays without end wherever it has yet to infer `T`.
pub trait OnNumbers<T>: Combine<T, Wide = T> {}

macro_rules! on_numbers {
    ($($op:ident)*: $types:tt) => {$(on_numbers!(@ $op $types);)*};
    (@ $op:ident [$($ty:ty)*]) => {$(impl OnNumbers<$ty> for $op {})*};
}

on_numbers!(Sum Product Min Max BitAnd BitOr BitXor And Or Xor:
    [u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize]);
on_numbers!(Sum Product Average Min Max: [f32 f64]);
on_numbers!(Sum Product Average: [Complex<f32> Complex<f64>]);

macro_rules! place_by_place {
    ($($op:ident)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Element, const N: usize> Combine<[T; N]> for $op
        where
            Self: OnNumbers<T>,
        {
            type Wide = [T; N];
            const CODE: OperatorCode = <Self as Combine<T>>::CODE;

            #[inline(always)]
            fn widen(values: [T; N]) -> [T; N] {
                values.map(<Self as Combine<T>>::widen)
            }

            #[inline(always)]
            fn combine(&self, left: [T; N], right: [T; N]) -> [T; N] {
                std::array::from_fn(|at| Combine::<T>::combine(self, left[at], right[at]))
            }

            #[inline(always)]
            fn narrow(values: [T; N]) -> [T; N] {
                values
            }

            #[inline(always)]
            fn finish(values: [T; N], ranks: usize) -> [T; N] {
                values.map(|value| <Self as Combine<T>>::finish(value, ranks))
            }
        }
    )*};
}

place_by_place!(Sum Product Min Max Average BitAnd BitOr BitXor And Or Xor);
