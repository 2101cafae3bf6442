//! Arrays as data, views, and halos.

use unisono::ndarray::{Array2, ArrayD, Dimension, ShapeBuilder, array, s};
use unisono::op::Sum;
use unisono::{Cart, ErrorKind, Stencil, dims_create};

use crate::job::{Job, Outcome, assert_fails, everywhere};

#[test]
fn an_owned_array_counts_in_row_major_order_whatever_its_layout() {
    everywhere(3, async |world| {
        let shape = (300, 70).set_f(world.rank() == 1);
        let mut ours = Array2::from_shape_fn(shape, |(row, column)| 1000 * row + column);
        let expected = &ours.slice(s![1..;2, ..;-1]) * 3;
        ours.slice_collapse(s![1..;2, ..;-1]);
        assert_eq!(world.iallreduce(ours, Sum).await?, expected);

        let transposed = array![[1, 2], [3, 4]].reversed_axes();
        let sent = world.isend(transposed, (world.rank() + 1) % 3, 0);
        assert_eq!(world.recv::<i32>((world.rank() + 2) % 3, 0).await?.0, [1, 3, 2, 4]);
        assert_eq!(sent.await?, array![[1, 3], [2, 4]]);
        Ok(())
    });
}

#[test]
fn a_view_goes_to_a_view_of_other_strides() {
    everywhere(2, async |world| {
        let other = 1 - world.rank();
        for rows in [0, 1, 40, 5000, 200_000] {
            let of =
                |rank| Array2::from_shape_fn((rows, 3), |(i, j)| (rank + 2 * (3 * i + j)) as u32);
            let (ours, mut copy) = (of(world.rank()), Array2::<u32>::zeros((2, 2 * rows)));
            let sent = world.send_view(ours.slice(s![..;-1, 1]), other, 7);
            let status = world.recv_view(copy.slice_mut(s![1, ..;2]), other, 7).await?;
            assert_eq!(status.count::<u32>(), rows);
            let mut expected = Array2::<u32>::zeros((2, 2 * rows));
            expected.slice_mut(s![1, ..;2]).assign(&of(other).slice(s![..;-1, 1]));
            assert_eq!(copy, expected);
            sent.await?;
        }
        Ok(())
    });
}

#[test]
fn a_view_is_written_only_as_far_as_a_message_that_fits() {
    Job::new(1).run(async |world| {
        let mut matrix = Array2::from_elem((3, 2), 9u8);
        let sends = [world.isend(vec![1u8; 4], 0, 0), world.isend(vec![1u8; 2], 0, 1)];
        let error = world.recv_view(matrix.column_mut(0), 0, 0).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BufferTooSmall);
        drop(world.recv_view(matrix.column_mut(0), 0, 2));
        world.recv_view(matrix.column_mut(1), 0, 1).await?;
        assert_eq!(matrix, array![[9, 1], [9, 1], [9, 9]]);
        assert_eq!(world.recv::<u8>(0, 0).await?.0, [1; 4]);
        for send in sends {
            send.await?;
        }
        Ok(())
    });
}

/// Every cell holds its own global index, so each cell of a halo has one right value.
async fn check_halo(grid: &Cart, periodic: &[bool], shape: &[usize], stencil: Stencil) -> Outcome {
    let (Stencil::Star(width) | Stencil::Box(width)) = stencil else { unreachable!() };
    let (block, margin) =
        (grid.block(shape)?, |axis| if axis < periodic.len() { width } else { 0 });
    let full: Vec<_> = (0..shape.len()).map(|axis| block[axis].len() + 2 * margin(axis)).collect();
    let filled = |most_axes_outside: usize| {
        ArrayD::from_shape_fn(&full[..], |index| {
            let (mut cell, mut outside) = (0, 0);
            for (axis, &at) in index.slice().iter().enumerate() {
                let (global, len) =
                    ((block[axis].start + at) as i64 - margin(axis) as i64, shape[axis] as i64);
                if !(0..len).contains(&global) && !periodic[axis] {
                    return -1;
                }
                outside += usize::from(!(margin(axis)..full[axis] - margin(axis)).contains(&at));
                cell = cell * len + global.rem_euclid(len);
            }
            if outside <= most_axes_outside { cell } else { -1 }
        })
    };
    let mut cells = filled(0);
    grid.halo_exchange(&cells, stencil).await?.write_to(&mut cells);
    let expected = filled(if let Stencil::Star(_) = stencil { 1 } else { usize::MAX });
    assert_eq!(cells, expected, "{stencil:?} on {shape:?} over {:?}, {periodic:?}", grid.dims());
    Ok(())
}

#[test]
fn a_halo_is_right_for_any_dimension_width_and_edge() {
    for ranks in [1, 6] {
        everywhere(ranks, async |world| {
            let mut random = fastrand::Rng::with_seed(3);
            for case in 0..32 {
                let mut dims = dims_create(world.size(), &vec![0; 1 + case % 4])?;
                random.shuffle(&mut dims);
                let width = random.usize(..if dims.len() < 4 { 4 } else { 2 });
                let periodic: Vec<_> = dims.iter().map(|_| random.bool()).collect();
                let mut shape: Vec<_> =
                    dims.iter().map(|it| it * width + random.usize(..5)).collect();
                shape.extend(random.bool().then_some(2));
                let grid = world.cart_create(&dims, &periodic).await?;
                for stencil in [Stencil::Star(width), Stencil::Box(width)] {
                    check_halo(&grid, &periodic, &shape, stencil).await?;
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_block_thinner_than_its_halo_is_refused() {
    Job::new(1).run(async |world| {
        let ring = world.cart_create(&[1], &[true]).await?;
        let halo = ring.halo_exchange(&array![0, 0, 1, 0, 0], Stencil::Star(2)).await;
        assert_fails(halo, ErrorKind::InvalidArgument, &["too short along axis 0"]);
        assert_fails(ring.block(&[]), ErrorKind::InvalidArgument, &[]);
        Ok(())
    });
}
