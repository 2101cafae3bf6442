//! What is sent arrives.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::relay::{Conditions, Relay};
use super::*;

fn assert_frames_of_all_sizes_arrive_in_order(ranks: &mut [Rank; 2], from: usize) {
    let to = 1 - from;
    let sizes = [0, 1, 8, 1199, 1500, 16_380, 16_400, 40_000, MAX_PAYLOAD, 3];
    let sent: Vec<_> =
        (0..).zip(sizes).map(|(tag, len)| (from, eager(tag), pattern(len))).collect();
    for (_, frame, payload) in &sent {
        ranks[from].quic.send(to, frame, payload);
    }
    ranks[from].quic.flush();
    drive(ranks, |ranks| ranks[to].log.frames.len() == sent.len());
    assert!(ranks[to].log.frames == sent);
}

#[test]
fn either_rank_can_call() {
    for first in [0, 1] {
        let mut ranks = job(PATIENT);
        assert_frames_of_all_sizes_arrive_in_order(&mut ranks, first);
        assert_frames_of_all_sizes_arrive_in_order(&mut ranks, 1 - first);
    }
}

#[test]
fn ipv6_works() {
    let Ok(first) = UdpSocket::bind("[::1]:0") else { return eprintln!("this host has no IPv6") };
    let mut ranks = setups([first, UdpSocket::bind("[::1]:0").unwrap()], PATIENT).map(Rank::new);
    assert_frames_of_all_sizes_arrive_in_order(&mut ranks, 1);
}

#[test]
fn all_ranks_can_call_each_other_at_once() {
    const SIZE: usize = 5;
    let mut ranks = job::<SIZE>(PATIENT);
    let others = |me| (0..SIZE).filter(move |&peer| peer != me);
    for (me, rank) in ranks.iter().enumerate() {
        others(me).for_each(|peer| rank.say(peer, me as u64));
    }
    drive(&mut ranks, |ranks| {
        ranks.iter().all(|rank| rank.log.frames.len() == SIZE - 1 && rank.quic.is_flushed())
    });
    for (me, rank) in ranks.iter_mut().enumerate() {
        rank.assert_lost_nobody();
        rank.log.frames.sort_by_key(|(peer, ..)| *peer);
        let expected: Vec<_> = others(me).map(|peer| (peer, eager(peer as u64), vec![])).collect();
        assert_eq!(rank.log.frames, expected);
    }
}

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
fn a_peer_may_start_late() {
    let [early, late] = setups([bind(), bind()], PATIENT);
    let mut early = [Rank::new(early)];
    early[0].say(1, 0);
    let start = Instant::now();
    drive(&mut early, |_| start.elapsed() > Duration::from_millis(100));
    let [early] = early;
    drive(&mut [early, Rank::new(late)], |ranks| ranks[1].has_heard(0));
}

#[test]
fn small_frames_share_datagrams() {
    let (relay, mut ranks) = Relay::between_two(Conditions::GOOD, PATIENT);
    converse(&mut ranks, 0);
    let before = relay.controls.datagrams.load(Relaxed);
    (1..=1000).for_each(|tag| ranks[0].quic.send(1, &eager(tag), &[0; 8]));
    ranks[0].quic.flush();
    drive(&mut ranks, |ranks| ranks[1].log.frames.len() == 1001);
    assert!(relay.controls.datagrams.load(Relaxed) - before < 100);
}

#[test]
fn a_small_frame_overtakes_a_large_transfer() {
    let mut ranks = job::<2>(PATIENT);
    converse(&mut ranks, 0);
    let message = pattern(4 << 20);
    ranks[0].queue_data(1, &message);
    ranks[0].quic.flush();
    ranks[0].say(1, 1);
    drive(&mut ranks, |ranks| ranks[1].log.data.len() == message.len() && ranks[1].has_heard(1));
    assert!(ranks[1].log.data == message);
    assert!(ranks[1].log.data_before_last_frame < message.len() / 2);
}

/// Sends pieces of `message` from `offset` on, while there is room.
fn pump(quic: &Quic, peer: usize, message: &[u8], offset: &mut usize) {
    while *offset < message.len() && quic.has_room(peer) {
        let end = message.len().min(*offset + MAX_PAYLOAD);
        quic.send(peer, &data(*offset), &message[*offset..end]);
        *offset = end;
    }
    quic.flush();
}

#[test]
fn a_receiver_that_does_not_poll_holds_its_sender_back() {
    let mut ranks = job::<2>(Duration::from_secs(10));
    converse(&mut ranks, 0);
    let (message, mut sent) = (pattern(24 << 20), 0);
    let start = Instant::now();
    drive(&mut ranks[..1], |ranks| {
        pump(&ranks[0].quic, 1, &message, &mut sent);
        start.elapsed() > Duration::from_secs(2)
    });
    assert!(sent < 13 << 20, "{sent} bytes are more than a lane's window and the room");
    drive(&mut ranks, |ranks| {
        pump(&ranks[0].quic, 1, &message, &mut sent);
        ranks[1].log.data.len() == message.len()
    });
    assert!(ranks[1].log.data == message);
}

