//! A fixed-point number wide enough to hold any sum of floats exactly (Kulisch, 1971).

use crate::element::Element;

/// `f32` or `f64`, which can be summed exactly.
pub trait Float: Element + Into<f64> + sealed::Format {}

impl Float for f32 {}
impl Float for f64 {}

mod sealed {
    pub trait Format {
        /// The bits of the significand, with the hidden one.
        const PRECISION: u32;
        /// The place of the least subnormal, counted from that of `f64`.
        const LEAST_PLACE: u32;
        const INFINITY_BITS: u64;

        /// Rounds to nearest.
        fn from_f64(value: f64) -> Self;
        fn with_bits(magnitude: u64, is_negative: bool) -> Self;
    }

    macro_rules! format {
        ($float:ty, $bits:ty) => {
            impl Format for $float {
                const PRECISION: u32 = Self::MANTISSA_DIGITS;
                const LEAST_PLACE: u32 = (1074 + Self::MIN_EXP) as u32 - Self::MANTISSA_DIGITS;
                const INFINITY_BITS: u64 = Self::INFINITY.to_bits() as u64;

                #[inline(always)]
                fn from_f64(value: f64) -> Self {
                    value as Self
                }

                fn with_bits(magnitude: u64, is_negative: bool) -> Self {
                    let sign = <$bits>::from(is_negative) << (<$bits>::BITS - 1);
                    Self::from_bits(sign | magnitude as $bits)
                }
            }
        };
    }

    format!(f32, u32);
    format!(f64, u64);
}

const DIGIT: u32 = 32;
/// An `f64` spans 2,098 places. The last digit takes the carries and the sign.
const DIGITS: usize = 67;
/// A digit's word has room for the carries of this many terms, or of as many accumulators.
const TERMS_BETWEEN_CARRIES: usize = 1 << 30;

/// The words after the digits count terms.
const NANS: usize = DIGITS;
const POSITIVE_INFINITIES: usize = DIGITS + 1;
const NEGATIVE_INFINITIES: usize = DIGITS + 2;
const NEGATIVE_ZEROS: usize = DIGITS + 3;
const TERMS: usize = DIGITS + 4;

/// Digits in units of 2⁻¹⁰⁷⁴, least first, and then counts. Accumulators add up word by word. The
/// words may be a peer's, so no value of them may panic.
pub(crate) struct Accumulator(pub [i64; TERMS + 1]);

impl Accumulator {
    pub fn of<T: Float>(terms: impl Iterator<Item = T>) -> Self {
        let (mut sum, mut count) = (Self([0; TERMS + 1]), 0);
        for term in terms {
            sum.add(term.into());
            count += 1;
            if count % TERMS_BETWEEN_CARRIES == 0 {
                sum.carry();
            }
        }
        sum.0[TERMS] = count as i64;
        sum.carry();
        sum
    }

    #[inline]
    fn add(&mut self, term: f64) {
        let bits = term.to_bits();
        let (exponent, fraction) = ((bits >> 52) as u32 & 0x7ff, bits & ((1 << 52) - 1));
        if exponent == 0x7ff || bits == (-0.0f64).to_bits() {
            self.0[match term {
                f64::INFINITY => POSITIVE_INFINITIES,
                f64::NEG_INFINITY => NEGATIVE_INFINITIES,
                _ if term.is_nan() => NANS,
                _ => NEGATIVE_ZEROS,
            }] += 1;
            return;
        }
        let (significand, place) = (fraction | u64::from(exponent > 0) << 52, exponent.max(1) - 1);
        let sign = bits as i64 >> 63;
        let shifted = i128::from((significand as i64 ^ sign) - sign) << (place % DIGIT);
        let digits = &mut self.0[(place / DIGIT) as usize..][..3];
        digits[0] += i64::from(shifted as u32);
        digits[1] += i64::from((shifted >> DIGIT) as u32);
        digits[2] += (shifted >> (2 * DIGIT)) as i64;
    }

    /// Brings every digit but the last into `0..2³²`.
    fn carry(&mut self) {
        for at in 0..DIGITS - 1 {
            self.0[at + 1] = self.0[at + 1].wrapping_add(self.0[at] >> DIGIT);
            self.0[at] &= (1 << DIGIT) - 1;
        }
    }

    /// The nearest `T`, with ties to even.
    pub fn round<T: Float>(mut self) -> T {
        let has = |counter: usize| self.0[counter] != 0;
        let (above, below) = (has(POSITIVE_INFINITIES), has(NEGATIVE_INFINITIES));
        if has(NANS) || above && below {
            return T::with_bits(T::INFINITY_BITS | 1 << (T::PRECISION - 2), false);
        } else if above || below {
            return T::with_bits(T::INFINITY_BITS, below);
        } else if has(TERMS) && self.0[NEGATIVE_ZEROS] == self.0[TERMS] {
            return T::with_bits(0, true);
        }
        self.carry();
        let is_negative = self.0[DIGITS - 1] < 0;
        if is_negative {
            self.0[..DIGITS].iter_mut().for_each(|digit| *digit = digit.wrapping_neg());
            self.carry();
        }
        T::with_bits(self.magnitude::<T>(), is_negative)
    }

    /// The bits of the nearest `T`, for digits that are carried and not negative.
    fn magnitude<T: Float>(&self) -> u64 {
        // The three highest digits hold more than a significand and its rounding bit.
        let highest = self.0[..DIGITS].iter().rposition(|&digit| digit != 0).unwrap_or(0);
        let (lower, top) = self.0[..DIGITS].split_at(highest.saturating_sub(2));
        let top = top[..3].iter().rfold(0, |top, &digit| top << DIGIT | u128::from(digit as u64));
        let base = lower.len() as u32 * DIGIT;
        let length = base + u128::BITS - top.leading_zeros();
        let last_place = length.saturating_sub(T::PRECISION).max(T::LEAST_PLACE);
        let dropped = (last_place - base).min(u128::BITS - 1);

        let (kept, rest) = ((top >> dropped) as u64, top & ((1 << dropped) - 1));
        let breaks_a_tie = kept % 2 == 1 || lower.iter().any(|&digit| digit != 0);
        let rounds_up = dropped > 0 && rest + u128::from(breaks_a_tie) > 1 << (dropped - 1);
        // The hidden bit adds one to the exponent, and so may the rounding.
        let exponent = u64::from(last_place - T::LEAST_PLACE) << (T::PRECISION - 1);
        (exponent + kept + u64::from(rounds_up)).min(T::INFINITY_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_words_round_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut words = [0; TERMS + 1];
            for _ in 0..random.usize(1..4) {
                words[random.usize(..DIGITS)] =
                    random.choice([i64::MIN, i64::MAX, -1, 1, 1 << 40]).unwrap();
            }
            assert!(!Accumulator(words).round::<f32>().is_nan());
            assert!(!Accumulator(words).round::<f64>().is_nan());
        }
    }
}
