//! Readings of a rank's memory and work, and a flood to take them under.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use unisono::op::Sum;
use unisono::{Communicator, World};

use crate::job::Outcome;

pub const MIB: usize = 1 << 20;

/// The time that all of this process's threads have run for.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// In bytes, shared pages included: `VmRSS` is what is resident now, and `VmHWM` the most so far.
/// It is 0 on macOS, so the tests check no bound there.
pub fn memory(field: &str) -> usize {
    if cfg!(target_os = "macos") {
        return 0;
    }
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

pub fn allowed_cores() -> Vec<usize> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    let ranges = list.split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges
        .flat_map(|(first, last)| first.parse::<usize>().unwrap()..=last.parse().unwrap())
        .collect()
}

/// What `/proc` calls a segment.
pub const SEGMENT: &str =
    if cfg!(unisono_portable) { "/dev/shm/unisono-" } else { "/memfd:unisono" };

/// A path to this process's shared memory.
pub fn segment() -> PathBuf {
    let is_segment = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with(SEGMENT))
    };
    let paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    paths.into_iter().find(is_segment).unwrap()
}

/// Waits until `is_met`, or for the watchdog.
pub async fn until(mut is_met: impl FnMut() -> bool) {
    while !is_met() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Every rank sends to every other, and then its shared memory falls below 4 MiB.
pub async fn all_pairs_leave_little(world: &World) -> Outcome {
    for len in [100, 5_000, 60_000, 200_000] {
        (0..world.size()).for_each(|to| drop(world.send(&vec![1u8; len], to, 0)));
        for from in 0..world.size() {
            assert_eq!(world.recv::<u8>(from, 0).await?.0.len(), len);
        }
        world.barrier().await?;
    }
    let resident = || fs::metadata(segment()).unwrap().blocks() as usize * 512;
    until(|| resident() < 4 * MIB).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let most = world.iallreduce(resident(), unisono::op::Max).await?;
    if world.rank() == 0 {
        println!("at most {most} bytes a rank");
    }
    Ok(())
}

/// Rank 0 awaits `sends` sends of 1 KiB. Rank 1 starts to receive only once rank 0 is stuck or done.
pub async fn flood(world: &World, sends: u64, most_memory: usize) -> Outcome {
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

pub async fn converse(comm: &Communicator) -> Outcome {
    for len in [1, 128, 20_000] {
        assert!(comm.iallreduce(vec![1u64; len], Sum).await? == vec![2; len]);
        let peer = 1 - comm.rank();
        assert!(comm.sendrecv(&vec![3u64; len], peer, 0, peer, 0).await?.0 == vec![3; len]);
    }
    Ok(())
}
