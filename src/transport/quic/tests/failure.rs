//! Peers that die, stall, lie or do not belong.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;

use super::relay::{Conditions, Relay, random};
use super::*;
use crate::transport::quic::credentials::Credentials;
use crate::transport::quic::driver::Driver;
use crate::transport::quic::engine::Unread;
use crate::transport::quic::framing::{Lane, prefix};
use crate::wire::VERSION;

const SHORT: Duration = Duration::from_secs(1);
const OTHER_SECRET: Secret = Secret([8; 32]);

#[test]
fn an_absent_peer_is_lost_once() {
    let [setup, _never_started] = setups([bind(), bind()], SHORT);
    let mut ranks = [Rank::new(setup)];
    let start = Instant::now();
    ranks[0].quic.watch(1);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    assert!(start.elapsed() >= SHORT);
    ranks[0].say(1, 0);
    assert!(ranks[0].quic.is_flushed() && ranks[0].quic.has_room(1));
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "did not answer within 1s");
}

/// After how many of `pauses`, in tenths of the timeout, a peer that never answers is lost.
fn pauses_until_lost(pauses: &[u32], unread: Unread) -> Option<usize> {
    let [setup, _never_started] = setups([bind(), bind()], PATIENT);
    let driver = Driver::new(setup, Credentials::derive(&SECRET, VERSION).unwrap()).unwrap();
    let (mut engine, mut now, mut arrivals) = (driver.engine(), Instant::now(), Vec::new());
    engine.watch(1);
    engine.transmit(now);
    let is_lost_after = |&tenths: &u32| {
        now += PATIENT / 10 * tenths + SHORT;
        engine.run_timers(now, unread);
        engine.collect(&mut arrivals);
        !arrivals.is_empty()
    };
    pauses.iter().position(is_lost_after).map(|index| index + 1)
}

#[test]
fn a_suspension_excuses_only_the_silence_during_it() {
    assert_eq!(pauses_until_lost(&[1; 30], Unread::Nothing), Some(10));
    assert_eq!(pauses_until_lost(&[1, 50, 1], Unread::Nothing), None);
    assert!(pauses_until_lost(&[1, 1, 1, 1, 50].repeat(3), Unread::Nothing).is_some());
}

#[test]
fn unread_datagrams_put_off_a_timeout_but_not_for_ever() {
    assert_eq!(pauses_until_lost(&[1; 30], Unread::Maybe), Some(20));
}

#[test]
fn an_address_that_cannot_be_called_is_a_loss() {
    let [mut setup, _] = setups([bind(), bind()], PATIENT);
    setup.addresses[1].set_port(0);
    let mut ranks = [Rank::new(setup)];
    ranks[0].quic.watch(1);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "cannot connect");
}

#[test]
fn a_partition_is_a_loss_on_both_sides() {
    let (relay, mut ranks) = Relay::between_two(Conditions::GOOD, 3 * SHORT);
    converse(&mut ranks, 0);
    relay.controls.is_cut.store(true, Relaxed);
    ranks[0].say(1, 1);
    drive(&mut ranks, |ranks| ranks.iter().all(Rank::has_lost_a_peer));
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "silent for 3s");
    ranks[1].assert_lost(0, ErrorKind::PeerFailed, "silent for 3s");
    assert!(ranks[0].quic.is_flushed());
}

#[test]
fn a_close_without_goodbye_is_a_prompt_loss() {
    let mut ranks = job::<2>(PATIENT);
    converse(&mut ranks, 0);
    ranks[0].quic.close();
    drive(&mut ranks, |ranks| ranks[1].has_lost_a_peer());
    ranks[1].assert_lost(0, ErrorKind::PeerFailed, "without a goodbye");
}

#[test]
fn a_rank_that_is_stuck_in_its_sink_stays_connected() {
    struct Stuck(mpsc::Receiver<()>, Log);
    impl Sink for Stuck {
        fn frame(&mut self, peer: usize, frame: Frame, payload: &[u8]) {
            assert_eq!(self.0.recv_timeout(WATCHDOG), Err(mpsc::RecvTimeoutError::Disconnected));
            self.1.frame(peer, frame, payload);
        }

        fn lost(&mut self, _: usize, cause: Error) {
            panic!("{cause}");
        }
    }

    let timeout = 3 * SHORT;
    let [waiting, stuck] = job(timeout);
    let mut waiting = [waiting];
    thread::scope(|scope| {
        let (release, released) = mpsc::channel();
        let quic = &stuck.quic;
        scope.spawn(move || {
            let mut sink = Stuck(released, Log::default());
            while sink.1.frames.is_empty() {
                quic.prepare_to_sleep();
                assert!(sleep_on([quic], Instant::now() + WATCHDOG));
                quic.poll(&mut sink);
            }
        });
        waiting[0].say(1, 0);
        let start = Instant::now();
        drive(&mut waiting, |ranks| start.elapsed() > 2 * timeout || ranks[0].has_lost_a_peer());
        drop(release);
    });
    waiting[0].assert_lost_nobody();
    let [waiting] = waiting;
    converse(&mut [waiting, stuck], 1);
}

