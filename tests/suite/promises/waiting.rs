//! Promise 4: waiting is free, and never starves a runtime.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use futures_util::future::try_join_all;
use unisono::op::Sum;

use super::{end, in_every_setting};
use crate::gauges::cpu_time;
use crate::job::{Job, Runtime, Wiring, everywhere};

const WAIT: Duration = Duration::from_millis(400);

/// Load on the machine lowers the time that a rank is given, so it cannot fail this.
#[test]
fn a_waiting_rank_uses_next_to_no_cpu() {
    in_every_setting(2, async |world, _| {
        end(world.barrier()).await?;
        let before = cpu_time();
        if world.rank() == 0 {
            thread::sleep(WAIT);
        }
        end(world.barrier()).await?;
        let used = cpu_time() - before;
        assert!(used < WAIT / 10, "rank {} used {used:?}", world.rank());
        Ok(())
    });
}

#[test]
fn joined_requests_sleep_too() {
    everywhere(2, async |world| {
        let sum_all = || try_join_all((0..16).map(|key| world.scope(key).iallreduce(1, Sum)));
        sum_all().await?;
        let before = cpu_time();
        if world.rank() == 0 {
            thread::sleep(WAIT);
        }
        assert_eq!(sum_all().await?, [2; 16]);
        let used = cpu_time() - before;
        assert!(used < WAIT / 10, "rank {} used {used:?}", world.rank());
        Ok(())
    });
}

#[test]
fn a_waiter_lets_other_tasks_and_timers_run() {
    for (runtime, wiring) in
        [Runtime::CurrentThread, Runtime::MultiThread].into_iter().zip(Wiring::ALL)
    {
        Job::new(2).runtime(runtime).wiring(wiring).run(async |world| {
            let peer = 1 - world.rank();
            // More waiters than threads, so that a runtime has none to spare.
            let waiters = 2 * thread::available_parallelism()?.get() as u64;
            let wait = |tag| tokio::spawn(world.recv::<u64>(peer, tag));
            let waiting: Vec<_> = (0..waiters).map(wait).collect();
            let comm = (**world).clone();
            let sender = tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(20)).await;
                try_join_all((0..waiters).map(|tag| comm.isend(tag, peer, tag))).await
            });
            for (waiter, tag) in waiting.into_iter().zip(sender.await??) {
                assert_eq!(waiter.await??.0, [tag]);
            }
            Ok(())
        });
    }
}

#[test]
fn a_task_whose_operations_never_wait_still_lets_others_run() {
    Job::new(1).runtime(Runtime::CurrentThread).run(async |world| {
        let has_run = Arc::new(AtomicBool::new(false));
        let flag = has_run.clone();
        tokio::spawn(async move { flag.store(true, Relaxed) });
        for _ in 0..10_000 {
            world.barrier().await?;
        }
        assert!(has_run.load(Relaxed));
        Ok(())
    });
}
