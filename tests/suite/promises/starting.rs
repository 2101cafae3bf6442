//! Promise 1: an operation starts at its call, so order is call order and never poll order.

use unisono::op::Sum;

use super::{end, in_every_setting};

#[test]
fn collectives_pair_up_in_call_order() {
    in_every_setting(3, async |world, _| {
        // They look alike, so that a wrong pairing would give wrong sums.
        let sum = |call| (call, world.iallreduce(vec![call; 100], Sum));
        let mut sums: Vec<_> = (0..20).map(sum).collect();
        sums.rotate_left(7 * world.rank());
        for (call, sum) in sums.into_iter().rev() {
            assert_eq!(end(sum).await?, [3 * call; 100]);
        }
        Ok(())
    });
}

#[test]
fn messages_pair_up_in_call_order() {
    let message = |call: usize| vec![call; [1, 20_000, 300][call % 3]];
    in_every_setting(2, async |world, _| {
        let peer = 1 - world.rank();
        let sends: Vec<_> = (0..20).map(|call| world.isend(message(call), peer, 0)).collect();
        let receives: Vec<_> = (0..20).map(|_| world.recv::<usize>(peer, 0)).collect();
        for (call, receive) in receives.into_iter().enumerate().rev() {
            assert!(end(receive).await?.0 == message(call));
        }
        for send in sends.into_iter().rev() {
            end(send).await?;
        }
        Ok(())
    });
}

#[test]
fn a_plain_call_copies_its_slice_at_once() {
    in_every_setting(2, async |world, board| {
        if world.rank() == 0 {
            let mut data = vec![1u8; 100_000];
            let sent = world.send(&data, 1, 0);
            data.fill(2);
            board.post("overwritten");
            end(sent).await?;
        } else {
            board.wait_for("overwritten");
            assert!(end(world.recv::<u8>(0, 0)).await?.0 == [1; 100_000]);
        }
        Ok(())
    });
}
