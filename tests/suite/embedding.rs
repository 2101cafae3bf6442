//! Jobs that a process joins from code, any number of times.

use std::error::Error as _;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, io, process};

use futures_util::future::try_join_all;
use tokio::time::timeout;
use unisono::op::Sum;
use unisono::{Builder, ErrorKind, Route, Transport, World};

use crate::gauges::{MIB, memory, until};
use crate::job::{Job, Outcome, assert_fails, helper, watched};

pub const KEY: [u8; 32] = [7; 32];

/// An address on loopback that no other test has.
pub fn own_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let [_, _, high, low] = process::id().to_be_bytes();
    format!("127.{}.{low}.{}:7400", high | 1, NEXT.fetch_add(1, Ordering::Relaxed))
}

pub async fn join_all(
    builder: &Builder,
    size: usize,
    address: &str,
) -> unisono::Result<Vec<World>> {
    try_join_all((0..size).map(|rank| builder.clone().join(rank, size, address))).await
}

pub async fn sum_and_finalize(worlds: Vec<World>) -> Outcome {
    let sums =
        try_join_all(worlds.iter().map(|world| world.iallreduce(vec![1; 5000], Sum))).await?;
    assert!(sums.iter().all(|sum| *sum == [worlds.len(); 5000]));
    try_join_all(worlds.into_iter().map(World::finalize)).await?;
    Ok(())
}

#[test]
fn a_process_is_in_several_jobs_and_they_read_no_variable() {
    Job::new(1).env("UNISONO_TRANSPORT", "quic").run(async |world| {
        let builder = Builder::new().secret(KEY);
        let first = join_all(&builder, 2, &own_address()).await?;
        let second = join_all(&builder.transport(Transport::Tcp), 3, &own_address()).await?;
        assert_eq!((first[0].route_to(1)?, second[0].route_to(1)?), (Route::Shm, Route::Tcp));
        assert!(!first[0].is_newcomer());
        sum_and_finalize(first).await?;
        world.barrier().await?;
        sum_and_finalize(second).await
    });
}

/// Threads, descriptors and mappings.
pub fn resources() -> [usize; 3] {
    let [threads, descriptors] =
        ["task", "fd"].map(|it| fs::read_dir(format!("/proc/self/{it}")).unwrap().count());
    [
        threads,
        descriptors,
        fs::read_to_string("/proc/self/maps").unwrap().matches(crate::gauges::SEGMENT).count(),
    ]
}

