//! What happens while a rank is not in the library, or has nothing to do.

use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use unisono::op::{Max, Sum};

use crate::bench::{Bench, Figure, Memory, expect, median};
use crate::collectives::{fill_input, output_is_sum};

fn seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

impl Bench<'_> {
    /// An unbalanced step: rank 0 has 2 ms of computing to do while the sum is under way.
    pub async fn overlap<M: Memory>(&mut self) -> Figure {
        let world = self.world;
        self.repeats = 1;
        let step = async |(input, output): (M, M)| {
            let sum = world.iallreduce_into(input, output, Sum);
            let until =
                seconds(ClockId::ThreadCPUTime) + if world.rank() == 0 { 2e-3 } else { 0.0 };
            while seconds(ClockId::ThreadCPUTime) < until {}
            sum.await
        };
        self.measure(self.blocks(1, 1), fill_input, step, output_is_sum).await
    }

    /// Microseconds spent starting and finishing a sum around 50 ms outside the library.
    pub async fn exposed<M: Memory>(&mut self) -> Figure {
        let (mut data, mut samples) = (self.blocks::<M>(1, 1), [0.0; 9]);
        for sample in &mut samples {
            let inputs = self.next_inputs();
            fill_input(&mut data, inputs);
            self.world.barrier().await?;
            let start = Instant::now();
            let sum = self.world.iallreduce_into(data.0, data.1, Sum);
            let starting = start.elapsed();
            thread::sleep(Duration::from_millis(50));
            let start = Instant::now();
            data = sum.await?;
            *sample =
                self.world.iallreduce((starting + start.elapsed()).as_secs_f64(), Max).await?;
            expect(output_is_sum(&data, inputs))?;
        }
        Ok(median(&mut samples) * 1e6)
    }

    /// The percentage of a core that a rank burns while it waits half a second for rank 0.
    pub async fn idle_cpu(&mut self) -> Figure {
        self.world.barrier().await?;
        let before = seconds(ClockId::ProcessCPUTime);
        if self.world.rank() == 0 {
            thread::sleep(Duration::from_millis(500));
        }
        self.world.barrier().await?;
        let mine = (seconds(ClockId::ProcessCPUTime) - before) / 0.5 * 100.0;
        Ok(self.world.iallreduce(mine, Max).await?)
    }
}
