//! Reports of stuck ranks, stall warnings, spans, counters and the timeline, through the launcher.
//! The ranks are this binary, running [`rank`].

use std::fmt::{Debug, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use rustix::process::Signal;
use serde_json::Value;
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};
use unisono::op::Sum;
use unisono::{Any, Builder, Request, Result, World};

use crate::launcher::rig::Rig;

const RANK: [&str; 5] = ["--exact", "diagnosis::rank", "--ignored", "--nocapture", "--quiet"];
const TRANSPORTS: [&str; 2] = ["--transport shm", "--transport quic"];
const STALL_WARNING: Duration = Duration::from_millis(200);
const NAP: Duration = Duration::from_millis(300);
/// More than a rank keeps for the timeline at once.
const MANY: usize = 20_000;

#[test]
#[ignore = "a rank of the other tests"]
fn rank() -> Result<()> {
    let Ok(scene) = env::var("SCENE") else { return Ok(()) };
    if env::var_os("SUBSCRIBE").is_some() {
        tracing::subscriber::set_global_default(Printer::default()).unwrap();
    }
    let stall_warning = (scene == "late").then_some(STALL_WARNING);
    let world = Builder::new().stall_warning(stall_warning).init().wait()?;
    match &scene[..] {
        "stuck" => stuck(&world)?,
        "stuck operator" => stuck_operator(&world)?,
        "locked out" => locked_out(&world)?,
        "idle" => idle(&world),
        "late" => late(&world)?,
        "overlap" => overlap(&world)?,
        "counted" => counted(&world)?,
        "flood" => {
            // On a crowded machine, each barrier of two would wait for the other rank's turn.
            let alone = world.split(Some(world.rank() as u64), 0).wait()?.expect("it has a colour");
            (0..MANY).try_for_each(|_| alone.barrier().wait())?;
            return Ok(());
        }
        _ => unreachable!(),
    }
    world.finalize().wait()
}

fn job(rig: &Rig, scene: &str, flags: &str) -> Command {
    let mut command = rig.unisono(&format!("run {flags}"));
    command.arg(env::current_exe().unwrap()).args(RANK).env("SCENE", scene);
    command
}

/// Tells the test that this rank has got as far as it will.
fn stay() -> ! {
    println!("{}", std::process::id());
    loop {
        thread::park();
    }
}

/// Signals the launcher until it has printed all of `expected`: on a loaded machine a rank may miss
/// a round.
fn expect_report(rig: &Rig, command: &mut Command, ranks: usize, expected: &[&str]) {
    let job = rig.start(command);
    rig.pids(ranks);
    rig.until(&format!("the report has {expected:#?}"), || {
        job.signal(Signal::USR1);
        let report = rig.read("err");
        expected.iter().all(|lines| report.contains(lines)).then_some(())
    });
}

fn stuck(world: &World) -> Result<()> {
    let reversed = world.split(Some(0), 2 - world.rank()).wait()?.unwrap();
    let scope = world.scope(7);
    scope.iallreduce(1u32, Sum).wait()?;
    if world.rank() == 1 {
        scope.send(&[0u8; 3], 0, 8).wait()?;
        stay();
    }
    let _collectives = (scope.iallreduce(vec![0f64; 4], Sum), scope.barrier());
    let _receive = scope.recv::<u8>(1, 9);
    let _send = (world.rank() == 0).then(|| reversed.ssend(&[0u16; 5], 0, 4));
    stay()
}

#[test]
fn a_report_shows_who_waits_for_whom() {
    let waiting = "
      finished  collective 0, allreduce(1 × u32, Sum)
      pending   collective 1, allreduce(4 × f64, Sum): waits for rank 1
      pending   barrier(): waits for the collective before it
      pending   receive from rank 1 with tag 9: waits for a message\n";
    let expected = [
        "    world/scope(7): 2 collectives started, 1 finished\n",
        "finished  send of 3 bytes to rank 0 with tag 8\n",
        "tag 9: waits for a message, while one from rank 1 with tag 8 lies unreceived\n",
        "    world/split#",
        "pending   send of 10 bytes to rank 0 (world rank 2) with tag 4: waits to be received\n",
        "rank 1 is behind on world/scope(7): 1 collectives started, against 2\n",
    ];
    let rig = Rig::new();
    let all = [&expected[..], &[waiting]].concat();
    expect_report(&rig, &mut job(&rig, "stuck", "-n 3 --transport shm"), 3, &all);
    // Over a network, a rank may wait for one that in turn waits for rank 1.
    let all = [&expected[..], &["allreduce(4 × f64, Sum): waits for rank 1"]].concat();
    expect_report(&rig, &mut job(&rig, "stuck", "-n 3 --transport quic"), 3, &all);
}

fn stuck_operator(world: &World) -> Result<()> {
    world.barrier().wait()?;
    let _receive = world.scope(1).recv::<u8>(Any, Any);
    world.iallreduce(1u8, |_: u8, _: u8| -> u8 { stay() }).wait().map(drop)
}

