//! Looking at a message before receiving it.

use unisono::Any;

use super::pattern;
use crate::job::{Job, everywhere};

#[test]
fn a_probe_describes_a_message_and_leaves_it() {
    everywhere(2, async |world| {
        let peer = 1 - world.rank();
        for len in [0, 3, 100_000] {
            assert_eq!(world.try_probe(Any, Any).await?, None);
            let early = world.probe(Any, Any);
            world.barrier().await?;
            let sent = world.isend(vec![7u16; len], peer, 4);
            let status = early.await?;
            assert_eq!((status.source(), status.tag(), status.count::<u16>()), (peer, 4, len));
            assert_eq!(world.try_probe(peer, 4).await?, Some(status));
            assert_eq!(world.try_probe(peer, 5).await?, None);
            assert_eq!(world.recv::<u16>(Any, Any).await?.1, status);
            sent.await?;
        }
        Ok(())
    });
}

#[test]
fn polling_with_try_probe_finds_a_message() {
    everywhere(2, async |world| {
        let sent = world.send(&[1u8], 1 - world.rank(), 0);
        while world.try_probe(Any, 0).await?.is_none() {}
        assert_eq!(world.recv::<u8>(Any, 0).await?.0, [1]);
        Ok(sent.await?)
    });
}

#[test]
fn a_matched_probe_keeps_its_message_from_others() {
    everywhere(2, async |world| {
        let peer = 1 - world.rank();
        for len in [4, 100_000] {
            let sends = [0, 1, 2, 3].map(|seed| world.issend(pattern(seed, len), peer, 0));
            let kept = world.mprobe(Any, Any).await?;
            let returned = world.mprobe(peer, 0).await?;
            world.mprobe(peer, 0).await?.discard();
            world.probe(peer, 0).await?;
            drop(returned);
            for seed in [1, 3] {
                assert!(world.recv::<u8>(peer, 0).await?.0 == pattern(seed, len));
            }
            assert_eq!(kept.status().count::<u8>(), len);
            assert!(kept.irecv(vec![0u8; len]).await?.0 == pattern(0, len));
            futures_util::future::try_join_all(sends).await?;
        }
        Ok(())
    });
}

#[test]
fn every_probe_finds_the_empty_message_from_no_neighbour() {
    Job::new(2).run(async |world| {
        let status = world.probe(None, 4).await?;
        assert_eq!((status.source(), status.tag(), status.count::<u8>()), (world.rank(), 4, 0));
        assert_eq!(world.try_probe(None, 4).await?, Some(status));
        assert_eq!(world.mprobe(None, 4).await?.status(), status);
        Ok(())
    });
}
