//! Many communicators at once.

use std::thread;

use unisono::op::{Max, Sum};
use unisono::{BoxError, Communicator};

use crate::bench::{Bench, Figure, Inputs, holds};

const CHUNK: usize = 1024;
const MAX_COMMS: usize = 64;

/// An input and an output for each communicator.
type Rows = Vec<(Vec<i32>, Vec<i32>)>;

fn fill(rows: &mut Rows, inputs: Inputs) {
    for (row, (input, _)) in rows.iter_mut().enumerate() {
        input
            .iter_mut()
            .enumerate()
            .for_each(|(at, value)| *value = inputs.of(inputs.rank, row + at) as i32);
    }
}

fn all_hold(rows: &Rows, expected: impl Fn(usize) -> f64) -> bool {
    rows.iter().enumerate().all(|(row, (_, output))| holds(output, |at| expected(row + at)))
}

impl Bench<'_> {
    async fn own_comms(&self, row_len: usize) -> Result<(Vec<Communicator>, Rows), BoxError> {
        if !(1..=MAX_COMMS).contains(&self.arg) {
            return Err(format!("the number of communicators must be from 1 to {MAX_COMMS}").into());
        }
        let mut comms = Vec::new();
        for _ in 0..self.arg {
            comms.push(self.world.dup().await?);
        }
        Ok((comms, vec![(vec![0; row_len], vec![0; row_len]); self.arg]))
    }

    pub async fn many_comms(&mut self) -> Figure {
        let (comms, rows) = self.own_comms(CHUNK).await?;
        self.repeats = 20;
        let sum_all = async |mut rows: Rows| {
            let start = |((input, output), comm): (_, &Communicator)| {
                comm.iallreduce_into(input, output, Sum)
            };
            let requests: Vec<_> = rows.drain(..).zip(&comms).map(start).collect();
            for request in requests {
                rows.push(request.await?);
            }
            Ok(rows)
        };
        self.measure(rows, fill, sum_all, |rows, inputs| all_hold(rows, |at| inputs.summed(at)))
            .await
    }

    pub async fn threads(&mut self) -> Figure {
        const REPEATS: usize = 50;
        let (comms, rows) = self.own_comms(CHUNK / 2).await?;
        self.repeats = 1;
        let repeat = |row, comm: &Communicator| {
            (0..REPEATS)
                .try_fold(row, |(input, output), _| comm.iallreduce_into(input, output, Max).wait())
        };
        let on_threads = async |rows: Rows| {
            thread::scope(|scope| {
                let spawn = |(row, comm)| scope.spawn(move || repeat(row, comm));
                let threads: Vec<_> = rows.into_iter().zip(&comms).map(spawn).collect();
                threads.into_iter().map(|thread| thread.join().expect("no thread panics")).collect()
            })
        };
        let check =
            |rows: &Rows, inputs: Inputs| all_hold(rows, |at| inputs.of(inputs.size - 1, at));
        Ok(self.measure(rows, fill, on_threads, check).await? / REPEATS as f64)
    }
}
