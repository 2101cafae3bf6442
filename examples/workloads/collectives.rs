//! One operation at a time.

use unisono::op::Sum;

use crate::bench::{Bench, Figure, Inputs, Memory, holds};

pub fn fill_input<M: Memory>((input, _): &mut (M, M), inputs: Inputs) {
    inputs.fill(input);
}

pub fn output_is_sum<M: Memory>((_, output): &(M, M), inputs: Inputs) -> bool {
    holds(output, |at| inputs.summed(at))
}

impl Bench<'_> {
    /// An input and an output, of so many blocks of `count` elements.
    pub fn blocks<M: Memory>(&self, input: usize, output: usize) -> (M, M) {
        (M::zeroed(input * self.count), M::zeroed(output * self.count))
    }

    pub async fn barrier(&mut self) -> Figure {
        let world = self.world;
        self.measure((), |(), _| (), async |()| world.barrier().await, |(), _| true).await
    }

    pub async fn pingpong<M: Memory>(&mut self) -> Figure {
        let world = self.world;
        let (rank, last) = (world.rank(), world.size() - 1);
        let round_trip = async |(mut input, mut output): (M, M)| {
            if rank == 0 && last == 0 {
                (input, output, _) = world.isendrecv(input, output, 0, 0, 0, 0).await?;
            } else if rank == 0 {
                input = world.isend(input, last, 0).await?;
                (output, _) = world.irecv(output, last, 0).await?;
            } else if rank == last {
                (output, _) = world.irecv(output, 0, 0).await?;
                input = world.isend(input, 0, 0).await?;
            }
            Ok((input, output))
        };
        let check = |(_, output): &(M, M), inputs: Inputs| {
            (rank != 0 && rank != last) || holds(output, |at| inputs.of(last - rank, at))
        };
        Ok(self.measure(self.blocks(1, 1), fill_input, round_trip, check).await? / 2.0)
    }

    pub async fn iallreduce<M: Memory>(&mut self) -> Figure {
        let world = self.world;
        let sum = async |(input, output): (M, M)| world.iallreduce_into(input, output, Sum).await;
        self.measure(self.blocks(1, 1), fill_input, sum, output_is_sum).await
    }

    /// The faster of summing apart and, where a sample is one sum, in place.
    pub async fn allreduce<M: Memory>(&mut self) -> Figure {
        let (world, apart) = (self.world, self.iallreduce::<M>().await?);
        if self.repeats > 1 {
            return Ok(apart);
        }
        let sum = async |data: M| world.iallreduce(data, Sum).await;
        let check = |data: &M, inputs: Inputs| holds(data, |at| inputs.summed(at));
        let in_place =
            self.measure(M::zeroed(self.count), |data, inputs| inputs.fill(data), sum, check);
        Ok(apart.min(in_place.await?))
    }

    /// The plain call on a slice, one sum to a sample.
    pub async fn allreduce_slice(&mut self) -> Figure {
        let world = self.world;
        self.repeats = 1;
        let sum = async |mut data: Vec<f64>| world.allreduce(&mut data, Sum).await.map(|()| data);
        let check = |data: &Vec<f64>, inputs: Inputs| holds(data, |at| inputs.summed(at));
        self.measure(vec![0.0; self.count], |data, inputs| inputs.fill(data), sum, check).await
    }

    pub async fn bcast<M: Memory>(&mut self) -> Figure {
        let world = self.world;
        let bcast = async |data: M| world.ibcast(data, 0).await;
        let check = |data: &M, inputs: Inputs| holds(data, |at| inputs.of(0, at));
        self.measure(M::zeroed(self.count), |data, inputs| inputs.fill(data), bcast, check).await
    }

    pub async fn allgather<M: Memory>(&mut self) -> Figure {
        let (world, count) = (self.world, self.count);
        let allgather = async |(input, output): (M, M)| world.iallgather(input, output).await;
        let check = |(_, output): &(M, M), inputs: Inputs| {
            holds(output, |at| inputs.of(at / count, at % count))
        };
        self.measure(self.blocks(1, world.size()), fill_input, allgather, check).await
    }

    pub async fn alltoall<M: Memory>(&mut self) -> Figure {
        let (world, count) = (self.world, self.count);
        let alltoall = async |(input, output): (M, M)| world.ialltoall(input, output).await;
        let check = |(_, output): &(M, M), inputs: Inputs| {
            holds(output, |at| inputs.of(at / count, inputs.rank * count + at % count))
        };
        self.measure(self.blocks(world.size(), world.size()), fill_input, alltoall, check).await
    }

    pub async fn reduce_scatter<M: Memory>(&mut self) -> Figure {
        let (world, count) = (self.world, self.count);
        let counts = vec![count; world.size()];
        let sum = async |(input, output): (M, M)| {
            world.ireduce_scatter(input, output, &counts, Sum).await
        };
        let check = |(_, output): &(M, M), inputs: Inputs| {
            holds(output, |at| inputs.summed(inputs.rank * count + at))
        };
        self.measure(self.blocks(world.size(), 1), fill_input, sum, check).await
    }
}
