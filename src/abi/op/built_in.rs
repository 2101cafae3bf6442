//! The predefined operators, on the core's kernels.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use half::f16;
use num_complex::Complex;

use crate::abi::datatype::Primitive;
use crate::element::{Element, ElementType, TypeCode};
use crate::op::{self, Combine, OperatorCode, Reducer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    And,
    Or,
    Xor,
    MinLoc,
    MaxLoc,
    Replace,
    NoOp,
}

pub type Typed = Option<(ElementType, Reducer)>;

/// A pair type's fields, packed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Pair<Value, Index>(Value, Index);

/// The code of a type that the core has no number for. Only its size tells it from others.
pub(super) fn foreign_type(size: usize) -> ElementType {
    ElementType { code: TypeCode(1 << 31 | size as u32), size: size.max(1) }
}

#[inline(always)]
fn reducer<T: Element>(operator: &'static impl Combine<T>) -> Reducer {
    // SAFETY: the operator is static.
    unsafe { Reducer::new(operator) }
}

/// Makes a predefined operator of a function.
pub(super) fn named<T: Element>(code: OperatorCode, function: &'static impl Combine<T>) -> Typed {
    let mut reducer = reducer(function);
    reducer.code = code;
    Some((foreign_type(size_of::<T>()), reducer))
}

impl BuiltIn {
    /// `None` if it does not apply.
    #[inline]
    pub fn on(self, primitive: Primitive) -> Typed {
        /// The operators after a type use its kernel, and the first type names the element.
        macro_rules! among {
            ($element:ty; $($kernel:ty: $($op:ident)*),*) => {{
                let reducer = match self {
                    $($(Self::$op => reducer::<$kernel>(&op::$op),)*)*
                    _ => return None,
                };
                Some((ElementType::of::<$element>(), reducer))
            }};
        }
        // Only an order depends on the sign, so the other kernels serve two types each.
        macro_rules! integer {
            ($ty:ty, $bits:ty) => {
                among!($ty; $ty: Min Max, $bits: Sum Product BitAnd BitOr BitXor And Or Xor)
            };
        }
        match primitive {
            Primitive::Byte => among!(u8; u8: BitAnd BitOr BitXor),
            Primitive::Logical(1) => among!(u8; u8: And Or Xor),
            Primitive::Logical(2) => among!(u16; u16: And Or Xor),
            Primitive::Logical(4) => among!(u32; u32: And Or Xor),
            Primitive::Logical(_) => among!(u64; u64: And Or Xor),
            Primitive::I8 => integer!(i8, u8),
            Primitive::I16 => integer!(i16, u16),
            Primitive::I32 => integer!(i32, u32),
            Primitive::I64 => integer!(i64, u64),
            Primitive::U8 => integer!(u8, u8),
            Primitive::U16 => integer!(u16, u16),
            Primitive::U32 => integer!(u32, u32),
            Primitive::U64 => integer!(u64, u64),
            Primitive::F16 => among!(f16; f16: Sum Product Min Max),
            Primitive::F32 => among!(f32; f32: Sum Product Min Max),
            Primitive::F64 => among!(f64; f64: Sum Product Min Max),
            Primitive::ComplexF32 => among!(Complex<f32>; Complex<f32>: Sum Product),
            Primitive::ComplexF64 => among!(Complex<f64>; Complex<f64>: Sum Product),
            Primitive::FloatInt => self.on_pairs::<f32, i32>(),
            Primitive::DoubleInt => self.on_pairs::<f64, i32>(),
            Primitive::LongInt => self.on_pairs::<i64, i32>(),
            Primitive::IntInt => self.on_pairs::<i32, i32>(),
            Primitive::ShortInt => self.on_pairs::<i16, i32>(),
            Primitive::FloatFloat => self.on_pairs::<f32, f32>(),
            Primitive::DoubleDouble => self.on_pairs::<f64, f64>(),
            #[cfg(target_arch = "x86_64")]
            _ => self.on_long_doubles(primitive),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }

    #[inline(never)]
    pub(super) fn on_pairs<V: Element + PartialOrd, I: Element + PartialOrd>(self) -> Typed {
        match self {
            Self::MinLoc => named(OperatorCode::MIN_LOC, &|a: Pair<V, I>, b: Pair<V, I>| {
                a.extreme(b, Ordering::Less)
            }),
            Self::MaxLoc => named(OperatorCode::MAX_LOC, &|a: Pair<V, I>, b: Pair<V, I>| {
                a.extreme(b, Ordering::Greater)
            }),
            _ => None,
        }
    }
}

impl<Value: Copy + PartialOrd, Index: Copy + PartialOrd> Pair<Value, Index> {
    /// The lower index breaks a tie.
    fn extreme(self, other: Self, wanted: Ordering) -> Self {
        let (Self(ours, our_index), Self(theirs, their_index)) = (self, other);
        let other_wins = match theirs.partial_cmp(&ours) {
            Some(Ordering::Equal) | None => their_index < our_index,
            Some(order) => order == wanted,
        };
        if other_wins { other } else { self }
    }
}
