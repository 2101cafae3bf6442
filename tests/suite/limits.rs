//! Memory and work stay bounded under floods, and what is past a stated limit is refused.

mod slow;

use std::time::Duration;
use std::{fs, ptr, slice};

use bytes::Bytes;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::time::{ClockId, clock_gettime};
use unisono::op::Sum;
use unisono::{Communicator, ErrorKind, World};

use crate::bad_input::assert_fails;
use crate::job::{Job, Outcome, everywhere};

const MIB: usize = 1 << 20;

/// The time that all of this process's threads have run for.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// In bytes, shared pages included: `VmRSS` is what is resident now, and `VmHWM` the most so far.
fn memory(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// Rank 0 awaits `sends` sends of 1 KiB. Rank 1 starts to receive only once rank 0 is stuck or done.
async fn flood(world: &World, sends: u64, most_memory: usize) -> Outcome {
    let aside = world.dup().await?;
    if world.rank() == 0 {
        let mut others_worked = false;
        for number in 0..sends {
            let mut send = world.isend([number; 128], 1, 0);
            if others_worked {
                send.await?;
            } else if let Ok(sent) = tokio::time::timeout(PATIENCE, &mut send).await {
                sent?;
            } else {
                others_worked = converse(&aside).await.map(|()| true)?;
                send.await?;
            }
        }
        assert!(others_worked, "the sender was never held back");
    } else {
        converse(&aside).await?;
        for number in 0..sends {
            assert!(world.irecv([0; 128], 0, 0).await?.0 == [number; 128], "message {number}");
        }
    }
    let peak = memory("VmHWM");
    assert!(peak < most_memory, "rank {} took {} MiB", world.rank(), peak / MIB);
    println!("rank {} peaked at {} MiB", world.rank(), peak / MIB);
    Ok(())
}

/// After this long a send counts as held back. To think so too soon only makes a flood milder.
const PATIENCE: Duration = Duration::from_millis(200);

async fn converse(comm: &Communicator) -> Outcome {
    for len in [1, 128, 20_000] {
        assert!(comm.iallreduce(vec![1u64; len], Sum).await? == vec![2; len]);
        let peer = 1 - comm.rank();
        assert!(comm.sendrecv(&vec![3u64; len], peer, peer, 0).await?.0 == vec![3; len]);
    }
    Ok(())
}

#[test]
fn a_fast_sender_is_held_back_while_other_communicators_work() {
    everywhere(2, async |world| flood(world, 20_000, 256 * MIB).await);
}

#[test]
fn a_message_past_the_limit_is_refused_at_once() {
    const LEN: usize = (1 << 38) + 1;
    Job::new(2).run(async |world| {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new mapping, which reads as zeros, takes no memory and is never unmapped.
        let zeros = unsafe {
            let start = mmap_anonymous(ptr::null_mut(), LEN, ProtFlags::READ, flags)?;
            Bytes::from_static(slice::from_raw_parts(start.cast(), LEN))
        };
        let sent = world.isend(zeros, 1 - world.rank(), 0).await.map(drop);
        assert_fails(sent, ErrorKind::Limit, &[&LEN.to_string(), &(LEN - 1).to_string()]);
        converse(world).await
    });
}
