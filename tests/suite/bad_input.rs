//! A wrong argument gives an error that names its cause, and loses nothing.

use unisono::op::Sum;
use unisono::{Any, ErrorKind};

use crate::job::{Job, assert_fails, everywhere};

#[test]
fn a_bad_rank_fails_only_its_call() {
    Job::new(2).run(async |world| {
        let (invalid, peer) = (ErrorKind::InvalidArgument, 1 - world.rank());
        for bad in [2, usize::MAX] {
            let [to, from] = ["destination", "source"].map(|role| format!("{role} {bad}"));
            assert_fails(world.send(&[1], bad, 0).await, invalid, &["send on", &to, "2 ranks"]);
            assert_fails(world.issend(1, bad, 0).await, invalid, &["issend on", &to]);
            assert_fails(world.recv::<u8>(bad, 0).await, invalid, &["recv on", &from]);
            assert_fails(world.irecv(0, bad, Any).await, invalid, &["irecv on", &from]);
            assert_fails(world.sendrecv(&[1], bad, 0, peer, 0).await, invalid, &["sendrecv", &to]);
            assert_fails(world.probe(bad, 0).await, invalid, &["probe on", &from]);
            assert_fails(world.try_probe(bad, 0).await, invalid, &["try_probe on", &from]);
            assert_fails(world.mprobe(bad, 0).await, invalid, &["mprobe on", &from]);
            assert_fails(world.set_progress_thread(bad), invalid, &["no progress thread"]);
        }
        assert_eq!(world.sendrecv(&[3], peer, 0, peer, 0).await?.0, [3]);
        Ok(())
    });
}

#[test]
fn a_bad_root_or_output_on_one_rank_fails_all() {
    everywhere(3, async |world| {
        let (invalid, is_wrong) = (ErrorKind::InvalidArgument, world.rank() == 1);
        let (first, second, third) = tokio::try_join!(world.dup(), world.dup(), world.dup())?;
        let root = if is_wrong { 3 } else { 0 };
        // A rank that needs nothing from the wrong one may hear of it only in its next call.
        let bcast = first.bcast(&mut [1], root).await.and(first.barrier().await);
        assert_fails(bcast, invalid, &["root 3", "3 ranks"]);
        let reduce = second.reduce(&mut [1], root, Sum).await.and(second.barrier().await);
        assert_fails(reduce, invalid, &["root 3", "rank 1"]);
        let sum = third.iallreduce_into([1; 4], vec![0; 4 + usize::from(is_wrong)], Sum);
        assert_fails(sum.await, invalid, &["4 elements", "has 5"]);
        Ok(world.barrier().await?)
    });
}

#[test]
fn a_message_outlasts_receives_that_cannot_take_it() {
    everywhere(2, async |world| {
        let peer = 1 - world.rank();
        for len in [4, 50_000] {
            let posted_early = world.irecv(vec![0u32; len - 1], peer, 6);
            world.barrier().await?;
            let sent = world.isend(vec![7u32; len], peer, 6);
            let (has, holds) = (format!("has {len} × u32"), format!("holds {}", len - 1));
            assert_fails(posted_early.await, ErrorKind::BufferTooSmall, &[&has, &holds, "tag 6"]);
            assert_fails(world.irecv(0u32, Any, Any).await, ErrorKind::BufferTooSmall, &[&has]);
            assert_fails(world.recv::<f32>(peer, 6).await, ErrorKind::Mismatch, &["u32", "f32"]);
            let claimed = world.mprobe(peer, 6).await?.irecv(vec![0i32; len]);
            assert_fails(claimed.await, ErrorKind::Mismatch, &["u32", "i32"]);
            assert!(world.recv::<u32>(peer, 6).await?.0 == vec![7; len]);
            sent.await?;
        }
        Ok(())
    });
}

#[test]
fn a_bad_setting_names_its_variable() {
    for (variable, value) in [
        ("UNISONO_RANKS", "0"),
        ("UNISONO_TRANSPORT", "pigeon"),
        ("UNISONO_ALGORITHM", "guess"),
        ("UNISONO_PROGRESS_THREADS", "-1"),
        ("UNISONO_SINGLE_COPY", "maybe"),
    ] {
        let finished = Job::new(2).env(variable, value).example("chunked_allreduce", &[]);
        assert!(!finished.status.success() && finished.stderr.contains(variable), "{finished:?}");
        assert!(!finished.stderr.contains("panicked"), "{finished:?}");
    }
}
