//! Memory and work stay bounded under floods, and what is past a stated limit is refused.

use std::{ptr, slice};

use bytes::Bytes;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use unisono::ErrorKind;

use crate::gauges::{MIB, converse, flood};
use crate::job::assert_fails;
use crate::job::{Job, everywhere};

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