fn joins_leak_nothing(count: usize) {
    Job::new(1).env("MALLOC_ARENA_MAX", 1).run(async |_| {
        let (address, before, mut resident) = (own_address(), resources(), 0);
        for round in 0..count {
            let builder =
                Builder::new().secret(KEY).virtual_hosts(1 + round % 2).ports(17_600..=17_602);
            let worlds = join_all(&builder, 3, &address).await?;
            // A handle that outlives its job holds no port.
            let _stale = (*worlds[0]).clone();
            match round % 3 {
                0 => worlds.into_iter().for_each(drop),
                _ => sum_and_finalize(worlds).await?,
            }
            if round == count / 4 {
                resident = memory("VmRSS");
            }
        }
        until(|| resources().iter().zip(before).all(|(&now, before)| now <= before)).await;
        let grown = memory("VmRSS").saturating_sub(resident);
        assert!(grown < 4 * MIB, "{grown} bytes more are resident");
        Ok(())
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn joins_in_turn_leak_nothing() {
    joins_leak_nothing(40);
}

#[test]
#[ignore = "slow"]
fn a_thousand_joins_leak_nothing() {
    joins_leak_nothing(1000);
}

/// In a process of its own, since a child that another test starts holds all sockets until its `exec`.
#[test]
fn a_join_that_is_dropped_can_be_tried_again() {
    Job::new(1).run(async |_| {
        let (address, builder) = (own_address(), Builder::new().secret(KEY));
        let join = |rank| builder.clone().join(rank, 3, &address);
        let second = join(1);
        for _ in 0..5 {
            assert!(timeout(Duration::from_millis(20), join(0)).await.is_err());
        }
        drop(second);
        let first = join(0);
        for _ in 0..5 {
            assert!(timeout(Duration::from_millis(20), join(1)).await.is_err());
        }
        sum_and_finalize(try_join_all([first, join(1), join(2)]).await?).await
    });
}

#[tokio::test]
async fn bad_settings_are_refused_at_once_and_the_secret_is_not_shown() {
    let keyed = || Builder::new().secret(KEY);
    assert_fails(
        Builder::new().join(0, 2, "127.0.0.1:7400").await,
        ErrorKind::Config,
        &["Builder::secret"],
    );
    assert_fails(
        Builder::new().secret("hunter2").join(0, 1, "@a").await,
        ErrorKind::Config,
        &["64 hex"],
    );
    assert_fails(keyed().join(2, 2, "@a").await, ErrorKind::InvalidArgument, &["rank 2 of 2"]);
    assert_fails(keyed().join(0, 2, "a b").await, ErrorKind::Config, &["\"a b\""]);
    assert_fails(
        keyed().address([0, 0, 0, 0]).join(0, 1, "@a").await,
        ErrorKind::Config,
        &["address"],
    );
    assert_fails(
        keyed().join_running([""; 0]).await,
        ErrorKind::InvalidArgument,
        &["at least one"],
    );
    assert!(!format!("{:?}", keyed()).contains("7, 7"));
}

#[tokio::test]
async fn an_abort_spares_the_process() -> Outcome {
    watched(async {
        let mut worlds = join_all(&Builder::new().secret(KEY), 2, &own_address()).await?;
        let aborting = worlds.remove(1);
        assert!(std::thread::spawn(move || aborting.abort(3)).join().is_err());
        assert_fails(worlds[0].recv::<u8>(0, 0).await, ErrorKind::Revoked, &["code 3"]);
        Ok(())
    })
    .await
}

#[test]
fn a_failed_init_can_be_tried_again() {
    let job =
        Job::by_variables(0, 2, &own_address()).launch(helper("embedding::rank_that_tries_again"));
    assert!(job.status.success(), "{job:?}");
}

#[tokio::test]
#[ignore = "a rank of another test"]
async fn rank_that_tries_again() -> Outcome {
    let hasty = Builder::new().startup_timeout(Duration::from_millis(50));
    assert_fails(hasty.init().await, ErrorKind::Startup, &["rank 1 never came"]);
    let other = Builder::new().secret(KEY).join(1, 2, std::env::var("UNISONO_COORDINATOR")?);
    sum_and_finalize(vec![unisono::init().await?, other.await?]).await?;
    assert_fails(unisono::init().await, ErrorKind::Startup, &["twice"]);
    Ok(())
}

#[tokio::test]
async fn an_error_has_its_source_and_converts_to_io() {
    let builder = Builder::new().secret(KEY).progress_cores([1023]);
    let error = builder.join(0, 1, own_address()).await.unwrap_err();
    let source = error.source().and_then(|it| it.downcast_ref::<io::Error>()).map(io::Error::kind);
    assert_eq!(source, Some(io::ErrorKind::InvalidInput), "{error}");
    let converted = io::Error::from(error.clone());
    assert_eq!(
        (converted.kind(), converted.to_string()),
        (io::ErrorKind::InvalidInput, error.to_string())
    );
    assert_eq!(converted.downcast::<unisono::Error>().unwrap().kind(), error.kind());
}

#[test]
fn errors_and_builders_can_cross_a_caught_panic() {
    let (builder, error) = (unisono::Builder::new(), unisono::dims_create(0, &[0]).unwrap_err());
    let shown = std::panic::catch_unwind(|| format!("{builder:?}{error}")).unwrap();
    assert_eq!(std::panic::catch_unwind(move || format!("{builder:?}{error}")).unwrap(), shown);
}
