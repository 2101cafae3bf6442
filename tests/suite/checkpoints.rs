//! Distributed arrays in `.npy` files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use unisono::ndarray::{ArrayD, ArrayViewD, Dimension, IxDyn, ShapeBuilder};
use unisono::num_complex::Complex;
use unisono::{Cart, Communicator, Element, ErrorKind, Result, dims_create};

use crate::failures::{die, mortal, parameter};
use crate::gauges::{MIB, memory};
use crate::job::{Finished, Job, Outcome, Wiring, assert_fails};

const SHAPE: [usize; 3] = [7, 5, 3];

async fn grid(comm: &Communicator) -> Result<Cart> {
    comm.cart_create(&dims_create(comm.size(), &[0, 0])?, &[false; 2]).await
}

/// This rank's block of the array whose elements count up from `first`, in row-major order.
fn counting(grid: &Cart, shape: &[usize], first: usize) -> ArrayD<f64> {
    let block = grid.block(shape).unwrap();
    ArrayD::from_shape_fn(Vec::from_iter(block.iter().map(|it| it.len())), |index| {
        let places = index.slice().iter().zip(&block).zip(shape);
        (first + places.fold(0, |at, ((i, range), len)| at * len + range.start + i)) as f64
    })
}

async fn read<T: Element>(grid: &Cart, path: &Path, shape: &[usize]) -> Result<ArrayD<T>> {
    let lens = Vec::from_iter(grid.block(shape)?.iter().map(|it| it.len()));
    let mut block = ArrayD::from_elem(IxDyn(&lens).f(), T::zeroed());
    grid.read_array(path, shape, block.view_mut()).await?;
    Ok(block)
}

fn run_in(
    folder: &Path,
    job: Job,
    program: impl AsyncFnOnce(Cart, PathBuf) -> Outcome,
) -> Finished {
    job.env("FOLDER", folder.display())
        .run(async |world| program(grid(world).await?, folder.join("array.npy")).await)
}

/// One for the whole job: the ranks, which run the test from its start too, make none.
fn folder() -> (PathBuf, Option<tempfile::TempDir>) {
    let made = std::env::var_os("FOLDER").is_none().then(|| tempfile::tempdir().unwrap());
    (made.as_ref().map_or_else(|| parameter("FOLDER"), |it| it.path().to_owned()), made)
}

/// A file of [`SHAPE`] that counts up from 0, put together as the format's description says.
fn stored(version: u8, is_big_endian: bool, is_column_major: bool) -> Vec<u8> {
    let (order, fortran) =
        (["<", ">"][is_big_endian as usize], ["False", "True"][is_column_major as usize]);
    let header =
        format!("{{'descr': '{order}f8', 'fortran_order': {fortran}, 'shape': (7, 5, 3), }}");
    let len_bytes = if version == 1 { 2 } else { 4 };
    let header = format!("{header:0$}\n", 128 - 9 - len_bytes);
    let array = ArrayD::from_shape_vec(&SHAPE[..], (0..105).map(f64::from).collect()).unwrap();
    let array: ArrayViewD<f64> = if is_column_major { array.t() } else { array.view() };
    let encode = if is_big_endian { f64::to_be_bytes } else { f64::to_le_bytes };
    let elements: Vec<u8> = array.iter().copied().flat_map(encode).collect();
    let len = header.len().to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &len[..len_bytes], header.as_bytes(), &elements].concat()
}

