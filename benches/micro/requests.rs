//! A request from its call to its result, on one rank: the library's own cost, with no peer to wait for.

use criterion::Criterion;
use unisono::op::Sum;

pub fn bench(criterion: &mut Criterion) {
    let world = unisono::init().wait().unwrap();
    let mut group = criterion.benchmark_group("request");
    group.bench_function("barrier", |b| b.iter(|| world.barrier().wait().unwrap()));
    group.bench_function("iallreduce", |b| b.iter(|| world.iallreduce(1.0, Sum).wait().unwrap()));
    group.bench_function("allreduce", |b| {
        b.iter(|| world.allreduce(&mut [1.0], Sum).wait().unwrap())
    });
    group.bench_function("message to self", |b| {
        b.iter(|| {
            let received = world.irecv(0.0, 0, 0);
            world.isend(1.0, 0, 0).wait().and(received.wait()).unwrap()
        });
    });
    group.finish();
    world.finalize().wait().unwrap();
}
