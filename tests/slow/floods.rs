//! The limits at full size, for a release build.

use std::fs;
use std::time::Duration;

use unisono::op::Sum;
use unisono::{Any, BoxError, Buffer, ErrorKind, World};

use crate::board::Board;
use crate::gauges::{MIB, cpu_time, flood, memory};
use crate::job::assert_fails;
use crate::job::{Job, Outcome, Wiring};

/// Of sends that wait for one rank, and of collectives that wait on one communicator.
const MOST_WAITING: usize = 1 << 20;

fn on_each_transport(program: impl AsyncFn(&World) -> Outcome) {
    for wiring in [Wiring::Shm, Wiring::Quic] {
        let job = Job::new(2).wiring(wiring).watchdog(Duration::from_secs(1800));
        print!("{wiring:?}:{}", job.run(&program).stdout);
    }
}

#[test]
#[ignore = "slow"]
fn two_million_unreceived_sends_stay_under_256_mib() {
    on_each_transport(async |world| flood(world, 2_000_000, 256 * MIB).await);
}

#[derive(Clone, Copy, Debug)]
enum Pending {
    /// Messages, which are received newest first.
    Messages,
    /// The same, but long enough to run out of credit and wait with their sender.
    Offers,
    /// Receives, half of them from any rank, whose messages come newest first.
    Receives,
    /// Receives, which are dropped newest first in mid-transfer and made anew.
    Withdrawn,
}

/// The CPU time that both ranks take for one of `count` pending entries.
async fn cost(world: &World, pending: Pending, count: u64) -> Result<Duration, BoxError> {
    let len = if matches!(pending, Pending::Offers | Pending::Withdrawn) { 128 } else { 1 };
    let send = |tag| world.isend(vec![tag; len], 1, tag);
    let receive = |tag: u64| match tag % 2 {
        0 => world.irecv(vec![0; len], 0, tag),
        _ => world.irecv(vec![0; len], Any, tag),
    };
    let sends_first = !matches!(pending, Pending::Receives);
    let before = cpu_time();
    if world.rank() == 0 {
        let mut sends: Vec<_> = (0..count).filter(|_| sends_first).map(send).collect();
        world.barrier().await?;
        sends.extend((0..count).rev().filter(|_| !sends_first).map(send));
        for send in sends {
            send.await?;
        }
    } else {
        let mut receives: Vec<_> = (0..count).filter(|_| !sends_first).map(receive).collect();
        world.barrier().await?;
        if sends_first {
            world.probe(0, count - 1).await?;
        }
        if matches!(pending, Pending::Withdrawn) {
            (0..count).map(receive).collect::<Vec<_>>().into_iter().rev().for_each(drop);
        }
        receives.extend((0..count).rev().filter(|_| sends_first).map(receive));
        for receive in receives {
            let (values, status) = receive.await?;
            assert_eq!(values[len - 1], status.tag());
        }
    }
    let used = world.iallreduce((cpu_time() - before).as_secs_f64(), Sum).await?;
    Ok(Duration::from_secs_f64(used / count as f64))
}

/// Ten times as many would make each entry ten times as dear, if the whole were quadratic.
#[test]
#[ignore = "slow"]
fn matching_against_100_000_is_not_quadratic() {
    on_each_transport(async |world| {
        for pending in [Pending::Messages, Pending::Offers, Pending::Receives, Pending::Withdrawn] {
            let few = cost(world, pending, 10_000).await?;
            let many = cost(world, pending, 100_000).await?;
            println!("{pending:?}: {few:?} each among 10,000, and {many:?} among 100,000");
            assert!(many < 5 * few, "{pending:?}");
        }
        Ok(())
    });
}

/// A thousand operations on communicators and a window that are made for them.
async fn churn(world: &World) -> Outcome {
    let (comm, peer) = (world.dup().await?, 1 - world.rank());
    let scope = comm.scope(1);
    assert_eq!(scope.iallreduce(vec![1u64; 5000], Sum).await?[0], 2);
    comm.iallreduce(Buffer::<u64>::zeroed(5000), Sum).await?;
    let window = comm.win_allocate::<u64>(1000).await?;
    assert_eq!(window.fetch_and_op(1, peer, 0, Sum).await?, 0);
    window.fence().await?;
    for _ in 0..10 {
        drop(comm.recv::<u8>(Any, Any));
        let receives: Vec<_> = (0..33).map(|tag| comm.recv::<u64>(peer, tag)).collect();
        (0..33).for_each(|tag| drop(comm.isend(tag, peer, tag)));
        (0..32).for_each(|_| drop(scope.iallreduce(1, Sum)));
        for (receive, tag) in receives.into_iter().zip(0..) {
            assert_eq!(receive.await?.0, [tag]);
        }
        scope.barrier().await?;
    }
    Ok(())
}

#[test]
#[ignore = "slow"]
fn ten_million_operations_leave_memory_and_descriptors_flat() {
    on_each_transport(async |world| {
        let after = async |rounds| {
            for _ in 0..rounds {
                churn(world).await?;
            }
            Ok::<_, BoxError>((memory("VmRSS"), fs::read_dir("/proc/self/fd")?.count()))
        };
        let (warm, last) = (after(1000).await?, after(9000).await?);
        println!("rank {}: bytes and descriptors went from {warm:?} to {last:?}", world.rank());
        // A leak of 256 bytes for each communicator would show.
        assert!(last.0 < warm.0 + 4 * MIB && last.1 == warm.1);
        Ok(())
    });
}

#[test]
#[ignore = "slow"]
fn sends_past_the_limit_are_refused_and_the_rest_arrive() {
    on_each_transport(async |world| {
        if world.rank() == 0 {
            (0..MOST_WAITING).for_each(|number| drop(world.issend(number, 1, 0)));
            let refused = world.issend(0, 1, 0).await;
            assert_fails(refused, ErrorKind::Limit, &[&MOST_WAITING.to_string(), "rank 1"]);
            return Ok(world.barrier().await?);
        }
        world.barrier().await?;
        let receives: Vec<_> = (0..MOST_WAITING).map(|_| world.irecv(0usize, 0, 0)).collect();
        for (number, receive) in receives.into_iter().enumerate() {
            assert_eq!(receive.await?.0, number);
        }
        Ok(())
    });
}

#[test]
#[ignore = "slow"]
fn collectives_past_the_limit_fail_the_communicator() {
    Board::run(Job::new(2), async |world, board| {
        let words = [&*MOST_WAITING.to_string()];
        if world.rank() == 0 {
            // One runs, and the rest wait.
            (0..=MOST_WAITING).for_each(|_| drop(world.barrier()));
            assert_fails(world.barrier().await, ErrorKind::Limit, &words);
            board.post("refused");
            return Ok(());
        }
        board.wait_for("refused");
        let failure = loop {
            if let failure @ Err(_) = world.barrier().await {
                break failure;
            }
        };
        assert_fails(failure, ErrorKind::Limit, &words);
        Ok(())
    });
}
