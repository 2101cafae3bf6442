//! What every network must do.

use std::sync::mpsc;
use std::thread;

use super::*;

macro_rules! on_each {
    ($($test:ident)*) => {$(
        mod $test {
            #[test]
            fn quic() {
                super::$test(super::Transport::Quic);
            }

            #[test]
            fn tcp() {
                super::$test(super::Transport::Tcp);
            }

            #[test]
            fn both() {
                super::$test(super::Transport::Auto);
            }
        }
    )*};
}

on_each! {
    either_rank_can_call
    ipv6_works
    all_ranks_can_call_each_other_at_once
    a_peer_may_start_late
    a_small_frame_overtakes_a_large_transfer
    a_receiver_that_does_not_poll_holds_its_sender_back
    closing_loses_nothing_even_if_the_receiver_first_polls_afterwards
    a_late_caller_hears_goodbye
    a_sink_can_send
    an_absent_peer_is_lost_once
    a_close_without_goodbye_is_a_prompt_loss
    a_rank_that_is_given_up_on_finds_out
    a_rank_that_is_stuck_in_its_sink_stays_connected
    another_job_is_refused
    another_version_is_refused
    a_caller_with_a_ticket_but_not_the_key_is_refused
    an_answer_without_the_key_is_refused
    frames_never_reach_the_wrong_rank
    long_and_short_frames_keep_their_order_up_to_the_goodbye
    a_rank_that_does_not_poll_survives_small_and_larger_frames_by_turns
}

/// Sends pieces of `message` from `offset` on, while there is room.
fn pump(net: &dyn Network, peer: usize, message: &[u8], offset: &mut usize) {
    while *offset < message.len() && net.has_room(peer) {
        let end = message.len().min(*offset + MAX_PAYLOAD);
        net.send(peer, &data(*offset), &message[*offset..end]);
        *offset = end;
    }
    net.flush();
}

/// Has a rank 2 with `credentials` call rank 0, which must refuse it and carry on with rank 1.
#[track_caller]
fn assert_refused(transport: Transport, credentials: Credentials, words: &str) {
    let [first, second, outsider] = setups(transport, [bind(), bind(), bind()], PATIENT);
    let net = outsider.open(credentials);
    let mut ranks = [Rank::new(first), Rank::new(second), Rank { net, log: Log::default() }];
    ranks[2].say(0, 9);
    drive(&mut ranks, |ranks| ranks[2].has_lost_a_peer());
    ranks[2].assert_lost(0, ErrorKind::PeerFailed, words);
    converse(&mut ranks, 0);
    ranks[0].assert_lost_nobody();
    assert!(!ranks[0].has_heard(9));
}

fn either_rank_can_call(transport: Transport) {
    for first in [0, 1] {
        let mut ranks = job(transport, PATIENT);
        assert_frames_of_all_sizes_arrive_in_order(&mut ranks, first);
        assert_frames_of_all_sizes_arrive_in_order(&mut ranks, 1 - first);
    }
}

fn ipv6_works(transport: Transport) {
    if UdpSocket::bind("[::1]:0").is_err() {
        return eprintln!("this host has no IPv6");
    }
    let mut ranks = setups(transport, [(); 2].map(|()| bind_on("[::1]:0")), PATIENT).map(Rank::new);
    assert_frames_of_all_sizes_arrive_in_order(&mut ranks, 1);
}

fn all_ranks_can_call_each_other_at_once(transport: Transport) {
    const SIZE: usize = 5;
    let mut ranks = job::<SIZE>(transport, PATIENT);
    let others = |me| (0..SIZE).filter(move |&peer| peer != me);
    for (me, rank) in ranks.iter().enumerate() {
        others(me).for_each(|peer| rank.say(peer, me as u64));
    }
    drive(&mut ranks, |ranks| {
        ranks.iter().all(|rank| rank.log.frames.len() == SIZE - 1 && rank.net.is_flushed())
    });
    for (me, rank) in ranks.iter_mut().enumerate() {
        rank.assert_lost_nobody();
        rank.log.frames.sort_by_key(|(peer, ..)| *peer);
        let expected: Vec<_> = others(me).map(|peer| (peer, eager(peer as u64), vec![])).collect();
        assert_eq!(rank.log.frames, expected);
    }
}

fn a_peer_may_start_late(transport: Transport) {
    let [early, late] = setups(transport, [bind(), bind()], PATIENT);
    let mut early = [Rank::new(early)];
    early[0].say(1, 0);
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(100) {
        early[0].poll_or_nap();
    }
    let [early] = early;
    drive(&mut [early, Rank::new(late)], |ranks| ranks[1].has_heard(0));
}

