//! Reduction operators.
//!
//! | operator | elements |
//! |---|---|
//! | [`Sum`], [`Product`] | integers, which wrap; floats; complex numbers |
//! | [`ExactSum`] | `f32`, `f64`: the same bits in any order |
//! | [`Average`] | floats, complex numbers |
//! | [`Min`], [`Max`] | integers; floats, where a NaN wins |
//! | [`BitAnd`], [`BitOr`], [`BitXor`] | integers |
//! | [`And`], [`Or`], [`Xor`] | a `bool`; integers: zero is false, and the result is 0 or 1 |
//! | [`MinLoc`], [`MaxLoc`] | [`Located`] values |
//! | a closure `Fn(T, T) -> T` | any, folded in rank order |
//! | [`Commutative`] of a closure | any, folded in whichever order is fastest |
//!
//! An element may also be an array, such as the `[f64; 3]` of a `Vec<[f64; 3]>`, which is reduced place
//! by place. That is for the operators on numbers but `ExactSum`, and not for arrays of arrays, `f16` or `bf16`.
//!
//! `f16` and `bf16` are accumulated in `f32`. The result is rounded once, at the end, to nearest
//! with ties to even. So their sums, products and averages cross a network as `f32`.

mod accumulator;
mod built_in;
mod exact;
#[cfg(target_arch = "x86_64")]
mod half_vectors;
pub(crate) mod halves;
mod kernel;
mod located;
mod reducer;
#[cfg(test)]
mod tests;

pub(crate) use accumulator::Accumulator;
pub use accumulator::Float;
pub(crate) use built_in::Truth;
pub use built_in::{
    And, Average, BitAnd, BitOr, BitXor, Max, Min, NoOp, Or, Product, Replace, Sum, Xor,
};
pub use exact::ExactSum;
pub use located::{Located, MaxLoc, MinLoc};
#[cfg(feature = "abi")]
pub(crate) use reducer::Fold;
pub(crate) use reducer::Reducer;
pub(crate) use sealed::{Combine, OperatorCode};

use crate::element::Element;

/// An associative way to combine two `T`. The [module](self) lists the operators.
///
/// It is sealed, and the members that it inherits are not part of the API.
pub trait Operator<T: Element>: Combine<T> {}

impl<T: Element, O: Combine<T>> Operator<T> for O {}

mod sealed {
    /// An operator's name on the wire.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OperatorCode(pub(crate) u8);

    /// What a kernel needs of an operator.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot reduce elements of type `{T}`",
        note = "`unisono::op` lists each operator's types; a closure needs its types written out"
    )]
    pub trait Combine<T>: Send + Sync + 'static {
        /// The type in which partial results are held.
        #[doc(hidden)]
        type Wide: Copy;
        #[doc(hidden)]
        const CODE: OperatorCode;

        #[doc(hidden)]
        fn widen(value: T) -> Self::Wide;
        #[doc(hidden)]
        fn combine(&self, left: Self::Wide, right: Self::Wide) -> Self::Wide;
        #[doc(hidden)]
        fn narrow(value: Self::Wide) -> T;

        /// The last step, once the values of all `ranks` are in.
        #[inline(always)]
        #[doc(hidden)]
        fn finish(value: Self::Wide, _ranks: usize) -> Self::Wide {
            value
        }
    }
}

macro_rules! operator_codes {
    ($($code:literal $constant:ident $name:literal,)*) => {
        impl OperatorCode {
            $(pub(crate) const $constant: Self = Self($code);)*

            pub(crate) fn name(self) -> &'static str {
                match self.0 {
                    $($code => $name,)*
                    _ => "an unknown operator",
                }
            }
        }
    };
}

operator_codes! {
    0 NONE "no operator", 1 SUM "Sum", 2 PRODUCT "Product", 3 MIN "Min", 4 MAX "Max",
    5 AVERAGE "Average", 6 BIT_AND "BitAnd", 7 BIT_OR "BitOr", 8 BIT_XOR "BitXor",
    9 AND "And", 10 OR "Or", 11 XOR "Xor", 12 MIN_LOC "MinLoc", 13 MAX_LOC "MaxLoc",
    14 ORDERED_CLOSURE "a closure", 15 COMMUTATIVE_CLOSURE "a commutative closure",
    16 EXACT_SUM "ExactSum",
}

impl OperatorCode {
    pub(crate) fn is_built_in(self) -> bool {
        !matches!(self, Self::ORDERED_CLOSURE | Self::COMMUTATIVE_CLOSURE)
    }
}

/// Marks a closure whose operands may be swapped, which allows faster algorithms between hosts.
///
/// ```
/// use unisono::op::Commutative;
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let total = world.iallreduce(200u8, Commutative(u8::saturating_add)).await?;
/// assert!(total >= 200);
/// # world.finalize().await }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

/// The members of [`Combine`] for an operator that accumulates in the element type.
macro_rules! accumulate_as {
    ($ty:ty) => {
        type Wide = $ty;

        #[inline(always)]
        fn widen(value: $ty) -> $ty {
            value
        }

        #[inline(always)]
        fn narrow(value: $ty) -> $ty {
            value
        }
    };
}
use accumulate_as;

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> Combine<T> for F {
    const CODE: OperatorCode = OperatorCode::ORDERED_CLOSURE;
    accumulate_as!(T);

    #[inline(always)]
    fn combine(&self, left: T, right: T) -> T {
        self(left, right)
    }
}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> Combine<T> for Commutative<F> {
    const CODE: OperatorCode = OperatorCode::COMMUTATIVE_CLOSURE;
    accumulate_as!(T);

    #[inline(always)]
    fn combine(&self, left: T, right: T) -> T {
        self.0(left, right)
    }
}
