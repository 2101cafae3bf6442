//! Point to point, on every wiring.

mod long;
mod probes;
mod withdrawn;

use futures_util::future::try_join_all;
use unisono::{Any, Buffer, Route, World};

use crate::job::{Job, Outcome, Wiring, everywhere};
use crate::promises::Board;

/// Bytes that differ by message and by place, with no period that divides a piece or a page.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<_> = (0..251).map(|at| (at + seed) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// Lengths about a ring's cell, a pooled buffer, a sheet, the eager limit, a ring, and a split.
fn lengths() -> impl Iterator<Item = usize> {
    let edges = [1 << 10, 8 << 10, 64 << 10, 256 << 10, 512 << 10];
    (0..=64).chain(edges.into_iter().flat_map(|edge| edge - 1..=edge + 1)).chain([(3 << 20) + 5])
}

async fn pass_every_length_round(world: &World) -> Outcome {
    let (rank, size) = (world.rank(), world.size());
    for distance in 0..size {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        for len in lengths() {
            let (mine, theirs) = (pattern(rank + len, len), pattern(from + len, len));
            let posted_early = world.irecv(vec![0xffu8; len + 2], from, 1);
            let private = world.isend(mine.clone(), to, 1);
            let shared = world.isend(Buffer::from(&mine[..]), to, 2);
            let (roomy, status) = posted_early.await?;
            assert!(roomy[..len] == theirs && roomy[len..] == [0xff; 2], "{len} bytes");
            assert_eq!((status.source(), status.tag(), status.count::<u8>()), (from, 1, len));
            world.probe(from, 2).await?;
            assert!(world.recv::<u8>(from, 2).await?.0 == theirs, "{len} bytes");
            assert!(private.await? == mine && shared.await? == mine);
        }
    }
    Ok(())
}

#[test]
fn every_length_reaches_every_rank_and_oneself() {
    everywhere(3, pass_every_length_round);
}

#[test]
fn every_length_arrives_without_single_copy() {
    Job::new(2).env("UNISONO_SINGLE_COPY", "off").run(pass_every_length_round);
}

#[test]
fn the_wirings_are_what_they_claim() {
    use Route::{Quic, Shm};
    let routes = [[Shm; 2], [Quic; 2], [Quic, Shm]];
    for (wiring, routes) in Wiring::ALL.into_iter().zip(routes) {
        let finished = Job::new(3).wiring(wiring).run(async |world| {
            println!("{}: {:?}", world.rank(), [world.route_to(1)?, world.route_to(2)?]);
            Ok(())
        });
        assert!(finished.stdout.contains(&format!("0: {routes:?}")), "{finished:?}");
    }
}

#[test]
fn wildcards_keep_each_senders_order_across_sizes() {
    const EACH: usize = 300;
    let message = |rank, number: usize| pattern(rank + number, [5, 70_000, 0, 3000][number % 4]);
    everywhere(4, async |world| {
        let send = |number| world.isend(message(world.rank(), number), 0, number as u64);
        let sends = try_join_all((0..EACH).map(send));
        if world.rank() == 0 {
            let mut next = [0; 4];
            for _ in 0..4 * EACH {
                let (bytes, status) = world.recv::<u8>(Any, Any).await?;
                assert_eq!(status.tag(), next[status.source()] as u64);
                assert!(bytes == message(status.source(), next[status.source()]));
                next[status.source()] += 1;
            }
        }
        sends.await?;
        Ok(())
    });
}

#[test]
fn tags_and_sources_pick_among_waiting_messages() {
    const TAGS: [u64; 4] = [0, 7, 1 << 32 | 7, u64::MAX];
    everywhere(3, async |world| {
        let (rank, size) = (world.rank() as u64, world.size());
        let send = |(to, tag)| world.isend([rank, tag], to, tag);
        let sends = try_join_all((0..size).flat_map(|to| TAGS.map(|tag| (to, tag))).map(send));
        for from in (0..size).rev() {
            for tag in [TAGS[3], TAGS[2], TAGS[0]] {
                assert_eq!(world.recv::<u64>(from, tag).await?.0, [from as u64, tag]);
            }
            assert_eq!(world.recv::<u64>(from, Any).await?.0, [from as u64, TAGS[1]]);
        }
        sends.await?;
        Ok(())
    });
}