fn a_small_frame_overtakes_a_large_transfer(transport: Transport) {
    let mut ranks = job::<2>(transport, PATIENT);
    warm_up(&mut ranks);
    let message = pattern(16 << 20);
    ranks[0].queue_data(1, &message);
    ranks[0].net.flush();
    ranks[0].say(1, 1);
    drive(&mut ranks, |ranks| ranks[1].log.data.len() == message.len() && ranks[1].has_heard(1));
    assert!(ranks[1].log.data == message);
    assert!(ranks[1].log.data_before_last_frame < message.len() / 2);
}

fn a_receiver_that_does_not_poll_holds_its_sender_back(transport: Transport) {
    let mut ranks = job::<2>(transport, Duration::from_secs(10));
    converse(&mut ranks, 0);
    let (message, mut sent) = (pattern(48 << 20), 0);
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        pump(&*ranks[0].net, 1, &message, &mut sent);
        ranks[0].poll_or_nap();
    }
    assert!(sent < message.len(), "{sent} bytes are more than any window");
    drive(&mut ranks, |ranks| {
        pump(&*ranks[0].net, 1, &message, &mut sent);
        ranks[1].log.data.len() == message.len()
    });
    assert!(ranks[1].log.data == message);
}

fn closing_loses_nothing_even_if_the_receiver_first_polls_afterwards(transport: Transport) {
    let mut ranks = job::<2>(transport, PATIENT);
    let message = pattern(300_000);
    ranks[0].net.send(1, &eager(0), &[]);
    ranks[0].queue_data(1, &message);
    ranks[0].net.say_goodbye();
    assert!(!ranks[0].net.is_flushed());
    drive(&mut ranks[..1], |ranks| ranks[0].net.is_flushed());
    ranks[0].net.close();

    drive(&mut ranks[1..], |ranks| ranks[0].has_heard_goodbye());
    assert!(ranks[1].has_heard(0) && ranks[1].log.data == message);
    assert_eq!(ranks[1].log.data_before_last_frame, message.len());
    ranks[1].say(0, 1);
    ranks[1].net.say_goodbye();
    drive(&mut ranks[1..], |ranks| ranks[0].net.is_flushed());
    ranks[1].assert_lost_nobody();
}

fn a_late_caller_hears_goodbye(transport: Transport) {
    for leaver in [0, 1] {
        let mut ranks = job::<2>(transport, PATIENT);
        ranks[leaver].net.say_goodbye();
        ranks[1 - leaver].net.watch(leaver);
        drive(&mut ranks, |ranks| ranks[1 - leaver].has_heard_goodbye());
    }
}

