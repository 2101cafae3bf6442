//! A dry run of a persistent collective, which checks its arguments and finds out how long its arrays are.
//!
//! Programs free those arrays once the request is made, so it keeps copies.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::failure::Result;

/// The address and the length of each array that was read.
pub type Reads = Vec<(usize, usize)>;

/// How many threads are in one. While none is, other calls need not look further.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static READS: RefCell<Option<Reads>> = const { RefCell::new(None) };
}

/// Whether this thread must stop short of starting its operation.
#[inline(always)]
pub fn is_under_way() -> bool {
    UNDER_WAY.load(Relaxed) > 0 && READS.with_borrow(Option::is_some)
}

#[inline(always)]
pub fn note_read(address: usize, len: usize) {
    if is_under_way() {
        READS.with_borrow_mut(|reads| reads.get_or_insert_default().push((address, len)));
    }
}

pub fn of(start: impl FnOnce() -> Result) -> Result<Reads> {
    UNDER_WAY.fetch_add(1, Relaxed);
    READS.set(Some(Reads::new()));
    let outcome = super::failure::contain(start);
    UNDER_WAY.fetch_sub(1, Relaxed);
    outcome.and(Ok(READS.take().unwrap_or_default()))
}