#[test]
fn a_message_goes_to_the_oldest_receive_that_matches() {
    everywhere(2, async |world| {
        let peer = 1 - world.rank();
        // Enough of them to be kept in a tree rather than a list.
        let receives = (0..40).map(|number| match number % 4 {
            0 => world.irecv(0u32, Any, 5),
            1 => world.irecv(0u32, peer, 5),
            2 => world.irecv(0u32, Any, Any),
            _ => world.irecv(0u32, peer, Any),
        });
        let receives = try_join_all(receives);
        world.barrier().await?;
        try_join_all((0..40u32).map(|number| world.isend(number, peer, 5))).await?;
        assert!(receives.await?.into_iter().map(|(number, _)| number).eq(0..40));
        Ok(())
    });
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    for wiring in Wiring::ALL {
        Board::run(Job::new(2).wiring(wiring), async |world, board| {
            if world.rank() == 0 {
                let mut sends = [&[][..], &[1u8]].map(|data| world.ssend(data, 1, 0));
                // The reply shows that both have arrived, and been probed.
                world.sendrecv::<u8>(&[], 1, 1, 1, 1).await?;
                assert!(sends.iter_mut().all(|send| !send.test()));
                board.post("checked");
                try_join_all(sends).await?;
            } else {
                world.recv::<u8>(0, 1).await?;
                world.probe(0, 0).await?;
                world.send::<u8>(&[], 0, 1).await?;
                board.wait_for("checked");
                assert_eq!(world.recv::<u8>(0, 0).await?.0, []);
                assert_eq!(world.recv::<u8>(0, 0).await?.0, [1]);
            }
            Ok(())
        });
    }
}

#[test]
fn sendrecv_has_a_tag_for_each_half() {
    Job::new(2).run(async |world| {
        let (rank, peer) = (world.rank(), 1 - world.rank());
        let (ours, theirs) = (rank as u64, peer as u64);
        let (received, status) = world.sendrecv(&[rank], peer, ours, peer, theirs).await?;
        assert_eq!((received[0], status.tag()), (peer, theirs));
        let (_, received, status) = world.isendrecv(rank, rank, peer, ours, peer, Any).await?;
        assert_eq!((received, status.tag()), (peer, theirs));
        Ok(())
    });
}

#[test]
fn sendrecv_shifts_round_a_ring_and_along_a_line() {
    everywhere(3, async |world| {
        let (rank, size) = (world.rank(), world.size());
        for len in [0, 9, 300_000] {
            let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
            let (received, status) =
                world.sendrecv(&pattern(rank, len), next, 3, previous, 3).await?;
            assert!(received == pattern(previous, len) && status.source() == previous);

            let (next, previous) = ((rank + 1 < size).then_some(next), rank.checked_sub(1));
            let shift = world.isendrecv(pattern(rank, len), pattern(9, len), next, 3, previous, 3);
            let (sent, received, status) = shift.await?;
            assert!(sent == pattern(rank, len) && received == pattern(previous.unwrap_or(9), len));
            assert_eq!(status.count::<u8>(), previous.map_or(0, |_| len));
        }
        Ok(())
    });
}

#[test]
fn threads_share_a_communicator() {
    everywhere(2, async |world| {
        let converse = |tag: u64| {
            for number in 0..200 {
                let message = pattern(number + tag as usize, [8, 20_000, 70_000][number % 3]);
                let peer = 1 - world.rank();
                assert!(
                    world.sendrecv(&message, peer, tag, peer, tag).wait().unwrap().0 == message
                );
            }
        };
        std::thread::scope(|threads| {
            (0..4).for_each(|tag| _ = threads.spawn(move || converse(tag)))
        });
        Ok(())
    });
}
