//! Every call in every form, against a serial computation, on all three wirings.

use unisono::Communicator;

use crate::calls::{Call, Case, Form, mix};
use crate::job::{Outcome, everywhere};

async fn check_every_call(comm: &Communicator, lengths: &[usize], forms: &[Form]) -> Outcome {
    let mut turn = 0;
    for &call in Call::ALL {
        for &len in lengths {
            for &form in forms {
                turn += 1;
                let salt = mix(turn as u64);
                let case =
                    Case { call, len, root: turn % comm.size(), is_ordered: salt & 2 == 0, salt };
                let result = case.start(comm, form).await?;
                assert!(result == case.expected(comm), "{case:?} as {form:?} on {comm:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn short_calls_are_right_at_every_size_of_communicator() {
    everywhere(5, async |world| {
        // Sizes 1 and 4, then 2 and 3, each in reverse order.
        for boundary in [1, 2] {
            let color = u64::from(world.rank() < boundary);
            let part = world.split(Some(color), world.size() - world.rank()).await?.unwrap();
            check_every_call(&part, &[0, 3], Form::ALL).await?;
        }
        check_every_call(world, &[1, 45], Form::ALL).await
    });
}

#[test]
fn long_calls_are_right() {
    everywhere(3, async |world| check_every_call(world, &[20_001], Form::ALL).await);
}
