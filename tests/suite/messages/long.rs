//! Long messages within a host, where memory is reused and both ends copy.

use futures_util::future::try_join_all;
use unisono::{Buffer, ErrorKind};

use super::pattern;
use crate::job::{Job, assert_fails};

/// Long enough for both ends to share the copying, with a last tile that is not whole.
const SPLIT: usize = (2 << 20) + 13;

#[test]
fn many_split_messages_cross_on_two_communicators() {
    Job::new(2).run(async |world| {
        let (comms, other) = ([world.dup().await?, world.dup().await?], 1 - world.rank());
        let message = |from, number| pattern(from + 2 * number, SPLIT + (number << 18));
        let mut receives = Vec::new();
        let mut sends = Vec::new();
        for (number, comm) in comms.iter().cycle().take(12).enumerate() {
            receives.push(comm.irecv(Buffer::<u8>::zeroed(3 * SPLIT), other, 0));
            sends.push(comm.isend(Buffer::from(&message(world.rank(), number)[..]), other, 0));
        }
        for (number, (buffer, status)) in try_join_all(receives).await?.into_iter().enumerate() {
            let (filled, rest) = buffer.split_at(status.count::<u8>());
            assert!(*filled == message(other, number), "message {number}");
            assert!(*rest == vec![0; rest.len()], "past message {number}");
        }
        try_join_all(sends).await?;
        Ok(())
    });
}

#[test]
fn a_split_message_outlives_its_dropped_receives() {
    Job::new(2).run(async |world| {
        for number in 0..30 {
            let message = pattern(number, 4 * SPLIT);
            if world.rank() == 0 {
                world.send(&message, 1, 0).await?;
                continue;
            }
            world.probe(0, 0).await?;
            for looks in 0..number % 5 {
                let mut receive = world.irecv(Buffer::<u8>::zeroed(message.len()), 0, 0);
                (0..looks).for_each(|_| _ = receive.test());
            }
            assert!(world.recv::<u8>(0, 0).await?.0 == message, "message {number}");
        }
        Ok(())
    });
}

#[test]
fn memory_that_a_sender_may_still_write_is_not_reused() {
    const LEN: usize = 16 * SPLIT;
    Job::new(2).run(async |world| {
        // Both are kept, since one that ends gives its memory back to the pool.
        let comms = [world.dup().await?, world.dup().await?];
        for (comm, brings_buffer) in comms.iter().zip([true, false]) {
            if world.rank() == 0 {
                let sent = comm.send(&vec![1u8; LEN], 1, 0).await;
                assert!(sent.err().is_none_or(|error| error.kind() == ErrorKind::Revoked));
            } else {
                comm.probe(0, 0).await?;
                // The pool hands out the block that it got back last.
                let place = Buffer::<u8>::zeroed(LEN).as_ptr();
                let receive = match brings_buffer {
                    true => comm.irecv(Buffer::<u8>::zeroed(LEN), 0, 0),
                    false => comm.recv(0, 0),
                };
                // By its answer the transfer has begun.
                comm.try_probe(0, 0).await?;
                comm.revoke();
                match receive.await {
                    Ok((whole, _)) => assert!(whole == vec![1; LEN]),
                    failed => {
                        assert_fails(failed.map(drop), ErrorKind::Revoked, &[]);
                        assert_ne!(Buffer::<u8>::zeroed(LEN).as_ptr(), place);
                    }
                }
            }
            world.barrier().await?;
        }
        Ok(())
    });
}

#[test]
fn megabytes_of_middling_messages_to_two_receivers_stay_whole() {
    Job::new(3).run(async |world| {
        let message = |number: usize| pattern(number, 7000 + number * 997 % 70_000);
        if world.rank() == 0 {
            let send = |number| world.isend(message(number), 1 + number % 2, 0);
            try_join_all((0..600).map(send)).await?;
            return Ok(());
        }
        for number in (world.rank() - 1..600).step_by(2) {
            assert!(world.recv::<u8>(0, 0).await?.0 == message(number), "message {number}");
        }
        Ok(())
    });
}