#[test]
fn a_checkpoint_is_read_back_on_any_number_of_ranks() {
    let (folder, _made) = folder();
    run_in(&folder, Job::new(6).wiring(Wiring::Mixed), async |all, path| {
        for shape in [&SHAPE[..], &[2, 1], &[0, 4], &[701, 603]] {
            all.write_array(&path, shape, counting(&all, shape, 0).view()).await?;
            assert_eq!(all.read_shape(&path).await?, shape);
            let part = all.split(Some(all.rank().min(2) as u64 % 2), 0).await?.unwrap();
            let part = grid(&part).await?;
            assert_eq!(read::<f64>(&part, &path, shape).await?, counting(&part, shape, 0));
            all.barrier().await?;
        }
        Ok(all.write_array(&path, &SHAPE, counting(&all, &SHAPE, 0).view()).await?)
    });
    let written = fs::read(folder.join("array.npy")).unwrap();
    assert!(
        written.starts_with(b"\x93NUMPY\x01\x00")
            && written.ends_with(&stored(1, false, false)[128..])
    );
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn every_version_and_order_of_the_format_is_read() {
    let (folder, _made) = folder();
    run_in(&folder, Job::new(4), async |grid, path| {
        for case in 0..12 {
            let path = path.with_extension(case.to_string());
            if grid.rank() == 0 {
                fs::write(&path, stored(1 + case / 4, case & 1 != 0, case & 2 != 0))?;
            }
            grid.barrier().await?;
            assert_eq!(read::<f64>(&grid, &path, &SHAPE).await?, counting(&grid, &SHAPE, 0));
        }
        Ok(())
    });
}

#[test]
fn a_file_that_does_not_fit_is_an_error_that_says_why() {
    let (folder, _made) = folder();
    run_in(&folder, Job::new(2), async |grid, path| {
        let missing =
            assert_fails(read::<f64>(&grid, &path, &SHAPE).await, ErrorKind::Io, &["array.npy"]);
        assert_eq!(std::io::Error::from(missing).kind(), std::io::ErrorKind::NotFound);
        let whole = stored(1, false, false);
        let store = async |bytes: &[u8]| -> Outcome {
            if grid.rank() == 0 {
                fs::write(&path, bytes)?;
            }
            Ok(grid.barrier().await?)
        };
        for len in [0, 9, 60, 128, whole.len() - 1] {
            store(&whole[..len]).await?;
            assert_fails(
                read::<f64>(&grid, &path, &SHAPE).await,
                ErrorKind::Encoding,
                &["truncated"],
            );
        }
        for junk in [&b"plain text, and no array"[..], b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"] {
            store(junk).await?;
            assert_fails(
                read::<f64>(&grid, &path, &SHAPE).await,
                ErrorKind::Encoding,
                &["array.npy"],
            );
        }
        // Nested brackets take the parser exponential time, also after a line end in a string.
        let nested = format!("{{'a\\\n': {}\n", "(".repeat(60));
        store(&[&b"\x93NUMPY\x01\x00"[..], &[nested.len() as u8, 0], nested.as_bytes()].concat())
            .await?;
        assert_fails(read::<f64>(&grid, &path, &SHAPE).await, ErrorKind::Encoding, &["records"]);
        store(&whole[..130]).await?;
        assert_fails(grid.read_shape(&path).await, ErrorKind::Encoding, &["truncated"]);
        grid.barrier().await?;

        let own = path.with_extension(grid.rank().to_string());
        fs::write(&own, [&whole[..], &[0][..grid.rank()]].concat())?;
        assert_fails(
            read::<f64>(&grid, &own, &SHAPE).await,
            ErrorKind::Mismatch,
            &["another file"],
        );
        let block = counting(&grid, &SHAPE, 0);
        let written = grid.write_array(path.parent().unwrap(), &SHAPE, block.view()).await;
        assert_fails(written, ErrorKind::InvalidArgument, &["not a regular file"]);

        store(&whole).await?;
        assert_fails(read::<i64>(&grid, &path, &SHAPE).await, ErrorKind::Mismatch, &["f8", "i8"]);
        assert_fails(
            read::<f64>(&grid, &path, &[5, 7, 3]).await,
            ErrorKind::Mismatch,
            &["[7, 5, 3]"],
        );

        let block = counting(&grid, if grid.rank() == 1 { &[9, 9, 9] } else { &SHAPE }, 1);
        let written = grid.write_array(&path, &SHAPE, block.view()).await;
        assert_fails(written, ErrorKind::InvalidArgument, &["rank 1 failed", "owns"]);
        assert_eq!(fs::read(&path)?, whole);
        Ok(())
    });
}

#[test]
fn a_write_follows_a_link_and_removes_only_stale_drafts() {
    let (folder, _made) = folder();
    run_in(&folder, Job::new(1), async |grid, path| {
        let link = path.with_file_name("latest.npy");
        std::os::unix::fs::symlink("array.npy", &link)?;
        let [stale, live] = [1, 2].map(|it| path.with_extension(format!("npy.{it:016x}.partial")));
        fs::write(&stale, "")?;
        let held = fs::File::create(&live)?;
        held.lock()?;
        grid.write_array(&link, &SHAPE, counting(&grid, &SHAPE, 0).view()).await?;
        assert!(link.is_symlink() && path.is_file() && live.exists() && !stale.exists());
        Ok(())
    });
}

#[test]
fn a_write_that_fails_on_one_rank_fails_on_all_and_leaves_the_previous_file() {
    let (folder, _made) = folder();
    run_in(&folder, Job::new(3), async |grid, path| {
        grid.write_array(&path, &SHAPE, counting(&grid, &SHAPE, 0).view()).await?;
        if grid.rank() == 2 {
            // SAFETY: to ignore a signal runs no code.
            unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
            setrlimit(Resource::Fsize, Rlimit { current: Some(800), maximum: None })?;
        }
        let written = grid.write_array(&path, &SHAPE, counting(&grid, &SHAPE, 1).view()).await;
        setrlimit(Resource::Fsize, Rlimit { current: None, maximum: None })?;
        assert_fails(written, ErrorKind::Io, &["rank 2 failed", "too large"]);
        assert_eq!(read::<f64>(&grid, &path, &SHAPE).await?, counting(&grid, &SHAPE, 0));
        Ok(())
    });
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn a_death_at_any_moment_leaves_a_whole_file_and_one_verdict() {
    let (folder, _made) = folder();
    for (victim, delay) in [(0, 0), (0, 15), (0, 40), (2, 7), (2, 25), (1, 60)] {
        let job = mortal(3, Wiring::Shm).env("VICTIM", victim).env("DELAY", delay);
        let finished = run_in(&folder, job, async |all, path| {
            let (shape, alone) = ([60, 50], all.split(Some(all.rank() as u64), 0).await?.unwrap());
            let (alone, mut written) = (grid(&alone).await?, 0);
            all.write_array(&path, &shape, counting(&all, &shape, 0).view()).await?;
            all.agree(true).await?;
            if all.rank() == parameter::<usize>("VICTIM") {
                std::thread::spawn(|| {
                    std::thread::sleep(Duration::from_millis(parameter("DELAY")));
                    die()
                });
            }
            while all
                .write_array(&path, &shape, counting(&all, &shape, written + 1).view())
                .await
                .is_ok()
            {
                written += 1;
            }
            let found = read::<f64>(&alone, &path, &shape).await?;
            assert!((written..written + 2).any(|first| found == counting(&alone, &shape, first)));
            println!("\nwrote {written}");
            Ok(())
        });
        let verdicts: Vec<_> =
            finished.stdout.lines().filter(|it| it.starts_with("wrote")).collect();
        assert!(verdicts.len() == 2 && verdicts[0] == verdicts[1], "{finished:?}");
    }
}

#[test]
fn a_rank_holds_little_besides_its_block() {
    let (folder, _made) = folder();
    run_in(&folder, Job::new(2), async |grid, path| {
        let mut block = ArrayD::from_elem(&[2048, 2048][..], 1.5f64);
        let before = memory("VmHWM");
        grid.write_array(&path, &[4096, 2048], block.view()).await?;
        grid.read_array(&path, &[4096, 2048], block.view_mut()).await?;
        assert!(memory("VmHWM") - before < 16 * MIB);
        Ok(())
    });
}

#[test]
#[ignore = "needs NumPy in the Python that PYTHON names"]
fn numpy_reads_our_files_and_we_read_its() {
    const REWRITE: &str = "
import sys, numpy as np
ours = np.load(sys.argv[1])
assert ours.dtype == np.float64 and np.array_equal(ours, np.arange(105).reshape(7, 5, 3))
for case in range(12):
    array = ours.astype('<>'[case % 2] + 'c8', order='CF'[case // 2 % 2])
    array.imag = -1
    with open(f'{sys.argv[1]}{case}', 'wb') as file:
        np.lib.format.write_array(file, array, (1 + case // 4, 0))
";
    let (folder, _made) = folder();
    run_in(&folder, Job::new(4), async |grid, path| {
        let block = counting(&grid, &SHAPE, 0);
        grid.write_array(&path, &SHAPE, block.view()).await?;
        if grid.rank() == 0 {
            let mut python = Command::new(parameter::<PathBuf>("PYTHON"));
            assert!(python.args(["-c", REWRITE]).arg(&path).status()?.success());
        }
        grid.barrier().await?;
        let expected = block.mapv(|re| Complex::new(re as f32, -1.0));
        for case in 0..12 {
            assert_eq!(
                read::<Complex<f32>>(&grid, &path.with_extension(format!("npy{case}")), &SHAPE)
                    .await?,
                expected
            );
        }
        Ok(())
    });
}
