//! QUIC on bad links, and beside peers that lie.

use std::sync::atomic::Ordering::Relaxed;

use super::relay::{Conditions, Relay, random};
use super::*;
use crate::transport::net::framing::{Lane, prefix};
use crate::transport::net::quic::Quic;
use crate::transport::net::quic::driver::Driver;
use crate::transport::net::quic::engine::Unread;

#[test]
fn calls_that_cross_on_a_lossy_link_settle_on_one_connection() {
    for loss_percent in [10, 15, 20] {
        let conditions = Conditions { loss_percent, ..Conditions::GOOD };
        let (_relay, mut ranks) = Relay::between_two(conditions, PATIENT);
        (0..3).for_each(|tag| converse(&mut ranks, tag));
        ranks.iter().for_each(|rank| assert_eq!(rank.log.frames.len(), 3));
    }
}

#[test]
fn small_frames_share_datagrams() {
    let (relay, mut ranks) = Relay::between_two(Conditions::GOOD, PATIENT);
    converse(&mut ranks, 0);
    let before = relay.controls.datagrams.load(Relaxed);
    (1..=1000).for_each(|tag| ranks[0].net.send(1, &eager(tag), &[0; 8]));
    ranks[0].net.flush();
    drive(&mut ranks, |ranks| ranks[1].log.frames.len() == 1001);
    assert!(relay.controls.datagrams.load(Relaxed) - before < 100);
}

#[test]
fn a_slow_lossy_link_with_a_hidden_mtu_of_1280_loses_nothing() {
    let conditions =
        Conditions { delay: Duration::from_millis(2), loss_percent: 2, largest: 1280 - 48 };
    let (_relay, mut ranks) = Relay::between_two(conditions, PATIENT);
    assert_frames_of_all_sizes_arrive_in_order(&mut ranks, 1);
    let message = pattern(500_000);
    ranks[0].queue_data(1, &message);
    ranks[0].net.say_goodbye();
    drive(&mut ranks, |ranks| ranks[0].net.is_flushed());
    ranks[0].net.close();
    drive(&mut ranks, |ranks| ranks[1].has_heard_goodbye());
    assert!(ranks[1].log.data == message);
    assert_eq!(ranks[1].log.data_before_last_frame, message.len());
}

#[test]
fn a_lone_frame_finds_its_way_past_a_hidden_mtu() {
    let (_relay, mut ranks) =
        Relay::between_two(Conditions { largest: 1232, ..Conditions::GOOD }, PATIENT);
    converse(&mut ranks, 0);
    ranks[0].net.send(1, &eager(1), &pattern(2000));
    drive(&mut ranks, |ranks| ranks[1].has_heard(1));
}

#[test]
fn a_sleeper_wakes_for_a_timer_that_another_thread_needs() {
    let [setup, _never_started] = setups(Transport::Quic, [bind(), bind()], PATIENT);
    let mut rank = Rank::new(setup);
    while rank.net.poll(&mut rank.log) {}
    rank.net.prepare_to_sleep();
    assert!(!sleep_on([&*rank.net], Instant::now() + Duration::from_millis(20)));
    rank.say(1, 0);
    assert!(sleep_on([&*rank.net], Instant::now() + WATCHDOG));
}

/// After how many of `pauses`, in tenths of the timeout, a peer that never answers is lost.
fn pauses_until_lost(pauses: &[u32], unread: Unread) -> Option<usize> {
    let [setup, _never_started] = setups(Transport::Quic, [bind(), bind()], PATIENT);
    let driver =
        Driver::new(&setup.setup, setup.bound.udp, Credentials::derive(&SECRET, VERSION).unwrap())
            .unwrap();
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
    let [mut setup, _] = setups(Transport::Quic, [bind(), bind()], PATIENT);
    setup.addresses[1].set_port(0);
    let mut ranks = [Rank::new(setup)];
    ranks[0].net.watch(1);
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
    assert!(ranks[0].net.is_flushed());
}

#[test]
fn garbage_disturbs_nobody() {
    let setups = setups(Transport::Quic, [bind(), bind()], PATIENT);
    let targets = setups[0].addresses.clone();
    let mut ranks = setups.map(Rank::new);
    let (stranger, mut seed) = (bind().udp, 0);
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
        let [liar, other] = setups(Transport::Quic, [bind(), bind()], PATIENT);
        let credentials = Credentials::derive(&SECRET, VERSION).unwrap();
        let liar = Quic::new(&liar.setup, liar.bound.udp, credentials).unwrap();
        let mut engine = liar.driver.engine();
        engine.send(1, &eager(0), &[]);
        engine.post(1, |outbox, blocks| outbox.push_record(lane, [&bytes, &[], &[]], blocks));
        drop(engine);
        let mut ranks = [Rank { net: Box::new(liar), log: Log::default() }, Rank::new(other)];
        ranks[0].net.say_goodbye();
        drive(&mut ranks, |ranks| ranks.iter().all(Rank::has_lost_a_peer));
        ranks[1].assert_lost(0, ErrorKind::Protocol, words);
        ranks[0].assert_lost(1, ErrorKind::PeerFailed, words);
        assert!(ranks[1].has_heard(0) && ranks[1].log.frames.len() == 1);
    }
}

#[test]
fn a_cut_shorter_than_the_timeout_is_survived_with_full_windows() {
    let (relay, mut ranks) = Relay::between_two(Conditions::GOOD, 10 * SHORT);
    converse(&mut ranks, 0);
    relay.controls.is_cut.store(true, Relaxed);
    let (message, start) = (pattern(2 << 20), Instant::now());
    for (rank, peer) in ranks.iter().zip([1, 0]) {
        rank.queue_data(peer, &message);
    }
    while start.elapsed() < 7 * SHORT {
        ranks.iter_mut().for_each(Rank::poll_or_nap);
    }
    relay.controls.is_cut.store(false, Relaxed);
    drive(&mut ranks, |ranks| {
        ranks.iter().all(|it| it.log.data == message || it.has_lost_a_peer())
    });
    ranks.iter().for_each(Rank::assert_lost_nobody);
}

#[test]
fn a_peer_that_leaves_during_the_handshake_is_as_one_that_had_left_before() {
    let (mut setups, between) = (setups(Transport::Quic, [bind(), bind()], 4 * SHORT), bind().udp);
    let [caller, leaver] = setups.each_ref().map(|it| address(&it.bound.udp));
    setups[0].addresses[1] = address(&between);
    between.set_nonblocking(true).unwrap();
    let (mut ranks, mut datagram) = (setups.map(Rank::new), vec![0; 1 << 16]);
    let mut has_answered = false;
    ranks[0].net.watch(1);
    // The leaver closes once it has answered, and hears nothing more.
    while !ranks[0].has_lost_a_peer() {
        assert!(!ranks[0].net.has_met(1));
        ranks.iter_mut().for_each(Rank::poll_or_nap);
        while let Ok((len, from)) = between.recv_from(&mut datagram) {
            if from == leaver {
                between.send_to(&datagram[..len], caller).unwrap();
                has_answered = true;
                ranks[1].net.close();
            } else if !has_answered {
                between.send_to(&datagram[..len], leaver).unwrap();
            }
        }
    }
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "did not answer");
}