#[test]
fn a_rank_answers_from_within_an_operator() {
    let rig = Rig::new();
    let expected = [
        "world: 2 collectives started, 1 finished
      finished  collective 0, barrier()
      pending   collective 1, allreduce(1 × u8, ",
        "a thread is busy with this communicator, perhaps in an operator
    world/scope(1): 0 collectives started, 0 finished
      pending   receive from any rank with any tag: waits for a message
  rank 1",
    ];
    expect_report(&rig, &mut job(&rig, "stuck operator", "-n 2"), 2, &expected);
}

fn locked_out(world: &World) -> Result<()> {
    let window = world.win_allocate::<u8>(1).wait()?;
    let _held = (world.rank() == 0).then(|| window.lock(0).wait()).transpose()?;
    world.barrier().wait()?;
    let _wanted = (world.rank() == 1).then(|| window.lock(0));
    stay()
}

#[test]
fn a_report_shows_the_wait_for_a_lock() {
    let rig = Rig::new();
    let expected = ["    world/win_allocate#", "pending   a window operation: waits for rank 0\n"];
    for transport in TRANSPORTS {
        expect_report(
            &rig,
            &mut job(&rig, "locked out", &format!("-n 2 {transport}")),
            2,
            &expected,
        );
    }
}

fn idle(world: &World) {
    let resident = || {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
    };
    let before = resident();
    (0..MANY).for_each(|key| drop(world.scope(key as u64)));
    let each = (resident() - before) / MANY;
    assert!(each < 4 << 10, "{each} bytes");
    println!("{each} bytes each");
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn an_idle_communicator_with_its_name_and_logbook_takes_under_4_kib() {
    let rig = Rig::new();
    let ended = rig.run(&mut job(&rig, "idle", "-n 1"));
    assert!(ended.status == Some(0) && ended.out.contains("bytes each"), "{ended:#?}");
}

/// Rank 1 holds rank 0 up until the test lets it go.
fn late(world: &World) -> Result<()> {
    if world.rank() == 1 {
        while !Path::new("go").exists() {
            thread::sleep(Duration::from_millis(10));
        }
        world.send(&[0u8], 0, 5).wait()?;
        return world.barrier().wait();
    }
    let (receive, barrier) = (world.recv::<u8>(1, 5), world.barrier());
    receive.wait().and(barrier.wait())
}

#[test]
fn each_stalled_operation_warns_once_and_goes_on() {
    for (transport, subscribes) in TRANSPORTS.into_iter().zip([false, true]) {
        let rig = Rig::new();
        let mut command = job(&rig, "late", &format!("-n 2 {transport}"));
        let job = rig.start(command.envs(subscribes.then_some(("SUBSCRIBE", "1"))));
        let (stream, prefix) =
            if subscribes { ("out", "WARN message=") } else { ("err", "unisono: ") };
        let counts = || {
            [
                "collective 0, barrier(): waits for rank 1",
                "receive from rank 1 with tag 5: waits for a message",
            ]
            .map(|what| format!("{prefix}rank 0 has waited over 200ms on world: {what}"))
            .map(|warning| rig.read(stream).matches(&warning).count())
        };
        rig.until("both have warned", || (!counts().contains(&0)).then_some(()));
        thread::sleep(4 * STALL_WARNING);
        std::fs::write(rig.path("go"), "").unwrap();
        let ended = job.wait();
        assert_eq!((ended.status, counts()), (Some(0), [1, 1]), "{ended:#?}");
        assert_eq!(ended.err.contains("has waited"), !subscribes, "{ended:#?}");
    }
}

fn counted(world: &World) -> Result<()> {
    let (scope, other) = (world.scope(0), 1 - world.rank());
    // Sent whole, taken from the sender's memory or streamed, and received early or late.
    for len in [1, 1 << 20] {
        scope.sendrecv(&vec![0u32; len], other, 3, other, 3).wait()?;
    }
    scope.send(&[0u8; 2], other, 4).wait()?;
    scope.recv::<u8>(other, 4).wait()?;
    scope.iallreduce(vec![1u64; 1 << 16], Sum).wait()?;
    scope.barrier().wait()?;
    let (counters, bytes) = (scope.counters(), 4 + (4 << 20) + 2);
    assert_eq!((counters.messages_sent, counters.bytes_sent), (3, bytes));
    assert_eq!((counters.messages_received, counters.bytes_received), (3, bytes));
    assert_eq!(counters.collectives, 2);
    assert_eq!(world.counters(), unisono::Counters::default());
    Ok(())
}

#[test]
fn counters_count_the_users_operations() {
    let rig = Rig::new();
    for transport in TRANSPORTS {
        let ended = rig.run(&mut job(&rig, "counted", &format!("-n 2 {transport}")));
        assert_eq!(ended.status, Some(0), "{ended:#?}");
    }
}

/// Prints events, and spans as they close.
#[derive(Default)]
struct Printer(Mutex<Vec<String>>);

fn append_to(text: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |field, value| write!(text, " {field}={value:?}").unwrap()
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "unisono"
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        let (mut spans, mut text) = (self.0.lock().unwrap(), "SPAN".to_owned());
        span.record(&mut append_to(&mut text));
        spans.push(text);
        span::Id::from_u64(spans.len() as u64)
    }

    fn record(&self, id: &span::Id, values: &span::Record<'_>) {
        values.record(&mut append_to(&mut self.0.lock().unwrap()[id.into_u64() as usize - 1]));
    }

    fn try_close(&self, id: span::Id) -> bool {
        println!("{}", self.0.lock().unwrap()[id.into_u64() as usize - 1]);
        true
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = event.metadata().level().to_string();
        event.record(&mut append_to(&mut text));
        println!("{text}");
    }

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn every_operation_has_a_span() {
    let rig = Rig::new();
    let ended = rig.run(job(&rig, "counted", "-n 2").env("SUBSCRIBE", "1"));
    let place = r#"communicator="world/scope(0)" rank=0"#;
    let spans: Vec<_> = ended.lines().into_iter().filter(|line| line.contains(place)).collect();
    assert_eq!(spans.len(), 8, "{spans:#?}");
    for (operation, detail) in [
        ("send", "send of 2 bytes to rank 1 with tag 4"),
        ("recv", "receive of 2 bytes from rank 1 with tag 4"),
        ("iallreduce", "allreduce(65536 × u64, Sum), algorithm "),
    ] {
        let expected = format!(r#"SPAN operation="{operation}" {place} detail="{detail}"#);
        assert!(spans.iter().any(|span| span.starts_with(&expected)), "{expected}: {spans:#?}");
    }
}

fn until_ended<T>(request: &mut Request<T>) {
    while !request.test() {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Rank 0 starts a receive, and within it a sum that it awaits only long after its end.
fn overlap(world: &World) -> Result<()> {
    let receive = (world.rank() == 0).then(|| world.recv::<u8>(1, 0));
    let mut sum = world.iallreduce(vec![1.0f64; 1000], Sum);
    until_ended(&mut sum);
    thread::sleep(NAP);
    let barrier = world.barrier();
    sum.wait().and(barrier.wait())?;
    let Some(mut receive) = receive else {
        world.recv::<u8>(0, 1).wait()?;
        return world.send(&[0u8], 0, 0).wait();
    };
    // The message is asked for only once the receive has been awaited.
    assert!(pollster::block_on(futures_util::future::poll_immediate(&mut receive)).is_none());
    thread::sleep(NAP);
    world.send(&[0u8], 1, 1).wait()?;
    receive.wait().map(drop)
}

/// The start and end, in microseconds, of each of `rank`'s events called `name`.
fn times(trace: &Value, rank: usize, name: &str) -> Vec<(f64, f64)> {
    let events = trace["traceEvents"].as_array().unwrap().iter();
    events
        .filter(|event| event["pid"] == rank + 1 && event["name"] == name)
        .map(|event| ["ts", "dur"].map(|key| event[key].as_f64().unwrap()))
        .map(|[start, length]| (start, start + length))
        .collect()
}

fn trace_of(scene: &str, flags: &str) -> Value {
    let rig = Rig::new();
    let ended = rig.run(&mut job(&rig, scene, &format!("-n 2 --trace trace.json {flags}")));
    assert_eq!(ended.status, Some(0), "{ended:#?}");
    serde_json::from_str(&rig.read("trace.json")).unwrap()
}

#[test]
fn the_timeline_shows_true_ends_overlap_and_waiting() {
    for transport in TRANSPORTS {
        let (trace, nap) = (trace_of("overlap", transport), NAP.as_micros() as f64);
        let [receive, sum, barrier, wait] = ["recv", "iallreduce", "barrier", "wait for recv"]
            .map(|name| times(&trace, 0, name)[0]);
        assert!(receive.0 < sum.0 && sum.1 < receive.1, "{trace}");
        assert!(sum.1 + nap <= barrier.0, "{trace}");
        let waits = times(&trace, 0, "wait for iallreduce");
        assert!(waits.iter().all(|&(start, _)| start > receive.1), "{trace}");
        assert!(barrier.1 <= wait.0 && wait.0 + nap <= wait.1, "{trace}");
        assert!((wait.1 - receive.1).abs() < 0.01, "{trace}");
        // The second is the one in `finalize`.
        assert_eq!(times(&trace, 1, "iallreduce").len(), 2, "{trace}");
    }
}

#[test]
fn a_dropped_world_leaves_every_operation_on_the_timeline() {
    let trace = trace_of("flood", "");
    assert_eq!([0, 1].map(|rank| times(&trace, rank, "barrier").len()), [MANY; 2]);
}
