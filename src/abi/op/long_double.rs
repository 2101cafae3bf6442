//! Arithmetic on C's `long double`, the x87's 80-bit format, for which Rust has no type.

use std::arch::asm;
use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::built_in::{BuiltIn, Typed, named};
use crate::abi::datatype::Primitive;
use crate::op::OperatorCode;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LongDouble([u64; 2]);

type Complex = [LongDouble; 2];

/// Loads `$left` and then `$right` onto the x87's stack, and runs instructions that empty it.
macro_rules! x87 {
    ($left:expr, $right:expr, [$($instruction:literal),*], $($operand:tt)*) => {
        // SAFETY: the pointers are to 16 bytes each, and the x87's stack is empty before and after.
        unsafe {
            asm!(
                "fld tbyte ptr [{left}]", "fld tbyte ptr [{right}]", $($instruction,)*
                left = in(reg) &raw const $left, right = in(reg) &raw const $right, $($operand)*,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            )
        }
    };
}

impl LongDouble {
    fn plus(self, other: Self) -> Self {
        let mut sum = Self::zeroed();
        x87!(self, other, ["faddp", "fstp tbyte ptr [{sum}]"], sum = in(reg) &raw mut sum);
        sum
    }

    fn times(self, other: Self) -> Self {
        let mut product = Self::zeroed();
        x87!(self, other, ["fmulp", "fstp tbyte ptr [{to}]"], to = in(reg) &raw mut product);
        product
    }

    fn negated(self) -> Self {
        Self([self.0[0], self.0[1] ^ 0x8000])
    }

    fn is_below(self, other: Self) -> bool {
        let is_below: u8;
        x87!(self, other, ["fucomip st, st(1)", "fstp st(0)", "seta {flag}"], flag = out(reg_byte) is_below);
        is_below != 0
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

/// A NaN ties with everything.
impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(other.is_below(*self).cmp(&self.is_below(*other)))
    }
}

fn complex_sum([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a.plus(c), b.plus(d)]
}

fn complex_product([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a.times(c).plus(b.times(d).negated()), a.times(d).plus(b.times(c))]
}

impl BuiltIn {
    #[inline(never)]
    pub(super) fn on_long_doubles(self, primitive: Primitive) -> Typed {
        match (primitive, self) {
            (Primitive::LongDouble, Self::Sum) => named(OperatorCode::SUM, &LongDouble::plus),
            (Primitive::LongDouble, Self::Product) => {
                named(OperatorCode::PRODUCT, &LongDouble::times)
            }
            (Primitive::LongDouble, Self::Min) => {
                named(OperatorCode::MIN, &|a: LongDouble, b: LongDouble| if b < a { b } else { a })
            }
            (Primitive::LongDouble, Self::Max) => {
                named(OperatorCode::MAX, &|a: LongDouble, b: LongDouble| if b > a { b } else { a })
            }
            (Primitive::ComplexLongDouble, Self::Sum) => named(OperatorCode::SUM, &complex_sum),
            (Primitive::ComplexLongDouble, Self::Product) => {
                named(OperatorCode::PRODUCT, &complex_product)
            }
            (Primitive::LongDoubleInt, _) => self.on_pairs::<LongDouble, i32>(),
            _ => None,
        }
    }
}
