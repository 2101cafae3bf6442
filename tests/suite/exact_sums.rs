//! Exact sums, against integer arithmetic of any length.

use fastrand::Rng;
use num_bigint::BigInt;
use unisono::op::{ExactSum, Float};
use unisono::{Algorithm, Buffer, Communicator};

use crate::job::{Job, Outcome, Wiring};

/// A format's bits, so that one reference serves both.
trait Format: Float + std::fmt::Debug {
    const FRACTION: u64;
    const EXPONENT: u64;
    const SIGN: u64 = 1 << (Self::FRACTION + Self::EXPONENT);
    const INFINITY: u64 = Self::SIGN - (1 << Self::FRACTION);
    fn bits(self) -> u64;
    fn of_bits(bits: u64) -> Self;
}

macro_rules! format_of {
    ($ty:ty, $fraction:literal, $exponent:literal) => {
        impl Format for $ty {
            const FRACTION: u64 = $fraction;
            const EXPONENT: u64 = $exponent;
            fn bits(self) -> u64 {
                self.to_bits() as _
            }
            fn of_bits(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }
        }
    };
}
format_of!(f32, 23, 8);
format_of!(f64, 52, 11);

/// The bits of the correctly rounded sum. Every finite value is a whole number of least subnormals.
fn reference<T: Format>(terms: &[T]) -> u64 {
    let any = |test: &dyn Fn(u64) -> bool| terms.iter().any(|term| test(term.bits()));
    let infinities = [0, T::SIGN].map(|sign| any(&|bits| bits == sign | T::INFINITY));
    match (any(&|bits| bits & !T::SIGN > T::INFINITY), infinities) {
        (true, _) | (_, [true, true]) => return T::INFINITY | 1 << (T::FRACTION - 1),
        (_, [true, _]) => return T::INFINITY,
        (_, [_, true]) => return T::SIGN | T::INFINITY,
        _ if !terms.is_empty() && !any(&|bits| bits != T::SIGN) => return T::SIGN,
        _ => {}
    }
    let whole = |term: &T| {
        let magnitude = term.bits() & !T::SIGN;
        let shift = (magnitude >> T::FRACTION).saturating_sub(1);
        let value = BigInt::from(magnitude - (shift << T::FRACTION)) << shift;
        if term.bits() == magnitude { value } else { -value }
    };
    let sum: BigInt = terms.iter().map(whole).sum();
    let (magnitude, shift) = (sum.magnitude(), sum.bits().saturating_sub(T::FRACTION + 1));
    let kept = u64::try_from(magnitude >> shift).unwrap();
    let is_half_or_more = shift > 0 && magnitude.bit(shift - 1);
    let rounds_up =
        is_half_or_more && (kept % 2 == 1 || magnitude.trailing_zeros() != Some(shift - 1));
    let bits = ((shift << T::FRACTION) + kept + u64::from(rounds_up)).min(T::INFINITY);
    bits | if sum < BigInt::ZERO { T::SIGN } else { 0 }
}

/// Terms that are hard to add: they cancel, tie, overflow, or are subnormal or special.
fn terms<T: Format>(seed: usize, count: usize) -> Vec<T> {
    let mut random = Rng::with_seed(seed as u64);
    let top = (1 << T::EXPONENT) - 2;
    let anywhere = random.u64(..top);
    let base = random.choice([0, top - 2, anywhere, anywhere]).unwrap();
    let spread = random.choice([1, 3, T::FRACTION + 3, 3 * T::FRACTION, top]).unwrap();
    let (mut terms, kind) = (Vec::<T>::new(), random.u8(..16));
    while terms.len() < count {
        let sign = random.choice([0, T::SIGN]).unwrap();
        let fraction = random.u64(..1 << T::FRACTION) * u64::from(kind % 2);
        let bits = match (kind, random.u8(..4), terms.last()) {
            (0, 0, _) => sign | T::INFINITY,
            (1, 0, _) => sign | T::INFINITY | fraction,
            (2, ..) => T::SIGN,
            (_, 1, Some(last)) => last.bits() ^ T::SIGN,
            _ => sign | ((base + random.u64(..spread)) % (top + 1)) << T::FRACTION | fraction,
        };
        terms.push(T::of_bits(bits));
    }
    random.shuffle(&mut terms);
    terms
}

async fn check<T: Format>(comm: &Communicator) -> Outcome {
    let (rank, size) = (comm.rank(), comm.size());
    let places: Vec<_> = (0..1200).map(|place| terms::<T>(place, size)).collect();
    let sums: Vec<_> = places.iter().map(|terms| reference(terms)).collect();
    let is_right = |data: &[T], from| {
        data.iter().zip(sums.iter().cycle().skip(from)).all(|(it, &sum)| it.bits() == sum)
    };
    for len in [1, 17, 1200, 36_000] {
        let ours: Vec<T> = places.iter().cycle().take(len).map(|terms| terms[rank]).collect();
        assert!(is_right(&comm.iallreduce(ours.clone(), ExactSum).await?, 0), "{len}");
        assert!(
            is_right(&comm.iallreduce(Buffer::from(ours.clone()), ExactSum).await?, 0),
            "{len}"
        );
        assert!(is_right(&comm.ireduce(ours.clone(), 0, ExactSum).await?, 0) || rank > 0, "{len}");
        let forced = comm.with_algorithm(Algorithm::Ring);
        assert!(is_right(&forced.iallreduce(ours.clone(), ExactSum).await?, 0), "{len}");
        let scanned = comm.iscan(ours, ExactSum).await?;
        assert!(
            scanned.iter().zip(&places).all(|(it, terms)| it.bits() == reference(&terms[..=rank]))
        );
    }
    for seed in 0..150 {
        let all = terms::<T>(seed, seed % 50);
        let ours: Vec<T> = all.iter().copied().skip(rank).step_by(size).collect();
        assert_eq!(comm.sum_exact(&ours).await?.bits(), reference(&all), "{all:?}");
    }
    Ok(())
}

#[test]
fn exact_sums_are_correctly_rounded_on_any_ranks_and_hosts() {
    let jobs = [(1, Wiring::Shm), (5, Wiring::Shm), (3, Wiring::Quic), (7, Wiring::Mixed)];
    for (ranks, wiring) in jobs {
        Job::new(ranks).wiring(wiring).run(async |world| {
            check::<f32>(world).await?;
            check::<f64>(world).await
        });
    }
}
