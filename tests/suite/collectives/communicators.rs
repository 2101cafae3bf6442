//! Duplicates, scopes, and the progress threads that look after them.

use std::fs;

use futures_util::future::try_join_all;
use unisono::op::Sum;
use unisono::{Algorithm, Any, ErrorKind};

use crate::job::{Job, Runtime, Wiring, everywhere};

#[test]
fn duplicates_and_scopes_have_their_own_messages_and_order() {
    everywhere(3, async |world| {
        let (rank, size) = (world.rank(), world.size());
        let copy = world.dup().await?;
        let (nested, scope) = (world.scope(1).scope(1), world.scope(1));
        let comms = [&**world, &copy, &copy.dup().await?, &scope, &nested, &copy.scope(1)];
        let mut comms: Vec<_> = comms.into_iter().enumerate().collect();
        comms.rotate_left(2 * rank);

        let sends = comms.iter().map(|&(index, comm)| comm.isend(index, (rank + 1) % size, 0));
        let sums = comms.iter().map(|&(index, comm)| comm.iallreduce(index, Sum));
        let (sends, sums) = (try_join_all(sends), try_join_all(sums));
        for (&(index, comm), sum) in comms.iter().zip(sums.await?) {
            assert_eq!(sum, size * index);
            assert_eq!(comm.recv::<usize>(Any, Any).await?.0, [index]);
        }
        sends.await?;
        Ok(())
    });
}

#[test]
fn a_scope_keeps_what_came_before_it_was_opened() {
    everywhere(2, async |world| {
        let start = || {
            let scope = world.scope(9);
            (scope.sendrecv(&[7u8; 70_000], 1 - world.rank(), 0, Any, 0), scope.iallreduce(1, Sum))
        };
        let early = (world.rank() == 0).then(start);
        world.barrier().await?;
        let (exchange, sum) = early.unwrap_or_else(start);
        assert!(exchange.await?.0 == [7; 70_000] && sum.await? == 2);
        Ok(())
    });
}

#[test]
fn racing_tasks_each_use_a_scope() {
    for wiring in Wiring::ALL {
        let job = Job::new(3).wiring(wiring).runtime(Runtime::MultiThread);
        job.env("UNISONO_PROGRESS_THREADS", 2).run(async |world| {
            let task = |key: u64| {
                let scope = world.scope(key);
                tokio::spawn(async move {
                    scope.set_progress_thread(key as usize % 2).unwrap();
                    for round in 0..50 {
                        let (value, len) = (key * 100 + round, [1, 3000][round as usize % 2]);
                        let sum = scope.iallreduce(vec![value; len], Sum).await.unwrap();
                        assert!(sum == vec![3 * value; len]);
                    }
                })
            };
            try_join_all((0..8).map(task)).await?;
            Ok(())
        });
    }
}

#[test]
fn operations_outlive_their_communicators_handles() {
    everywhere(3, async |world| {
        let copy = world.dup().await?;
        let (next, len) = ((world.rank() + 1) % 3, 20_000);
        let sum = copy.iallreduce(vec![1; len], Sum);
        let exchange = copy.sendrecv(&vec![2u64; len], next, 0, Any, 0);
        drop(copy);
        assert!(sum.await? == vec![3; len] && exchange.await?.0 == vec![2; len]);
        Ok(())
    });
}

#[test]
fn waiting_on_a_communicator_that_the_peer_dropped_fails() {
    everywhere(2, async |world| {
        let copy = world.dup().await?;
        if world.rank() == 0 {
            let error = copy.recv::<u8>(1, 0).await.unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLeft, Some(1)), "{error}");
            assert_eq!(copy.barrier().await.unwrap_err().kind(), ErrorKind::PeerLeft);
        }
        drop(copy);
        Ok(world.barrier().await?)
    });
}

#[test]
fn children_inherit_the_progress_thread_and_the_forced_algorithm() {
    Job::new(2).env("UNISONO_PROGRESS_THREADS", 2).run(async |world| {
        world.set_progress_thread(1)?;
        let parent = world.with_algorithm(Algorithm::Ring);
        let grid = parent.cart_create(&[2], &[false]).await?;
        for child in [
            &parent.dup().await?,
            &parent.scope(0),
            &parent.split(Some(0), 0).await?.unwrap(),
            &parent.split_by_host().await?,
            &parent.create(&parent.group()).await?.unwrap(),
            &parent.shrink().await?,
            &*parent.graph_create(&[], &[]).await?,
            &*grid,
            &*grid.sub(&[true]).await?,
        ] {
            let mut sum = child.iallreduce(vec![1; 100], Sum);
            assert_eq!((&mut sum).await?, [2; 100]);
            assert_eq!((child.progress_thread(), sum.algorithm()), (1, Some(Algorithm::Ring)));
        }
        Ok(())
    });
}

/// The cores that this process's thread called `name` may use, as the kernel lists them.
fn cores_of(name: &str) -> Option<String> {
    let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
    let mut statuses = threads.flat_map(|task| fs::read_to_string(task.path().join("status")));
    let status = statuses.find(|status| status.starts_with(&format!("Name:\t{name}\n")))?;
    status.lines().find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:\t")?.to_owned()))
}

#[test]
#[cfg_attr(unisono_portable, ignore = "nothing is bound to cores")]
fn progress_threads_are_pinned_in_turn() {
    let cores: Vec<_> =
        crate::gauges::allowed_cores().iter().take(2).map(usize::to_string).collect();
    let job = Job::new(2).env("UNISONO_PROGRESS_THREADS", 3);
    job.env("UNISONO_PROGRESS_CORES", cores.join(",")).run(async |world| {
        let cores = std::env::var("UNISONO_PROGRESS_CORES")?;
        for (index, core) in cores.split(',').cycle().take(3).enumerate() {
            assert_eq!(cores_of(&format!("unisono-{index}")).as_deref(), Some(core));
            let comm = world.dup().await?;
            comm.set_progress_thread(index)?;
            assert_eq!((comm.progress_thread(), comm.scope(0).progress_thread()), (index, index));
            assert_eq!(comm.iallreduce(1, Sum).await?, 2);
        }
        Ok(())
    });
}