fn a_sink_can_send(transport: Transport) {
    struct Echo<'a>(&'a dyn Network);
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
    let [mut sender, echo] = job(transport, PATIENT);
    let deadline = Instant::now() + WATCHDOG;
    thread::scope(|scope| {
        let net = &*sender.net;
        for first in (0..THREADS).map(|thread| thread * EACH) {
            scope.spawn(move || {
                for tag in first..first + EACH {
                    net.send(1, &eager(tag), &[]);
                    net.flush();
                }
            });
        }
        while sender.log.frames.len() < (THREADS * EACH) as usize {
            if !(net.poll(&mut sender.log) | echo.net.poll(&mut Echo(&*echo.net))) {
                net.prepare_to_sleep();
                echo.net.prepare_to_sleep();
                assert!(sleep_on([net, &*echo.net], deadline));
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

fn an_absent_peer_is_lost_once(transport: Transport) {
    let [setup, _never_started] = setups(transport, [bind(), bind()], SHORT);
    let mut ranks = [Rank::new(setup)];
    let start = Instant::now();
    ranks[0].net.watch(1);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    assert!(start.elapsed() >= SHORT);
    ranks[0].say(1, 0);
    assert!(ranks[0].net.is_flushed() && ranks[0].net.has_room(1));
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "did not answer within 1s");
}

fn a_close_without_goodbye_is_a_prompt_loss(transport: Transport) {
    let mut ranks = job::<2>(transport, PATIENT);
    converse(&mut ranks, 0);
    ranks[0].net.close();
    drive(&mut ranks, |ranks| ranks[1].has_lost_a_peer());
    ranks[1].assert_lost(0, ErrorKind::PeerFailed, "without a goodbye");
}

fn a_rank_that_is_given_up_on_finds_out(transport: Transport) {
    for (quitter, have_met) in [(0, false), (1, false), (0, true), (1, true)] {
        let (mut ranks, waiter) = (job::<2>(transport, 3 * SHORT), 1 - quitter);
        if have_met {
            ranks[waiter].say(quitter, 0);
            drive(&mut ranks, |ranks| ranks[quitter].has_heard(0));
        }
        ranks[quitter].net.abandon(waiter);
        ranks[waiter].say(quitter, 1);
        drive(&mut ranks, |ranks| ranks[waiter].has_lost_a_peer());
        let is_silent = have_met && transport == Transport::Tcp;
        let words = if is_silent { "has been silent" } else { GIVEN_UP };
        ranks[waiter].assert_lost(quitter, ErrorKind::PeerFailed, words);
    }
}

fn a_rank_that_is_stuck_in_its_sink_stays_connected(transport: Transport) {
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
    let [waiting, stuck] = job(transport, timeout);
    let mut waiting = [waiting];
    thread::scope(|scope| {
        let (release, released) = mpsc::channel();
        let net = &*stuck.net;
        scope.spawn(move || {
            let mut sink = Stuck(released, Log::default());
            while sink.1.frames.is_empty() {
                net.prepare_to_sleep();
                assert!(sleep_on([net], Instant::now() + WATCHDOG));
                net.poll(&mut sink);
            }
        });
        waiting[0].say(1, 0);
        let start = Instant::now();
        while start.elapsed() < 2 * timeout {
            waiting[0].poll_or_nap();
        }
        drop(release);
    });
    waiting[0].assert_lost_nobody();
    let [waiting] = waiting;
    converse(&mut [waiting, stuck], 1);
}

fn another_job_is_refused(transport: Transport) {
    assert_refused(transport, Credentials::derive(&OTHER_SECRET, VERSION).unwrap(), "another job");
}

fn another_version_is_refused(transport: Transport) {
    assert_refused(
        transport,
        Credentials::derive(&SECRET, VERSION + 1).unwrap(),
        "another version",
    );
}

fn a_caller_with_a_ticket_but_not_the_key_is_refused(transport: Transport) {
    assert_refused(
        transport,
        Credentials::assemble(&OTHER_SECRET, &SECRET, VERSION).unwrap(),
        "another job",
    );
}

fn an_answer_without_the_key_is_refused(transport: Transport) {
    let [caller, impostor] = setups(transport, [bind(), bind()], PATIENT);
    let credentials = Credentials::assemble(&OTHER_SECRET, &SECRET, VERSION).unwrap();
    let net = impostor.open(credentials);
    let mut ranks = [Rank::new(caller), Rank { net, log: Log::default() }];
    ranks[0].say(1, 0);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "another job");
    assert!(ranks[1].log.frames.is_empty());
}

fn frames_never_reach_the_wrong_rank(transport: Transport) {
    let mut setups = setups(transport, [bind(), bind(), bind()], PATIENT);
    setups[0].addresses.swap(1, 2);
    let mut ranks = setups.map(Rank::new);
    ranks[0].say(1, 0);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, "asked for rank 1, and reached rank 2");
    assert!(ranks[2].log.frames.is_empty());
}

fn long_and_short_frames_keep_their_order_up_to_the_goodbye(transport: Transport) {
    let (mut ranks, mut random) = (job::<2>(transport, PATIENT), fastrand::Rng::with_seed(1));
    warm_up(&mut ranks);
    ranks[1].log.frames.clear();
    let frame = |tag| (0, eager(tag), pattern([8, 8, 3000, 20_000][random.usize(..4)]));
    let mut sent = Vec::from_iter((0..1000).map(frame));
    for (at, (_, frame, payload)) in sent.iter().enumerate() {
        ranks[0].net.send(1, frame, payload);
        ranks[0].net.flush();
        (at % 50 == 0).then(|| ranks.iter_mut().for_each(|rank| _ = rank.net.poll(&mut rank.log)));
    }
    ranks[0].net.say_goodbye();
    drive(&mut ranks, |ranks| ranks[1].has_heard_goodbye());
    sent.push((0, GOODBYE, Vec::new()));
    assert!(ranks[1].log.frames == sent);
}

fn a_rank_that_does_not_poll_survives_small_and_larger_frames_by_turns(transport: Transport) {
    let mut ranks = job::<2>(transport, Duration::from_secs(20));
    converse(&mut ranks, 0);
    for tag in 1..=3000 {
        ranks[0].net.send(1, &eager(tag), &vec![0; if tag % 2 == 0 { 1000 } else { 8 }]);
        // So that each has a packet to itself.
        ranks[0].net.poll(&mut Log::default());
        thread::sleep(Duration::from_micros(500));
    }
    drive(&mut ranks, |ranks| ranks[1].log.frames.len() == 3001 || ranks[1].has_lost_a_peer());
    ranks.iter().for_each(Rank::assert_lost_nobody);
}
