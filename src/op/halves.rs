//! Between 16-bit floats and `f32`, with the bits that the `half` crate gives.
//!
//! That crate's conversions branch, so a loop of them is not vectorised. These work out every case
//! and select one.

use half::{bf16, f16};

pub(crate) trait Half: Copy {
    fn widen(self) -> f32;

    /// Rounds to nearest, with ties to even.
    fn narrow(value: f32) -> Self;
}

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0xff << 23;

/// Drops the low `count` bits, rounding to even. A carry runs on into the exponent, as it should.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

impl Half for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let (rounded, quiet_nan) = (round_off(value.to_bits(), 16), value.to_bits() >> 16 | 0x40);
        Self::from_bits(if value.is_nan() { quiet_nan } else { rounded } as u16)
    }
}

/// The difference between the biases of the exponents, 127 and 15, in an `f32`'s place for it.
const REBIAS: u32 = 112 << 23;
/// 2⁻¹⁴, the least normal `f16`, as the bits of an `f32`.
const LEAST_NORMAL: u32 = REBIAS + (1 << 23);
/// 2¹⁶, whose exponent in an `f16` would be all ones.
const TOO_LARGE: u32 = REBIAS + (31 << 23);

impl Half for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let normal = ((bits & 0x7fff) << 13) + REBIAS;
        let subnormal = f32::from_bits(normal + (1 << 23)) - f32::from_bits(LEAST_NORMAL);
        let finite = if normal < LEAST_NORMAL { subnormal.to_bits() } else { normal };
        let magnitude = if normal >= TOO_LARGE { normal | INFINITY } else { finite };
        f32::from_bits(bits << 16 & SIGN | magnitude)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let (sign, bits) = (value.to_bits() & SIGN, value.to_bits() & !SIGN);
        let normal = round_off(bits.wrapping_sub(REBIAS), 13);
        // The last place of a half is 2⁻²⁴, as is a subnormal `f16`'s, so the addition rounds.
        let subnormal = (f32::from_bits(bits) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let special = if bits > INFINITY { 0x7e00 | bits >> 13 & 0x3ff } else { 0x7c00 };
        let finite = if bits < LEAST_NORMAL { subnormal } else { normal };
        Self::from_bits((sign >> 16 | if bits >= TOO_LARGE { special } else { finite }) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every value, and the `f32`s at and beside each tie between two.
    macro_rules! agrees_with_the_crate {
        ($ty:ty, $dropped:literal) => {
            for half in (0..=u16::MAX).map(<$ty>::from_bits) {
                let (ours, theirs) = (half.widen(), half.to_f32());
                assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan());
                let next = <$ty>::from_bits(half.to_bits().wrapping_add(1)).to_f32();
                let tie = theirs.to_bits().wrapping_add(1 << ($dropped - 1));
                for bits in [theirs.to_bits(), tie, (theirs / 2.0 + next / 2.0).to_bits()] {
                    for value in [-1, 0, 1].map(|by| f32::from_bits(bits.wrapping_add_signed(by))) {
                        let theirs = <$ty>::from_f32(value).to_bits();
                        assert_eq!(<$ty>::narrow(value).to_bits(), theirs, "{value:e}");
                    }
                }
            }
        };
    }

    #[test]
    fn conversions_give_the_bits_of_the_half_crate() {
        agrees_with_the_crate!(f16, 13);
        agrees_with_the_crate!(bf16, 16);
        assert_eq!(f16::narrow(1e30), f16::INFINITY);
    }
}