#[test]
fn garbage_disturbs_nobody() {
    let setups = setups([bind(), bind()], PATIENT);
    let targets = setups[0].addresses.clone();
    let mut ranks = setups.map(Rank::new);
    let (stranger, mut seed) = (bind(), 0);
    // Nothing, the start of a short header, and that of each long one with a 20-byte ID.
    let long = |first: u8| vec![first, 0, 0, 0, 1, 20];
    let starts = [vec![], vec![0x40], long(0xc0), long(0xd0), long(0xe0), long(0xf0)];
    for round in 0..8 {
        for (start, len) in
            starts.iter().flat_map(|start| [0, 1, 30, 1200, 9000].map(|len| (start, len)))
        {
            let noise = (0..len).map(|_| random(&mut seed) as u8);
            let datagram: Vec<u8> = start.iter().copied().chain(noise).collect();
            stranger.send_to(&datagram, targets[round % 2]).unwrap();
        }
        converse(&mut ranks, round as u64);
    }
    ranks.iter().for_each(Rank::assert_lost_nobody);
    ranks.iter().for_each(|rank| assert_eq!(rank.log.frames.len(), 8));
}

/// Has a rank 2 with `credentials` call rank 0, which must refuse it and carry on with rank 1.
#[track_caller]
fn assert_refused(credentials: Credentials, words: &str) {
    let [first, second, outsider] = setups([bind(), bind(), bind()], PATIENT);
    let quic = Quic::with_credentials(outsider, credentials).unwrap();
    let mut ranks = [Rank::new(first), Rank::new(second), Rank { quic, log: Log::default() }];
    ranks[2].say(0, 9);
    drive(&mut ranks, |ranks| ranks[2].has_lost_a_peer());
    ranks[2].assert_lost(0, ErrorKind::PeerFailed, words);
    converse(&mut ranks, 0);
    ranks[0].assert_lost_nobody();
    assert!(!ranks[0].has_heard(9));
}

#[test]
fn another_job_is_refused() {
    assert_refused(Credentials::derive(&OTHER_SECRET, VERSION).unwrap(), "another job");
}

#[test]
fn another_version_is_refused() {
    assert_refused(Credentials::derive(&SECRET, VERSION + 1).unwrap(), "another version");
}

#[test]
fn a_caller_with_a_ticket_but_not_the_key_is_refused() {
    assert_refused(Credentials::assemble(&OTHER_SECRET, &SECRET, VERSION).unwrap(), "another job");
}

#[test]
fn an_answer_without_the_key_is_refused() {
    let [caller, impostor] = setups([bind(), bind()], PATIENT);
    let credentials = Credentials::assemble(&OTHER_SECRET, &SECRET, VERSION).unwrap();
    let quic = Quic::with_credentials(impostor, credentials).unwrap();
    let mut ranks = [Rank::new(caller), Rank { quic, log: Log::default() }];
    ranks[0].say(1, 0);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "another job");
    assert!(ranks[1].log.frames.is_empty());
}

#[test]
fn frames_never_reach_the_wrong_rank() {
    let mut setups = setups([bind(), bind(), bind()], PATIENT);
    setups[0].addresses.swap(1, 2);
    let mut ranks = setups.map(Rank::new);
    ranks[0].say(1, 0);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "asked for rank 1, and reached rank 2");
    assert!(ranks[2].log.frames.is_empty());
}

#[test]
fn a_member_that_breaks_the_protocol_is_lost() {
    let record = |frame: Frame, claimed: usize, present: usize| {
        let head = frame.encode();
        [&prefix(head.as_bytes().len(), claimed)[..], head.as_bytes(), &vec![0; present]].concat()
    };
    let goodbye = Frame { context: Context::WORLD, body: Body::Goodbye };
    let (ordered, bulk) = (Lane::ORDERED, Lane::of(&data(0)));
    let cases = [
        (ordered, record(eager(1), 1000, 10), "truncated"),
        (bulk, record(data(0), 1000, 10), "truncated"),
        (ordered, record(eager(1), MAX_PAYLOAD + 1, 0), "oversized"),
        (bulk, vec![0xff; 4], "oversized"),
        (ordered, [&prefix(16, 0)[..], &[0xee; 16]].concat(), "malformed"),
        (ordered, record(goodbye, 1, 1), "malformed"),
        (bulk, record(data(usize::MAX), 10, 10), "malformed"),
        (bulk, record(eager(1), 0, 0), "wrong stream"),
        (ordered, record(goodbye, 0, 0), "after its goodbye"),
    ];
    for (lane, bytes, words) in cases {
        let mut ranks = job::<2>(PATIENT);
        let mut engine = ranks[0].quic.driver.engine();
        engine.send(1, &eager(0), &[]);
        engine.post(1, |outbox, blocks| outbox.push_record(lane, [&bytes, &[], &[]], blocks));
        drop(engine);
        ranks[0].quic.say_goodbye();
        drive(&mut ranks, |ranks| ranks.iter().all(Rank::has_lost_a_peer));
        ranks[1].assert_lost(0, ErrorKind::Protocol, words);
        ranks[0].assert_lost(1, ErrorKind::PeerFailed, words);
        assert!(ranks[1].has_heard(0) && ranks[1].log.frames.len() == 1);
    }
}
