//! Jobs that grow, and whose ranks are replaced.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use futures_util::future::{join_all as all, try_join_all};
use rustix::process::{Pid, Signal, getpid, kill_process};
use unisono::op::{Max, Sum};
use unisono::{Buffer, Builder, Communicator, ErrorKind, OnFailure, Route, Transport, World};

use crate::embedding::{KEY, join_all, own_address, resources, sum_and_finalize};
use crate::failures::{LARGE, die, kill, mortal, parameter};
use crate::gauges::{MIB, memory, until};
use crate::job::{Job, Outcome, Running, Wiring, assert_fails, helper, watched};

fn handles(worlds: &[World]) -> Vec<Communicator> {
    worlds.iter().map(|world| (**world).clone()).collect()
}

async fn assert_whole(comms: &[Communicator]) -> Outcome {
    let ranks = try_join_all(comms.iter().map(|comm| comm.allgather(&[comm.rank()]))).await?;
    assert!(ranks.iter().all(|ranks| ranks.iter().copied().eq(0..comms.len())));
    Ok(())
}

#[tokio::test]
async fn newcomers_follow_the_old_ranks_and_in_time_none_of_those_is_left() -> Outcome {
    watched(async {
        for (transport, route) in [
            (Transport::Auto, Route::Shm),
            (Transport::Quic, Route::Quic),
            (Transport::Tcp, Route::Tcp),
        ] {
            let (address, builder) =
                (own_address(), Builder::new().secret(KEY).transport(transport));
            let mut worlds = join_all(&builder, 2, &address).await?;
            let mut comms = try_join_all(handles(&worlds).iter().map(|comm| comm.grow(0))).await?;
            for _ in 0..4 {
                let newcomer = builder.clone().join_running([own_address(), address.clone()]);
                comms = try_join_all(comms.iter().map(|comm| comm.grow(1))).await?;
                let newcomer = newcomer.await?;
                assert!(newcomer.is_newcomer() && newcomer.route_to(0)? == route);
                comms.push((*newcomer).clone());
                worlds.push(newcomer);
                assert!(comms.iter().map(Communicator::rank).eq(0..3));
                assert_whole(&comms).await?;
                drop((comms.remove(0), worlds.remove(0)));
                comms = try_join_all(comms.iter().map(Communicator::shrink)).await?;
            }
            assert_whole(&comms).await?;
            try_join_all(worlds.into_iter().map(World::finalize)).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_growth_that_nobody_awaits_goes_on_and_one_that_nobody_joins_times_out() -> Outcome {
    watched(async {
        let (address, builder) = (own_address(), Builder::new().secret(KEY));
        let worlds =
            join_all(&builder.clone().startup_timeout(Duration::from_secs(2)), 2, &address).await?;
        for late in all(worlds.iter().map(|world| world.grow(1))).await {
            assert_fails(late, ErrorKind::TimedOut, &["grow", "0 of 1 newcomers"]);
        }
        let growing: Vec<_> = worlds.iter().map(|world| world.grow(2)).collect();
        let newcomers =
            try_join_all([(); 2].map(|()| builder.clone().join_running([&address]))).await?;
        let mut comms = try_join_all(growing).await?;
        comms.extend(handles(&newcomers));
        assert_whole(&comms).await?;
        assert_whole(&handles(&worlds)).await?;
        for differing in
            all([comms[0].grow(0), comms[1].grow(1), comms[2].grow(0), comms[3].grow(0)]).await
        {
            assert_fails(differing, ErrorKind::Mismatch, &["grow(0)", "grow(1)"]);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn those_that_do_not_belong_are_refused_and_the_job_stays_whole() -> Outcome {
    watched(async {
        let (address, builder) = (own_address(), Builder::new().secret(KEY));
        let worlds = join_all(&builder, 2, &address).await?;
        let hasty = builder.clone().startup_timeout(Duration::from_millis(50));
        assert_fails(hasty.join_running([&address]).await, ErrorKind::Startup, &["grow or repair"]);
        let growing = try_join_all(worlds.iter().map(|world| world.grow(1)));
        for (stranger, cause) in [
            (Builder::new().secret([8; 32]), "another secret"),
            (builder.clone().transport(Transport::Tcp), "settings differ"),
        ] {
            assert_fails(stranger.join_running([&address]).await, ErrorKind::Startup, &[cause]);
        }
        assert_fails(
            builder.clone().join(1, 2, &address).await,
            ErrorKind::Startup,
            &["already running"],
        );
        let twin = Job::by_variables(1, 2, &address)
            .env("UNISONO_REJOIN", &address)
            .launch(helper("elastic::pod"));
        assert!(twin.stderr.contains("another process is running as rank 1"), "{twin:?}");

        let newcomer = builder.join_running([&address]).await?;
        assert_whole(&[growing.await?, vec![(*newcomer).clone()]].concat()).await?;
        drop(newcomer);
        sum_and_finalize(worlds).await
    })
    .await
}

#[tokio::test]
async fn a_job_of_another_version_is_named_as_such() -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let joining = Builder::new().secret(KEY).join_running([listener.local_addr()?.to_string()]);
    let (mut door, _) = listener.accept()?;
    door.write_all(
        &[b"unisono\n", &99u32.to_le_bytes()[..], b"a job is running", &[0; 32]].concat(),
    )?;
    assert_fails(watched(joining).await, ErrorKind::Startup, &["wire version 99"]);
    Ok(())
}

#[tokio::test]
async fn a_newcomer_that_stalls_or_gives_up_is_left_out() -> Outcome {
    watched(async {
        let (address, builder) = (own_address(), Builder::new().secret(KEY));
        let worlds =
            join_all(&builder.clone().startup_timeout(Duration::from_secs(2)), 2, &address).await?;
        let grow = |count| try_join_all(worlds.iter().map(move |world| world.grow(count)));
        let stalling = Job::by_variables(7, 8, &address).env("UNISONO_REJOIN", &address);
        let stalling = stalling.start(helper("elastic::pod"));
        let giving_up = builder.clone().join_running([&address]);
        while !all(worlds.iter().map(|it| it.grow(3)))
            .await
            .remove(0)
            .unwrap_err()
            .to_string()
            .contains("2 of 3")
        {}
        drop(giving_up);
        stalling.stop();
        assert_eq!(grow(0).await?[0].size(), 2);
        stalling.signal(Signal::CONT);
        let refused = stalling.finish();
        assert!(refused.stderr.contains("did not answer within 2s"), "{refused:?}");
        sum_and_finalize(worlds).await
    })
    .await
}

/// Counts rounds up to `rounds`, in which `act` may end any rank. It gives the last communicator.
async fn count_to(
    world: &World,
    rounds: u64,
    mut act: impl AsyncFnMut(&Communicator, u64) -> Outcome,
) -> Result<Communicator, unisono::BoxError> {
    let (mut comm, mut round) = ((**world).clone(), 0);
    loop {
        let newest = comm.iallreduce(round, Max).await.inspect_err(|_| comm.revoke());
        if !comm.agree(newest.is_ok()).await? {
            comm = comm.repair().await?;
            continue;
        }
        round = newest? + 1;
        if round > rounds {
            return Ok(comm);
        }
        if act(&comm, round).await.is_err() {
            comm.revoke();
        }
    }
}

#[test]
fn the_launcher_replaces_every_rank_in_turn() {
    for wiring in Wiring::ALL {
        let job = mortal(3, wiring)
            .env("UNISONO_ON_FAILURE", "restart")
            .env("UNISONO_PEER_TIMEOUT", "off");
        let finished = job.run(async |world| {
            let comm = count_to(world, 6, async |comm, round| {
                kill(comm, round as usize % 3).await.and(Ok(comm.barrier().await?))
            })
            .await?;
            assert!(world.is_newcomer() && comm.rank() == parameter::<usize>("UNISONO_RANK"));
            assert_eq!(comm.iallreduce(vec![1; LARGE], Sum).await?, vec![3; LARGE]);
            Ok(())
        });
        assert!(
            finished.stderr.contains(
                "rank 0 was killed by signal 9 (SIGKILL), and is started again (6 of 10)"
            ),
            "{finished:?}"
        );
    }
}

#[test]
fn past_the_limit_of_restarts_the_job_ends() {
    let finished = Job::new(2)
        .env("UNISONO_ON_FAILURE", "Restart")
        .env("UNISONO_MAX_RESTARTS", 2)
        .try_run(async |world| {
            count_to(&world, 9, async |comm, _| kill(comm, 1).await.and(Ok(comm.barrier().await?)))
                .await
                .map(drop)
        });
    assert_eq!(finished.status.code(), Some(137));
    assert!(finished.stderr.contains("after the limit of 2 restarts"), "{finished:?}");
}

#[test]
fn a_replacement_that_nobody_wants_does_not_hold_up_the_end() {
    for timeout in ["off", "3s"] {
        let job = Job::new(3).env("UNISONO_ON_FAILURE", "restart");
        job.env("UNISONO_STARTUP_TIMEOUT", timeout).run(async |world| {
            kill(world, 0).await?;
            assert_eq!(world.shrink().await?.size(), 2);
            if crate::failures::parameter::<String>("UNISONO_STARTUP_TIMEOUT") == "3s" {
                tokio::time::sleep(Duration::from_secs(4)).await;
            }
            Ok(())
        });
    }
}

/// Pods share nothing but their variables. Rank 0 dies first, and with it the coordinator.
#[test]
fn a_restarted_pod_rejoins() {
    let address = own_address();
    let pod = |index: usize| {
        let job = Job::by_variables(index, 3, &address)
            .env("UNISONO_RANK", "")
            .env("JOB_COMPLETION_INDEX", index);
        job.env("UNISONO_REJOIN", &address).start(helper("elastic::pod"))
    };
    let mut pods = Vec::from_iter((0..3).map(pod));
    for index in 0..3 {
        assert!(!pods.remove(0).finish().status.success());
        pods.push(pod(index));
    }
    for finished in pods.into_iter().map(Running::finish) {
        assert!(
            finished.status.success() && finished.stdout.contains("is a newcomer"),
            "{finished:?}"
        );
    }
}

/// Each rank dies once, in order.
#[tokio::test]
#[ignore = "a rank of other tests, and of the rigs"]
async fn pod() -> Outcome {
    let world = unisono::init().await?;
    let act = async |comm: &Communicator, round| {
        kill(comm, round as usize - 1).await.and(Ok(comm.barrier().await?))
    };
    let comm = count_to(&world, world.size() as u64, act).await?;
    assert!(
        world.is_newcomer()
            && comm.iallreduce(vec![1; LARGE], Sum).await? == vec![comm.size(); LARGE]
    );
    println!("rank {} is a newcomer", comm.rank());
    Ok(world.finalize().await?)
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn an_evicted_rank_frees_the_others_and_cannot_reach_their_data() {
    for wiring in Wiring::ALL {
        let job = mortal(3, wiring)
            .env("UNISONO_PEER_TIMEOUT", "off")
            .env("IS_NEAR", wiring != Wiring::Quic);
        let finished = job.try_run(async |world| {
            let pids = world.allgather(&[getpid().as_raw_nonzero().get()]).await?;
            let signal = |signal| kill_process(Pid::from_raw(pids[2]).unwrap(), signal);
            let window = world.win_allocate::<u64>(1).await?;
            let (mut data, aside) = (Buffer::<u64>::zeroed(10 * LARGE), world.dup().await?);
            let mut round = 0;
            let error = loop {
                round += 1;
                let sum = world.iallreduce(data, Sum);
                if world.rank() == 0 && round == 3 {
                    signal(Signal::STOP)?;
                    until(|| {
                        std::fs::read_to_string(format!("/proc/{}/stat", pids[2]))
                            .unwrap()
                            .contains(") T ")
                    })
                    .await;
                    assert_eq!(world.diagnose().await?.silent(), [2]);
                    world.evict(2)?;
                }
                match sum.await {
                    Ok(sum) => data = sum,
                    Err(error) => break error,
                }
            };
            if world.rank() == 2 {
                _ = window.put(&[9], 0, 0).await;
                println!("the evicted rank says: {error}");
                if parameter("IS_NEAR") {
                    assert_fails(world.recv::<u8>(2, 0).await, ErrorKind::Evicted, &[]);
                    assert_fails(world.evict(0), ErrorKind::Evicted, &[]);
                    assert_fails(world.finalize().await, ErrorKind::Evicted, &[]);
                }
                return Ok(());
            }
            assert_fails(aside.recv::<u8>(2, 0).await, ErrorKind::PeerFailed, &["evicted"]);
            let rest = world.shrink().await?;
            let fresh = [(); 4].map(|()| Buffer::from(&vec![5u64; 10 * LARGE][..]));
            rest.barrier().await?;
            signal(Signal::CONT).ok();
            until(|| rustix::process::test_kill_process(Pid::from_raw(pids[2]).unwrap()).is_err())
                .await;
            assert!(fresh.iter().all(|buffer| buffer.iter().all(|&it| it == 5)));
            let seen = window.get(1, 0, 0).await;
            assert_eq!(seen.map(|it| it[0]).ok(), (!parameter::<bool>("IS_NEAR")).then_some(0));
            assert_eq!(rest.iallreduce(1, Sum).await?, 2);
            Ok(world.finalize().await?)
        });
        assert!(
            finished.status.success() && finished.stdout.contains("the evicted rank says"),
            "{wiring:?} {finished:?}"
        );
    }
}

/// The last rank is spared, to take the readings.
fn kills_stops_and_joins(rounds: u64, wiring: Wiring) {
    const RANKS: usize = 5;
    let job = mortal(RANKS, wiring)
        .env("UNISONO_ON_FAILURE", "restart")
        .env("UNISONO_MAX_RESTARTS", 1_000_000);
    let job = job
        .env("MALLOC_ARENA_MAX", 1)
        .env("ROUNDS", rounds)
        .watchdog(Duration::from_secs(180 + rounds));
    let finished = job.run(async |world| {
        let (rounds, mut early) = (parameter("ROUNDS"), None);
        let act = async |comm: &Communicator, round: u64| {
            if round >= rounds / 4 {
                early.get_or_insert_with(|| memory("RssAnon") + memory("RssShmem"));
            }
            let mut random = fastrand::Rng::with_seed(round);
            let (victim, second) = (random.usize(..RANKS - 1), random.usize(..RANKS - 1));
            let mut after = |most, event: Box<dyn FnOnce() + Send>| {
                let delay = Duration::from_micros(random.u64(..most) / (1 + comm.rank() as u64));
                std::thread::spawn(move || (std::thread::sleep(delay), event()));
            };
            if round.is_multiple_of(8) && comm.rank() == second {
                after(60_000, Box::new(|| die()));
            }
            match fastrand::Rng::with_seed(!round).u8(..3) {
                0 => return host_a_guest(comm, victim).await,
                1 if comm.rank() == victim => after(3000, Box::new(|| die())),
                2 if comm.rank() == victim => after(3000, Box::new(|| _ = kill_process(getpid(), Signal::STOP))),
                2 => {
                    let comm = comm.clone();
                    after(30_000, Box::new(move || _ = comm.evict(victim)));
                }
                _ => {}
            }
            for len in [1, 3000, 40_000].into_iter().cycle() {
                let sum = comm.iallreduce(Buffer::from(&vec![round + comm.rank() as u64; len][..]), Sum).await?;
                if sum.iter().any(|&it| it != 5 * round + 10) {
                    eprintln!("a wrong sum in round {round}");
                    comm.abort(3);
                }
            }
            Ok(())
        };
        if count_to(world, rounds, act).await?.rank() == RANKS - 1 {
            let (late, early) = (memory("RssAnon") + memory("RssShmem"), early.unwrap());
            let [threads, descriptors, mappings] = resources();
            println!("from {early} bytes to {late}; {threads} threads, {descriptors} descriptors, {mappings} mappings");
            assert!(late < early + 16 * MIB && threads < 40 && descriptors < 250 && mappings < 20);
        }
        Ok(())
    });
    assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
    println!("{}", finished.stdout.lines().find(|line| line.contains("threads,")).unwrap());
}

/// A thread of `host` joins the job, takes part in a sum and leaves.
async fn host_a_guest(comm: &Communicator, host: usize) -> Outcome {
    let guest = (comm.rank() == host).then(|| {
        let builder = Builder::new().secret(parameter::<String>("UNISONO_SECRET"));
        let builder = builder
            .transport(parameter("UNISONO_TRANSPORT"))
            .virtual_hosts(parameter("UNISONO_VIRTUAL_HOSTS"));
        builder.join_running([parameter::<String>("UNISONO_COORDINATOR")])
    });
    let size = comm.grow(1).await?.iallreduce(1usize, Sum);
    let visit = async {
        if let Some(guest) = guest {
            _ = async { guest.await?.iallreduce(1usize, Sum).await }.await;
        }
        std::future::pending().await
    };
    let size = tokio::select! { size = size => size?, never = visit => never };
    assert_eq!(size, comm.size() + 1);
    Ok(())
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn random_kills_stops_and_joins() {
    Wiring::ALL.into_iter().for_each(|wiring| kills_stops_and_joins(25, wiring));
}

#[test]
#[ignore = "slow"]
fn a_thousand_rounds_of_kills_stops_and_joins() {
    [Wiring::Shm, Wiring::Mixed].into_iter().for_each(|wiring| kills_stops_and_joins(1000, wiring));
}

#[tokio::test]
async fn a_thread_that_crashes_is_replaced_or_is_the_cause() {
    let program = async |world: World| {
        let act = async |comm: &Communicator, round: u64| {
            if comm.rank() == round as usize % 3 {
                world.crash();
            }
            let error = comm.recv::<u8>(round as usize % 3, 0).await.unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Revoked), "{error}");
            Ok(())
        };
        let comm = count_to(&world, 4, act).await?;
        Ok((comm.rank(), world.is_newcomer()))
    };
    for hosts in [1, 2, 3] {
        let builder = Builder::new().virtual_hosts(hosts).deadline(Duration::from_secs(120));
        let builder = builder.on_failure(OnFailure::Restart).peer_timeout(Duration::from_secs(3));
        assert_eq!(
            builder.clone().local(3, program).await.unwrap(),
            [(0, true), (1, true), (2, true)]
        );
        let error = builder.max_restarts(1).local(3, program).await.unwrap_err();
        assert_eq!(error.to_string(), "rank 2 crashed, after the limit of 1 restarts");
    }
    let crash = async |world: World| {
        (world.rank() == 1).then(|| world.crash());
        Ok(world.barrier().await?)
    };
    assert_eq!(watched(unisono::local(3, crash)).await.unwrap_err().to_string(), "rank 1 crashed");
    let unwanted = Builder::new().on_failure(OnFailure::Restart).local(2, async |world| {
        (world.rank() == 1).then(|| world.crash());
        Ok(world.shrink().await?.size())
    });
    assert_eq!(watched(unwanted).await.unwrap(), [1]);
}

#[tokio::test]
async fn a_deadline_names_the_cycle() {
    let job = Builder::new().deadline(Duration::from_secs(2)).local(4, async |world| {
        let awaited = [1, 2, 3, 1][world.rank()];
        let never = world.recv::<u8>(awaited, 5);
        world.barrier().await?;
        Ok(never.await.map(drop)?)
    });
    let error = watched(job).await.unwrap_err().downcast::<unisono::Error>().unwrap();
    let cycle = "a cycle: rank 1 waits for rank 2, which waits for rank 3, which waits for rank 1";
    assert_fails::<()>(
        Err(*error),
        ErrorKind::TimedOut,
        &["within 2s", "receive from rank 1 with tag 5", cycle],
    );
}

#[test]
fn any_rank_can_ask_what_all_are_doing() {
    crate::job::everywhere(3, async |world| {
        let never = (world.rank() > 0).then(|| world.recv::<u8>(3 - world.rank(), 5));
        world.barrier().await?;
        if world.rank() == 0 {
            let diagnosis = world.diagnose().await?;
            assert_eq!((diagnosis.cycle(), diagnosis.silent()), (Some(&[1, 2][..]), &[][..]));
            assert!(
                diagnosis.to_string().contains("receive from rank 2 with tag 5"),
                "{diagnosis}"
            );
        }
        world.barrier().await?;
        drop(never);
        Ok(())
    });
}
