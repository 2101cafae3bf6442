//! Many messages in flight at once.

use unisono::ndarray::Array2;

use crate::bench::{Bench, Figure, Inputs, Memory, holds};

/// The messages of a stream or an exchange.
const WINDOW: usize = 32;
/// The messages of a halo, one for each face of a cube.
const FACES: usize = 6;
/// The width of the matrix that a column is taken from.
const COLUMNS: usize = 8;

/// A block for each message that is sent, and one for each that is received.
type Blocks<M> = (Vec<M>, Vec<M>);

impl Bench<'_> {
    /// The first rank sends a window of messages, and the last answers when it has them all.
    pub async fn stream<M: Memory>(&mut self) -> Figure {
        let world = self.world;
        let (rank, last, done) = (world.rank(), world.size() - 1, WINDOW as u64);
        let window = async |(mut inputs, mut outputs): Blocks<M>| {
            let (mut sends, mut receives) = (Vec::new(), Vec::new());
            if rank == 0 {
                sends.extend(inputs.drain(..).zip(0..).map(|(it, tag)| world.isend(it, last, tag)));
            }
            if rank == last {
                receives
                    .extend(outputs.drain(..).zip(0..).map(|(it, tag)| world.irecv(it, 0, tag)));
                for receive in receives {
                    outputs.push(receive.await?.0);
                }
                world.send::<f64>(&[], 0, done).await?;
            }
            if rank == 0 {
                for send in sends {
                    inputs.push(send.await?);
                }
                world.irecv([0.0; 0], last, done).await?;
            }
            Ok((inputs, outputs))
        };
        let source = |_| (rank == last).then_some(0);
        Ok(self.measure_blocks(WINDOW, window, source).await? / WINDOW as f64)
    }

    pub async fn exchange<M: Memory>(&mut self) -> Figure {
        Ok(self.exchange_of::<M>(WINDOW).await? / WINDOW as f64)
    }

    pub async fn halo<M: Memory>(&mut self) -> Figure {
        self.exchange_of::<M>(FACES).await
    }

    /// Each rank passes a matrix's leftmost column to the next rank.
    pub async fn column(&mut self) -> Figure {
        type Matrices = [Array2<f64>; 2];
        let world = self.world;
        let (rank, size) = (world.rank(), world.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        self.repeats = self.repeats.div_ceil(20);
        let fill = |[sent, _]: &mut Matrices, inputs: Inputs| {
            inputs.fill(sent.as_slice_mut().expect("it was made in order"))
        };
        let pass = async |[sent, mut received]: Matrices| {
            let receive = world.recv_view(received.column_mut(0), previous, 0);
            world.send_view(sent.column(0), next, 0).await?;
            receive.await?;
            Ok([sent, received])
        };
        let check = |[_, received]: &Matrices, inputs: Inputs| {
            let expected = (0..received.nrows()).map(|row| inputs.of(previous, row * COLUMNS));
            expected.eq(received.column(0).iter().copied())
        };
        let matrices = [(); 2].map(|()| Array2::zeros((self.count, COLUMNS)));
        self.measure(matrices, fill, pass, check).await
    }

    /// Every rank posts its receives, and then its sends. Even blocks go up the ring, odd ones down.
    async fn exchange_of<M: Memory>(&mut self, blocks: usize) -> Figure {
        let world = self.world;
        let (rank, size) = (world.rank(), world.size());
        let to = |block: usize| (rank + [1, size - 1][block % 2]) % size;
        let from = |block: usize| to(block + 1);
        let exchange = async |(mut inputs, mut outputs): Blocks<M>| {
            let receive = |(block, output)| world.irecv(output, from(block), block as u64);
            let send = |(block, input)| world.isend(input, to(block), block as u64);
            let receives: Vec<_> = outputs.drain(..).enumerate().map(receive).collect();
            let sends: Vec<_> = inputs.drain(..).enumerate().map(send).collect();
            for receive in receives {
                outputs.push(receive.await?.0);
            }
            for send in sends {
                inputs.push(send.await?);
            }
            Ok((inputs, outputs))
        };
        self.measure_blocks(blocks, exchange, |block| Some(from(block))).await
    }

    /// Times `run`, after which each output block holds the same block of its `source`, if it has one.
    async fn measure_blocks<M: Memory>(
        &mut self,
        blocks: usize,
        run: impl AsyncFn(Blocks<M>) -> unisono::Result<Blocks<M>>,
        source: impl Fn(usize) -> Option<usize>,
    ) -> Figure {
        let count = self.count;
        self.repeats = self.repeats.div_ceil(20);
        let zeroed = || (0..blocks).map(|_| M::zeroed(count)).collect();
        let fill = |(sent, _): &mut Blocks<M>, inputs: Inputs| {
            let values = sent.iter_mut().flat_map(|block| block.iter_mut());
            values.enumerate().for_each(|(at, value)| *value = inputs.of(inputs.rank, at));
        };
        let check = |(_, received): &Blocks<M>, inputs: Inputs| {
            received.iter().enumerate().all(|(block, values)| {
                source(block).is_none_or(|it| holds(values, |at| inputs.of(it, block * count + at)))
            })
        };
        self.measure((zeroed(), zeroed()), fill, run, check).await
    }
}
