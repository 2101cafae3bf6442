//! The kernel for `f16` and `bf16` on x86-64, where the compiler vectorises their conversions poorly.
//!
//! The conversions give the bits of those in [`halves`](super::halves), but that widening a signalling
//! NaN may quieten it, as narrowing does anyway.

use std::any::TypeId;
use std::arch::x86_64::*;
use std::mem::transmute_copy;

use half::{bf16, f16};

use super::Combine;
use super::reducer::Fold;
use crate::element::Element;

const LANES: usize = 16;

/// Folds whole vectors from the start, and returns where it stopped: at 0, unless `O` accumulates
/// 16-bit floats in `f32` and the CPU has the instructions.
///
/// # Safety
/// `fold` is as [`Fold`] describes.
#[inline(always)]
pub(super) unsafe fn fold<T: Element, O: Combine<T>>(operator: &O, fold: &Fold<'_>) -> usize {
    if const { size_of::<T>() == 2 && size_of::<O::Wide>() == 4 }
        && (is::<T, f16>() || is::<T, bf16>())
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("f16c")
    {
        // SAFETY: the caller's promise, and the checks above. These types widen only to `f32`.
        return unsafe { fold_vectors(operator, fold) };
    }
    0
}

#[inline(always)]
fn is<A: 'static, B: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<B>()
}

/// # Safety
/// As for [`fold`]. Also `T` is `f16` or `bf16`, and `O::Wide` is `f32`.
#[target_feature(enable = "avx2,f16c")]
#[allow(clippy::needless_range_loop)] // As in the general kernel.
unsafe fn fold_vectors<T: Element, O: Combine<T>>(operator: &O, fold: &Fold<'_>) -> usize {
    let (first, rest) = (fold.sources[0], &fold.sources[1..]);
    let (count, mut at) = (first.len() / size_of::<T>(), 0);
    while at + LANES <= count {
        // SAFETY: every region holds `count` elements, as `Fold` promises, and no access assumes
        // alignment. Two vectors are `LANES` of `f32`, which is `O::Wide`.
        unsafe {
            let vector = |start: *mut u8| start.cast::<T>().add(at).cast::<__m256i>();
            let load = |start| -> [O::Wide; LANES] {
                let halves = _mm256_loadu_si256(vector(start));
                transmute_copy(&if is::<T, f16>() { widen_f16(halves) } else { widen_bf16(halves) })
            };
            let mut wide = load(first.as_ptr());
            for source in rest {
                let values = load(source.as_ptr());
                for i in 0..LANES {
                    wide[i] = operator.combine(wide[i], values[i]);
                }
            }
            if let Some(ranks) = fold.ranks {
                for i in 0..LANES {
                    wide[i] = O::finish(wide[i], ranks);
                }
            }
            let wide = transmute_copy(&wide);
            let halves = if is::<T, f16>() { narrow_f16(wide) } else { narrow_bf16(wide) };
            for target in fold.targets {
                _mm256_storeu_si256(vector(target.as_ptr()), halves);
            }
        }
        at += LANES;
    }
    at
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
fn widen_f16(halves: __m256i) -> [__m256; 2] {
    let (low, high) = (_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
    [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
fn narrow_f16([low, high]: [__m256; 2]) -> __m256i {
    let narrow = |wide| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(wide);
    _mm256_set_m128i(narrow(high), narrow(low))
}

/// The even places, and the odd ones.
#[inline]
#[target_feature(enable = "avx2")]
fn widen_bf16(halves: __m256i) -> [__m256; 2] {
    let odd = _mm256_and_si256(halves, _mm256_set1_epi32(!0xffff));
    [_mm256_castsi256_ps(_mm256_slli_epi32::<16>(halves)), _mm256_castsi256_ps(odd)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn narrow_bf16([even, odd]: [__m256; 2]) -> __m256i {
    // This leaves the result in the upper half of each lane.
    let round = |wide| {
        let bits = _mm256_castps_si256(wide);
        let last_kept = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        let rounded =
            _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), last_kept);
        let quiet_nan = _mm256_or_si256(bits, _mm256_set1_epi32(0x40 << 16));
        let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(wide, wide));
        _mm256_blendv_epi8(rounded, quiet_nan, is_nan)
    };
    _mm256_blend_epi16::<0b1010_1010>(_mm256_srli_epi32::<16>(round(even)), round(odd))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::halves::Half;
    use crate::op::{Average, Max, Min, Product, Reducer, Sum};
    use crate::region::Region;

    /// Every value meets a near one, which makes ties, and a random one.
    fn agrees_with_one_at_a_time<T: Element + Half, O: Combine<T, Wide = f32>>(operator: O) {
        let mut random = fastrand::Rng::with_seed(3);
        let mut left: Vec<u16> = (0..=u16::MAX).chain(0..=u16::MAX).collect();
        let partner = |(at, bits): (usize, &u16)| bits ^ random.u16(..) >> (at / 65536 * 5);
        let mut right: Vec<u16> = left.iter().enumerate().map(partner).collect();
        let mut results = vec![0u16; left.len()];
        // SAFETY: the vectors and the operator outlive the fold, and are not touched meanwhile.
        unsafe {
            let [a, b, to] =
                [&mut left, &mut right, &mut results].map(|it| Region::new(&raw mut it[..]));
            Reducer::new::<T, O>(&operator).fold(&[a, b], &[to], Some(2));
        }
        let widen = |bits: u16| bytemuck::cast::<u16, T>(bits).widen();
        for ((a, b), result) in left.into_iter().zip(right).zip(results) {
            let expected = O::narrow(O::finish(operator.combine(widen(a), widen(b)), 2));
            let both_nan = widen(result).is_nan() && expected.widen().is_nan();
            assert!(result == bytemuck::cast::<T, u16>(expected) || both_nan, "{a:x} and {b:x}");
        }
    }

    #[test]
    fn vectors_give_the_bits_of_single_elements() {
        macro_rules! check {
            ($($operator:ident)*) => {$(
                agrees_with_one_at_a_time::<f16, _>($operator);
                agrees_with_one_at_a_time::<bf16, _>($operator);
            )*};
        }
        check!(Sum Product Average Min Max);
    }
}
