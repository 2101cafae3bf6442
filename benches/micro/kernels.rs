//! The reduction kernels, beside a plain copy of as many bytes.

use criterion::{BenchmarkId, Criterion, Throughput};
use half::{bf16, f16};

use crate::element::Element;
use crate::op::{Combine, ExactSum, Max, Reducer, Sum};
use crate::region::Region;

/// Sizes that fit the first-level cache, the second, and none.
const SIZES: [usize; 3] = [8 << 10, 256 << 10, 64 << 20];

pub fn bench(criterion: &mut Criterion) {
    for bytes in SIZES {
        let mut group = criterion.benchmark_group("kernel");
        group.throughput(Throughput::Bytes(bytes as u64));
        let mut memory = [(); 2].map(|()| vec![0x3cu8; bytes]);
        // SAFETY: the vectors outlive the regions, and are not touched meanwhile.
        let [target, source] =
            memory.each_mut().map(|bytes| unsafe { Region::new(&raw mut bytes[..]) });
        group.bench_function(BenchmarkId::new("copy", bytes), |b| {
            b.iter(|| target.copy_from(source))
        });
        let reducers = [
            ("sum f64", reducer::<f64>(&Sum)),
            ("max f32", reducer::<f32>(&Max)),
            ("sum i32", reducer::<i32>(&Sum)),
            ("sum f32", reducer::<f32>(&Sum)),
            ("exact sum f64", reducer::<f64>(&ExactSum)),
            ("exact sum f32", reducer::<f32>(&ExactSum)),
            ("sum f16", reducer::<f16>(&Sum)),
            ("sum bf16", reducer::<bf16>(&Sum)),
        ];
        for (name, reducer) in reducers {
            group.bench_function(BenchmarkId::new(name, bytes), |b| {
                b.iter(|| reducer.combine(target, target, source));
            });
        }
    }
}

fn reducer<T: Element>(operator: &'static impl Combine<T>) -> Reducer {
    // SAFETY: the operator is static.
    unsafe { Reducer::new::<T, _>(operator) }
}