#[test]
fn a_slow_lossy_link_with_a_hidden_mtu_of_1280_loses_nothing() {
    let conditions =
        Conditions { delay: Duration::from_millis(2), loss_percent: 2, largest: 1280 - 48 };
    let (_relay, mut ranks) = Relay::between_two(conditions, PATIENT);
    assert_frames_of_all_sizes_arrive_in_order(&mut ranks, 1);
    let message = pattern(500_000);
    ranks[0].queue_data(1, &message);
    ranks[0].quic.say_goodbye();
    drive(&mut ranks, |ranks| ranks[0].quic.is_flushed());
    ranks[0].quic.close();
    drive(&mut ranks, |ranks| ranks[1].has_heard_goodbye());
    assert!(ranks[1].log.data == message);
    assert_eq!(ranks[1].log.data_before_last_frame, message.len());
}

#[test]
fn a_lone_frame_finds_its_way_past_a_hidden_mtu() {
    let (_relay, mut ranks) =
        Relay::between_two(Conditions { largest: 1232, ..Conditions::GOOD }, PATIENT);
    converse(&mut ranks, 0);
    ranks[0].quic.send(1, &eager(1), &pattern(2000));
    drive(&mut ranks, |ranks| ranks[1].has_heard(1));
}

#[test]
fn closing_loses_nothing_even_if_the_receiver_first_polls_afterwards() {
    let mut ranks = job::<2>(PATIENT);
    let message = pattern(300_000);
    ranks[0].quic.send(1, &eager(0), &[]);
    ranks[0].queue_data(1, &message);
    ranks[0].quic.say_goodbye();
    assert!(!ranks[0].quic.is_flushed());
    drive(&mut ranks[..1], |ranks| ranks[0].quic.is_flushed());
    ranks[0].quic.close();

    drive(&mut ranks[1..], |ranks| ranks[0].has_heard_goodbye());
    assert!(ranks[1].has_heard(0) && ranks[1].log.data == message);
    assert_eq!(ranks[1].log.data_before_last_frame, message.len());
    ranks[1].say(0, 1);
    ranks[1].quic.say_goodbye();
    drive(&mut ranks[1..], |ranks| ranks[0].quic.is_flushed());
    ranks[1].assert_lost_nobody();
}

#[test]
fn a_late_caller_hears_goodbye() {
    for leaver in [0, 1] {
        let mut ranks = job::<2>(PATIENT);
        ranks[leaver].quic.say_goodbye();
        ranks[1 - leaver].quic.watch(leaver);
        drive(&mut ranks, |ranks| ranks[1 - leaver].has_heard_goodbye());
    }
}

#[test]
fn a_sink_can_send() {
    struct Echo<'a>(&'a Quic);
    impl Sink for Echo<'_> {
        fn frame(&mut self, peer: usize, frame: Frame, payload: &[u8]) {
            assert!(self.0.has_room(peer));
            self.0.send(peer, &frame, payload);
            self.0.flush();
        }

        fn lost(&mut self, _: usize, cause: Error) {
            panic!("{cause}");
        }
    }

    const THREADS: u64 = 3;
    const EACH: u64 = 500;
    let [mut sender, echo] = job(PATIENT);
    let deadline = Instant::now() + WATCHDOG;
    thread::scope(|scope| {
        let quic = &sender.quic;
        for first in (0..THREADS).map(|thread| thread * EACH) {
            scope.spawn(move || {
                for tag in first..first + EACH {
                    quic.send(1, &eager(tag), &[]);
                    quic.flush();
                }
            });
        }
        while sender.log.frames.len() < (THREADS * EACH) as usize {
            if !(quic.poll(&mut sender.log) | echo.quic.poll(&mut Echo(&echo.quic))) {
                quic.prepare_to_sleep();
                echo.quic.prepare_to_sleep();
                assert!(sleep_on([quic, &echo.quic], deadline));
            }
        }
    });
    let tags = sender.log.frames.iter().map(|(_, frame, _)| match frame.body {
        Body::Eager(Channel::User { tag, .. }) => tag,
        other => panic!("{other:?}"),
    });
    let mut tags: Vec<_> = tags.collect();
    tags.sort_by_key(|tag| tag / EACH);
    assert!(tags.into_iter().eq(0..THREADS * EACH));
}

#[test]
fn a_sleeper_wakes_for_a_timer_that_another_thread_needs() {
    let [setup, _never_started] = setups([bind(), bind()], PATIENT);
    let mut rank = Rank::new(setup);
    while rank.quic.poll(&mut rank.log) {}
    rank.quic.prepare_to_sleep();
    assert!(!sleep_on([&rank.quic], Instant::now() + Duration::from_millis(20)));
    rank.say(1, 0);
    assert!(sleep_on([&rank.quic], Instant::now() + WATCHDOG));
}
