//! Many messages in flight, and the memory that they leave behind.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, getpid, kill_process};
use unisono::{Buffer, ErrorKind};

use crate::failures::{die, mortal};
use crate::gauges::{MIB, all_pairs_leave_little, converse, until};
use crate::job::{Job, Wiring, assert_fails, example_path};

#[test]
fn short_sends_need_no_receive_though_the_fragments_run_out() {
    for single_copy in ["on", "off"] {
        Job::new(2).env("UNISONO_SINGLE_COPY", single_copy).run(async |world| {
            let other = 1 - world.rank();
            let message = |tag: u64| vec![tag as u8; 20_000 + 400 * tag as usize];
            let lent = (0..100).step_by(2).map(|tag| world.isend(message(tag), other, tag));
            let lent: Vec<_> = lent.collect();
            let copied = (1..100).step_by(2).map(|tag| world.send(&message(tag), other, tag));
            try_join_all(Vec::from_iter(copied)).await?;
            try_join_all(lent).await?;
            world.barrier().await?;
            for tag in (0..100).rev() {
                assert!(world.recv::<u8>(other, tag).await?.0 == message(tag));
            }
            Ok(())
        });
    }
}

#[test]
fn a_stopped_rank_holds_up_no_message_to_another() {
    Job::new(3).run(async |world| {
        let pids = world.allgather(&[getpid().as_raw_pid()]).await?;
        let signal = |signal| kill_process(Pid::from_raw(pids[2]).unwrap(), signal);
        world.barrier().await?;
        match world.rank() {
            0 => {
                signal(Signal::STOP)?;
                let stuck = Vec::from_iter((0..200).map(|_| world.send(&[1u8; 10_000], 2, 0)));
                world.ssend(&vec![2u8; 60_000], 1, 0).await?;
                world.isend(vec![3u8; 8 * MIB], 1, 0).await?;
                signal(Signal::CONT)?;
                try_join_all(stuck).await?;
            }
            1 => {
                assert!(world.recv::<u8>(0, 0).await?.0 == vec![2; 60_000]);
                assert!(world.recv::<u8>(0, 0).await?.0 == vec![3; 8 * MIB]);
            }
            _ => {
                for _ in 0..200 {
                    assert!(world.recv::<u8>(0, 0).await?.0 == [1; 10_000]);
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_slow_operator_stalls_no_other_communicator() {
    Job::new(2).wiring(Wiring::Quic).run(async |world| {
        let (aside, flags) =
            (world.dup().await?, Arc::new([(); 2].map(|()| AtomicBool::new(false))));
        let (shared, is_slow) = (flags.clone(), world.rank() == 0);
        let add = move |left: u8, right: u8| {
            let [has_begun, may_end] = &*shared;
            has_begun.store(true, SeqCst);
            while is_slow && !may_end.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
            left + right
        };
        if is_slow {
            let sum = world.iallreduce(1u8, add);
            aside.send::<u8>(&[], 1, 0).await?;
            until(|| flags[0].load(SeqCst)).await;
            aside.send::<u8>(&[], 1, 0).await?;
            // The progress thread is in the operator, so this one must do the work.
            let mut answer = aside.recv::<u8>(1, 0);
            until(|| answer.test()).await;
            answer.await?;
            flags[1].store(true, SeqCst);
            assert_eq!(sum.await?, 2);
        } else {
            aside.recv::<u8>(0, 0).await?;
            // So that rank 0's own calls are over when the operand comes.
            tokio::time::sleep(Duration::from_millis(200)).await;
            assert_eq!(world.iallreduce(1u8, add).await?, 2);
            aside.recv::<u8>(0, 0).await?;
            aside.send::<u8>(&[], 0, 0).await?;
        }
        converse(&aside).await
    });
}

#[test]
#[cfg_attr(unisono_portable, ignore = "memory is not given back")]
fn idle_ranks_hold_little_shared_memory() {
    Job::new(32).run(all_pairs_leave_little);
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn a_dead_ranks_buffers_are_returned() {
    mortal(2, Wiring::Shm).run(async |world| {
        let own = fs::metadata(crate::gauges::segment())?.ino();
        let theirs = world.allgather(&[own]).await?[1].to_string();
        if world.rank() == 1 {
            let _held = Buffer::from(&vec![1u8; MIB][..]);
            world.recv::<u8>(0, 0).await?;
            die();
        }
        let is_mapped = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            maps.lines().any(|line| line.split_whitespace().nth(4) == Some(&theirs))
        };
        assert!(is_mapped());
        world.send::<u8>(&[], 1, 0).await?;
        assert_fails(world.recv::<u8>(1, 0).await, ErrorKind::PeerFailed, &[]);
        until(|| !is_mapped()).await;
        Ok(())
    });
}

#[test]
fn pending_waits_for_a_failure_cost_linear_time() {
    Job::new(2).run(async |world| {
        drop(Vec::from_iter((0..200_000).map(|_| world.next_failure(&[]))));
        converse(world).await
    });
}

#[test]
fn a_job_runs_under_limits_on_addresses_and_files() {
    for limit in ["-v 4000000", "-f 1048576"] {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("ulimit {limit} && exec \"$0\"")]);
        shell.arg(example_path("sample_sort"));
        Job::new(4).launch(shell).assert_ok();
    }
}

#[test]
fn short_sends_end_well_though_their_receiver_lets_go() {
    Job::new(2).run(async |world| {
        let comm = world.dup().await?;
        let sends = (0..100).filter(|_| world.rank() == 0);
        let sends = Vec::from_iter(sends.map(|_| comm.isend(vec![0u8; 30_000], 1, 0)));
        world.barrier().await?;
        drop(comm);
        Ok(try_join_all(sends).await.map(drop)?)
    });
}
