//! The predefined operators on numbers.

use half::{bf16, f16};
use num_complex::Complex;

use super::{Combine, OperatorCode, accumulate_as};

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
            value.to_f32()
        }

        #[inline(always)]
        fn narrow(value: f32) -> $ty {
            <$ty>::from_f32(value)
        }
    };
}

float! { f32, f32, { accumulate_as!(f32); } }
float! { f64, f64, { accumulate_as!(f64); } }
float! { f16, f32, { accumulate_in_f32!(f16); } }
float! { bf16, f32, { accumulate_in_f32!(bf16); } }
arithmetic! { Complex<f32>, f32, { accumulate_as!(Complex<f32>); } }
arithmetic! { Complex<f64>, f64, { accumulate_as!(Complex<f64>); } }
