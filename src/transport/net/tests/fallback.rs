//! Where only one of UDP and TCP gets through, or neither.

use std::io::Write;
use std::net::TcpStream;

use super::*;
use crate::transport::net::{hybrid, marker};
use crate::wire::ServiceId;

/// Two ranks whose sockets of some kinds are not where their peer looks. Also gives those that are.
fn blocked(udp: bool, tcp: bool, peer_timeout: Duration) -> ([Rank; 2], [Bound; 2]) {
    let mut setups = setups(Transport::Auto, [bind(), bind()], peer_timeout);
    let decoys = setups.each_mut().map(|Seat { bound, .. }| {
        let mut decoy = bind();
        udp.then(|| std::mem::swap(&mut bound.udp, &mut decoy.udp));
        tcp.then(|| std::mem::swap(&mut bound.tcp, &mut decoy.tcp));
        decoy
    });
    (setups.map(Rank::new), decoys)
}

#[test]
fn either_carries_everything_if_the_other_is_blocked() {
    for (udp, carrier) in [(true, Transport::Tcp), (false, Transport::Quic)] {
        let (mut ranks, _decoys) = blocked(udp, !udp, PATIENT);
        (0..2).for_each(|from| assert_frames_of_all_sizes_arrive_in_order(&mut ranks, from));
        let message = pattern(1 << 20);
        ranks[0].queue_data(1, &message);
        ranks[0].net.say_goodbye();
        drive(&mut ranks, |ranks| ranks[1].has_heard_goodbye() && ranks[0].net.is_flushed());
        assert!(ranks[1].log.data == message);
        assert_eq!(ranks[0].net.carriers(1), carrier);
        assert_eq!(ranks[0].log.fallbacks, usize::from(udp));
    }
}

#[test]
fn a_rank_that_leaves_before_it_has_fallen_back_loses_nothing() {
    let (mut ranks, _decoys) = blocked(true, false, PATIENT);
    ranks[0].say(1, 0);
    ranks[0].net.say_goodbye();
    drive(&mut ranks[..1], |ranks| ranks[0].net.is_flushed());
    ranks[0].net.close();
    drive(&mut ranks[1..], |ranks| ranks[0].has_heard_goodbye() || ranks[0].has_lost_a_peer());
    assert!(ranks[1].has_heard(0));
    ranks[1].assert_lost_nobody();
}

#[test]
fn a_goodbye_that_is_promised_on_quic_is_not_awaited_for_ever() {
    for has_fallen_back in [false, true] {
        let [mut leaver, stayer] = setups(Transport::Auto, [bind(), bind()], 3 * SHORT);
        leaver.transport = Transport::Tcp;
        let mut ranks = [leaver, stayer].map(Rank::new);
        has_fallen_back.then(|| converse(&mut ranks, 0));
        ranks[0].net.send(1, &marker(ServiceId::CARRIERS), &hybrid::BOTH.to_le_bytes());
        ranks[0].net.say_goodbye();
        drive(&mut ranks, |ranks| ranks[1].has_lost_a_peer());
        ranks[1].assert_lost(0, ErrorKind::PeerFailed, "did not answer");
    }
}

#[test]
fn if_both_are_blocked_the_error_names_the_port() {
    let (mut ranks, decoys) = blocked(true, true, SHORT);
    ranks[0].say(1, 0);
    drive(&mut ranks, |ranks| ranks[0].has_lost_a_peer());
    let words = format!("firewall blocks port {}", address(&decoys[1].udp).port());
    ranks[0].assert_lost(1, ErrorKind::PeerFailed, &words);
}

#[test]
fn strangers_at_the_tcp_port_disturb_nobody() {
    let setups = setups(Transport::Tcp, [bind(), bind()], PATIENT);
    let target = setups[0].addresses[0];
    let (mut ranks, mut random) = (setups.map(Rank::new), fastrand::Rng::with_seed(1));
    let starts: [&[u8]; 4] =
        [b"", b"GET / HTTP/1.1\r\n", &[22, 3, 1, 0, 200], &[23, 3, 3, 255, 255]];
    let _strangers = starts.map(|start| {
        let mut stranger = TcpStream::connect(target).unwrap();
        let noise = Vec::from_iter((0..20 * start.len() * start.len()).map(|_| random.u8(..)));
        stranger.write_all(&[start, &noise].concat()).unwrap();
        stranger
    });
    converse(&mut ranks, 0);
    ranks.iter().for_each(Rank::assert_lost_nobody);
}
