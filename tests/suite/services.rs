//! Calls and their replies, the sink of objects, and the stream of failures.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::time::{sleep, timeout};
use unisono::{Any, ErrorKind};

use crate::failures::{die, kill, mortal};
use crate::gauges::{MIB, memory};
use crate::job::{Job, Runtime, Wiring, assert_fails, everywhere};

#[test]
fn many_tasks_call_at_once_and_are_answered_in_any_order() {
    for wiring in Wiring::ALL {
        Job::new(3).wiring(wiring).runtime(Runtime::MultiThread).run(async |world| {
            let rank = world.rank();
            let serve = world.requests::<Vec<u8>, (usize, Vec<u8>)>(7).ready_chunks(16).for_each(
                move |batch| async move {
                    for (bytes, reply) in batch.into_iter().rev().flatten() {
                        reply.send(&(rank, bytes)).unwrap();
                    }
                },
            );
            let server = tokio::spawn(serve);
            let tasks = (0..8).map(|task| {
                let comm = (**world).clone();
                tokio::spawn(try_join_all((0..30usize).map(move |at| {
                    let bytes = vec![(task + at) as u8; if at == task { 100_000 } else { at }];
                    let answer = comm.call::<[u8], (usize, Vec<u8>)>(&bytes, at % 3, 7);
                    answer
                        .map(move |answer| answer.map(|answer| assert!(answer == (at % 3, bytes))))
                })))
            });
            try_join_all(tasks).await?.into_iter().try_for_each(|task| task.map(drop))?;
            assert_eq!(world.try_probe(Any, Any).await?, None);
            world.barrier().await?;
            server.abort();
            Ok(())
        });
    }
}

#[test]
fn a_call_fails_with_its_cause_and_the_stream_goes_on_to_its_end() {
    everywhere(2, async |world| {
        if world.rank() == 0 {
            let error = assert_fails(
                world.call::<u8, u32>(&1, 1, 0).await,
                ErrorKind::Mismatch,
                &["a u8 for a u32", "takes a String"],
            );
            assert_eq!(error.rank(), Some(1));
            assert_fails(
                world.call::<str, i32>("", 1, 0).await,
                ErrorKind::Mismatch,
                &["i32", "u32"],
            );
            assert_fails(
                world.call::<str, u32>("drop", 1, 0).await,
                ErrorKind::Unanswered,
                &["rank 1"],
            );
            assert_fails(
                world.call::<str, u32>("", 2, 0).await,
                ErrorKind::InvalidArgument,
                &["callee 2"],
            );
            assert_eq!(world.call::<str, u32>("fine", 1, 0).await?, 4);
            return Ok(());
        }
        let (mut requests, mut errors) = (world.requests::<String, u32>(0), 0);
        while let Some(request) = requests.next().await {
            match request {
                Ok((word, reply)) if word != "drop" => reply.send(&(word.len() as u32))?,
                Ok(_) => {}
                Err(_) => errors += 1,
            }
        }
        assert_eq!(errors, 2);
        Ok(())
    });
}

#[test]
fn dropped_calls_leave_nothing_and_a_dropped_stream_loses_nothing() {
    everywhere(2, async |world| {
        let (before, long) = (memory("VmRSS"), "x".repeat(100_000));
        if world.rank() == 0 {
            (0..1000).for_each(|_| drop(world.call::<str, ()>(&long, 1, 0)));
            (0..20_000).for_each(|_| drop(world.call::<str, ()>("", 1, 0)));
            world.call::<(), ()>(&(), 1, 1).await?;
        } else {
            world.requests::<(), ()>(1).next().await.unwrap()?.1.send(&())?;
        }
        assert!(memory("VmRSS") < before + 32 * MIB);
        let mut stream = world.requests::<String, ()>(0);
        assert!(stream.next().now_or_never().is_none());
        world.barrier().await?;
        let last = world.call::<str, ()>("last", 1 - world.rank(), 0);
        sleep(Duration::from_millis(50)).await;
        drop(stream);
        let (word, reply) = world.requests::<String, ()>(0).next().await.unwrap()?;
        assert_eq!((&*word, reply.caller()), ("last", 1 - world.rank()));
        reply.send(&())?;
        Ok(last.await?)
    });
}

#[test]
fn a_dead_callee_and_a_revoke_are_errors() {
    for wiring in Wiring::ALL {
        mortal(3, wiring).run(async |world| {
            if world.rank() == 2 {
                let _unanswered = world.requests::<(), ()>(0).take(2).collect::<Vec<_>>().await;
                die();
            }
            assert_fails(world.call::<(), ()>(&(), 2, 0).await, ErrorKind::PeerFailed, &["rank 2"]);
            let rest = world.shrink().await?;
            let unheard = rest.call::<(), ()>(&(), 0, 0);
            (rest.rank() == 0).then(|| rest.revoke());
            assert_fails(unheard.await, ErrorKind::Revoked, &[]);
            Ok(())
        });
    }
}

#[test]
fn the_sink_holds_its_sender_back_and_keeps_the_order() {
    everywhere(2, async |world| {
        if world.rank() == 1 {
            let count = world.recv::<usize>(0, 1).await?.0[0];
            let numbers =
                world.incoming::<(usize, String)>(0, 0).take(count).map(|it| it.unwrap().0.0);
            assert!(numbers.collect::<Vec<_>>().await.into_iter().eq(0..count));
            return Ok(());
        }
        let (mut sink, mut taken) = (world.outgoing(1, 0), 0usize);
        while let Ok(fed) =
            timeout(Duration::from_millis(300), sink.feed((taken, "x".repeat(10_000)))).await
        {
            taken += fed.map(|()| 1)?;
            assert!(taken < 2000, "it is never held back");
        }
        world.send(&[taken], 1, 1).await?;
        Ok(sink.close().await?)
    });
}

#[test]
fn each_failure_comes_once() {
    mortal(4, Wiring::Mixed).run(async |world| {
        let mut failures = world.failures();
        kill(world, 3).await?;
        assert_eq!(failures.next().await, Some(3));
        kill(&world.shrink().await?, 1).await?;
        assert_eq!(failures.next().await, Some(1));
        assert!(timeout(Duration::from_millis(100), failures.next()).await.is_err());
        Ok(())
    });
}

#[test]
fn an_idle_listener_logs_no_warning_but_an_idle_receive_does() {
    let finished = Job::new(2).env("UNISONO_STALL_WARNING", "100ms").run(async |world| {
        let (mut objects, mut requests) =
            (world.incoming::<u8>(Any, 1), world.requests::<u8, u8>(2));
        let idle =
            async { tokio::join!(objects.next(), requests.next(), world.recv::<u8>(Any, 3)) };
        assert!(timeout(Duration::from_secs(2), idle).await.is_err());
        drop((objects, requests));
        Ok(world.barrier().await?)
    });
    // Either rank may be late for these.
    let is_meeting = |line: &&str| line.contains("barrier") || line.contains("on finalize");
    let warnings = finished.stderr.lines().filter(|line| !is_meeting(line));
    assert!(
        warnings.clone().all(|line| line.contains("tag 3")) && warnings.count() == 2,
        "{finished:?}"
    );
}
