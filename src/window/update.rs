//! What an atomic operation does to one element, with the element's type erased.

use half::{bf16, f16};

use crate::element::Element;
use crate::op::{self, Combine};

/// An element that a [`Window`](crate::Window) can change atomically: an integer of up to 64 bits,
/// or a float.
pub trait Atomic: Element + sealed::Numbered {}

/// An operator for a [`Window`](crate::Window)'s atomic operations.
///
/// | operator | elements |
/// |---|---|
/// | [`Sum`](op::Sum), [`Product`](op::Product), [`Min`](op::Min), [`Max`](op::Max) | all |
/// | [`Replace`](op::Replace), [`NoOp`](op::NoOp) | all |
/// | [`BitAnd`](op::BitAnd), [`BitOr`](op::BitOr), [`BitXor`](op::BitXor) | integers |
/// | [`And`](op::And), [`Or`](op::Or), [`Xor`](op::Xor) | integers |
pub trait AtomicOperator<T: Atomic>: sealed::Ruled<T> {}

impl<T: Atomic, O: sealed::Ruled<T>> AtomicOperator<T> for O {}

mod sealed {
    pub trait Numbered {
        #[doc(hidden)]
        const NUMBER: super::Number;
    }

    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot change a window's elements of type `{T}`",
        note = "`unisono::AtomicOperator` lists the operators; a closure cannot travel to the target"
    )]
    pub trait Ruled<T> {
        #[doc(hidden)]
        const RULE: super::Rule;
    }
}

/// Declares an enum whose variants go on the wire as their positions.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident: $($variant:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub(super) fn from_code(code: u8) -> Option<Self> {
                [$(Self::$variant,)*].get(usize::from(code)).copied()
            }
        }
    };
}

coded! {
    /// An [`Atomic`] type.
    Number: U8 U16 U32 U64 I8 I16 I32 I64 F16 Bf16 F32 F64
}

coded! {
    /// An [`AtomicOperator`].
    Rule: Sum Product Min Max Replace NoOp BitAnd BitOr BitXor And Or Xor
}

macro_rules! numbers {
    ($($ty:ty => $number:ident,)*) => {$(
        impl Atomic for $ty {}

        impl sealed::Numbered for $ty {
            const NUMBER: Number = Number::$number;
        }
    )*};
}

numbers! {
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64,
    f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64,
}

macro_rules! rules {
    ($($rule:ident)*; $($plain:ident)*) => {
        $(impl<T> sealed::Ruled<T> for op::$rule where Self: Combine<T> {
            const RULE: Rule = Rule::$rule;
        })*
        $(impl<T> sealed::Ruled<T> for op::$plain {
            const RULE: Rule = Rule::$plain;
        })*
    };
}

rules!(Sum Product Min Max BitAnd BitOr BitXor And Or Xor; Replace NoOp);

impl Number {
    #[inline(always)]
    pub(crate) fn of<T: Atomic>() -> Self {
        T::NUMBER
    }

    /// In bytes.
    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }
}

/// A rule, and a type of element that it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    number: Number,
    rule: Rule,
}

impl Update {
    /// `None` for a rule on bits or truth, and a float.
    pub fn new(number: Number, rule: Rule) -> Option<Self> {
        use Rule::{And, BitAnd, BitOr, BitXor, Or, Xor};
        let needs_integers = matches!(rule, BitAnd | BitOr | BitXor | And | Or | Xor);
        (!(needs_integers && number.is_float())).then_some(Self { number, rule })
    }

    #[inline(always)]
    pub fn of<T: Atomic, O: AtomicOperator<T>>(_: O) -> Self {
        Self { number: T::NUMBER, rule: O::RULE }
    }

    #[inline(always)]
    pub fn number(self) -> Number {
        self.number
    }

    #[inline(always)]
    pub fn rule(self) -> Rule {
        self.rule
    }

    /// The element's new value. Values are in the low bits of a word, and the other bits are zero.
    #[inline(always)]
    pub(super) fn apply(self, old: u64, operand: u64) -> u64 {
        macro_rules! arithmetic {
            ($operator:ident) => {
                arithmetic!($operator: U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32,
                    I64 i64, F16 f16, Bf16 bf16, F32 f32, F64 f64)
            };
            ($operator:ident: $($number:ident $ty:ty),*) => {
                match self.number {
                    $(Number::$number => combine::<$ty, _>(op::$operator, old, operand),)*
                }
            };
        }
        match self.rule {
            Rule::Sum => arithmetic!(Sum),
            Rule::Product => arithmetic!(Product),
            Rule::Min => arithmetic!(Min),
            Rule::Max => arithmetic!(Max),
            Rule::Replace => operand,
            Rule::NoOp => old,
            Rule::BitAnd => old & operand,
            Rule::BitOr => old | operand,
            Rule::BitXor => old ^ operand,
            Rule::And => combine::<u64, _>(op::And, old, operand),
            Rule::Or => combine::<u64, _>(op::Or, old, operand),
            Rule::Xor => combine::<u64, _>(op::Xor, old, operand),
        }
    }
}

#[inline(always)]
fn combine<T: Element, O: Combine<T>>(operator: O, old: u64, operand: u64) -> u64 {
    let value = |bits: u64| bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()]);
    let new = O::narrow(operator.combine(O::widen(value(old)), O::widen(value(operand))));
    bits(bytemuck::bytes_of(&new))
}

/// Up to 8 bytes, as the low bits of a word.
#[inline(always)]
pub(super) fn bits(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}
