//! `unisono check`.

use super::rig::Rig;

/// Rank 0's host is the coordinator's address, so it must be a real one.
pub const TWO_HOSTS: &str = "--hosts 127.0.0.2:2,b";

/// The ranks and the transport of each row of the table, whose figures must be above zero.
fn routes(out: &str) -> Vec<String> {
    let route = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [from, "on", _, to, "on", _, path, .., latency, "µs", bandwidth, "MB/s"] => {
            assert!([latency, bandwidth].iter().all(|figure| figure.parse::<f64>().unwrap() > 0.0));
            Some(format!("{from}-{to} {path}"))
        }
        _ => None,
    };
    out.lines().filter_map(route).collect()
}

#[test]
fn each_transport_in_use_is_measured() {
    let rig = Rig::new();
    for (flags, expected) in [
        ("-n 1", &[][..]),
        ("-n 2 --transport quic", &["0-1 QUIC"]),
        (&format!("{TWO_HOSTS} --virtual-hosts 2"), &["0-2 shared", "0-1 QUIC"]),
    ] {
        let ended = rig.run(&mut rig.unisono(&format!("check {flags}")));
        assert!(ended.status == Some(0) && ended.out.ends_with("\nOK\n"), "{ended:#?}");
        assert_eq!(routes(&ended.out), expected, "{}", ended.out);
    }
}

#[test]
#[cfg_attr(unisono_portable, ignore = "there is no single copy")]
fn a_refused_single_copy_is_warned_of_once() {
    let rig = Rig::new();
    let ended = rig.run(&mut rig.unisono("check -n 3 -x UNISONO_SINGLE_COPY=off"));
    assert_eq!(ended.lines().iter().filter(|line| line.contains("copied twice")).count(), 1);
}

#[test]
fn a_job_that_cannot_work_fails_the_check() {
    let rig = Rig::new();
    let ended = rig.run(&mut rig.unisono("check --hosts a:2 -x UNISONO_ADDRESS=no-such-interface"));
    ended.failed(1, "exited with status 1");
    assert!(ended.err.contains("no-such-interface") && ended.out.is_empty(), "{ended:#?}");
}
