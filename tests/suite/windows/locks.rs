//! Who gets a lock, when, and how it is given up.

use std::time::Duration;

use unisono::op::Sum;
use unisono::{Window, WindowLock};

use super::{TARGET, mixed, until};
use crate::job::everywhere;

/// Whether the lock is granted once the target has seen the request. Far from it, that is certain.
async fn is_granted(window: &Window<u64>, lock: &mut unisono::Request<WindowLock>) -> bool {
    // A verdict precedes the answer to any later request.
    window.iget(0u64, TARGET, 0).await.unwrap();
    lock.test()
}

#[test]
fn readers_share_and_a_waiting_writer_goes_before_later_ones() {
    mixed(4).run(async |world| {
        let window = world.win_allocate::<u64>(1).await?;
        let first = window.lock_shared(TARGET).await?;
        world.barrier().await?;
        if world.rank() == 1 {
            drop(first);
            let mut writer = window.lock(TARGET);
            assert!(!is_granted(&window, &mut writer).await);
            world.barrier().await?;
            let _writer = writer.await?;
            window.put(&[1], TARGET, 0).await?;
        } else {
            world.barrier().await?;
            let second = window.lock_shared(TARGET);
            drop(first);
            let _second = second.await?;
            assert_eq!(window.iget(0u64, TARGET, 0).await?, 1);
        }
        Ok(window.free().await?)
    });
}

#[test]
fn a_dropped_request_or_guard_leaves_no_lock_held() {
    everywhere(3, async |world| {
        let window = world.win_allocate::<u64>(1).await?;
        for holder in 0..3 {
            let held =
                if world.rank() == holder { Some(window.lock_shared(TARGET).await?) } else { None };
            world.barrier().await?;
            let waiting = tokio::time::timeout(Duration::from_millis(20), window.lock(TARGET));
            assert!(waiting.await.is_err());
            // The withdrawn writers keep no reader back.
            drop(window.lock_all().await?);
            world.barrier().await?;
            drop(held);
            for _ in 0..10 {
                drop((window.lock(TARGET), window.lock_all(), window.lock_shared(0)));
            }
            for rank in 0..3 {
                window.lock(rank).await?.unlock().await?;
            }
            world.barrier().await?;
        }
        Ok(())
    });
}

#[test]
fn lock_all_sees_no_writer_half_way_and_never_deadlocks() {
    everywhere(4, async |world| {
        const ROUNDS: u64 = 12;
        let window = world.win_allocate::<u64>(2).await?;
        let work = async |task: usize| -> unisono::Result<()> {
            for round in 0..ROUNDS as usize {
                let rank = (round + task + world.rank()) % 4;
                let lock = window.lock(rank).await?;
                let value = window.iget(0u64, rank, 0).await?;
                window.put(&[value + 1], rank, 0).await?;
                tokio::task::yield_now().await;
                drop(window.put(&[value + 1], rank, 1));
                drop(lock);

                let _all = window.lock_all().await?;
                let [first, second] = window.iget([0; 2], round % 4, 0).await?;
                assert_eq!(first, second);
            }
            Ok(())
        };
        tokio::try_join!(work(0), work(1))?;
        window.fence().await?;
        assert_eq!(window.get(2, world.rank(), 0).await?, [2 * ROUNDS; 2]);
        Ok(())
    });
}

#[test]
fn a_lock_is_taken_although_its_request_is_never_polled() {
    mixed(3).run(async |world| {
        let window = world.win_allocate::<u64>(1).await?;
        if world.rank() == 0 {
            let _unpolled = window.lock_all();
            until(&window, (0, 0), 1).await?;
        } else if world.rank() == 1 {
            // Only rank 0's claim, the last of its three, can keep this waiting.
            while is_granted(&window, &mut window.lock(TARGET)).await {}
            window.accumulate(&[1], 0, 0, Sum).await?;
        }
        Ok(())
    });
}
