//! One-sided operations.

use std::cell::Cell;

use unisono::op::Sum;

use crate::bench::{Bench, Figure, expect};

impl Bench<'_> {
    /// Every rank but the last takes tickets from a counter on the last.
    pub async fn fetch_add(&mut self) -> Figure {
        let (rank, holder) = (self.world.rank(), self.world.size() - 1);
        let window = self.world.win_allocate::<i64>(2).await?;
        let lock = window.lock_all().await?;
        // An operation that has ended is complete at its target, so there is nothing to flush.
        let take = async |(last, is_ascending): (i64, bool)| {
            if rank == holder {
                return Ok((last, is_ascending));
            }
            let ticket = window.fetch_and_op(1, holder, 0, Sum).await?;
            Ok((ticket, is_ascending && ticket > last))
        };
        let samples = Cell::new(0);
        let count_sample = |_: &mut _, _| samples.set(samples.get() + 1);
        let figure = self.measure((-1, true), count_sample, take, |data, _| data.1).await?;
        let total = window.fetch_and_op(0, holder, 0, Sum).await?;
        lock.unlock().await?;
        expect(total as usize == samples.get() * self.repeats * holder)?;
        window.free().await?;
        Ok(figure)
    }
}
