//! The address at which other hosts reach a rank.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;

use crate::config::{Config, Transport, Variables};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::net::Sockets;

pub(super) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// How many ports to take from the system in the hope that one is free for UDP too.
const TRIES: usize = 64;

/// The user's choice: an address, or an interface, whose name can be the same on every host.
pub(super) fn chosen(variables: &Variables) -> Result<Option<IpAddr>> {
    variables.get("UNISONO_ADDRESS", |text| {
        match text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() => Err("other hosts cannot send to that".to_owned()),
            Ok(ip) => Ok(ip),
            Err(_) => {
                let addresses = addresses_of(text).map_err(|error| error.to_string())?;
                let best = addresses.into_iter().min_by_key(IpAddr::is_ipv6);
                best.ok_or("expected an IP address, or an interface that has one".to_owned())
            }
        }
    })
}

/// The address that routes to the coordinator, which other hosts know as `coordinator`. This rank
/// reached it from `caller`, which will not do if it is loopback or of the other family.
fn facing(coordinator: IpAddr, caller: Option<IpAddr>) -> Result<IpAddr> {
    let serves = |ip: &IpAddr| !ip.is_loopback() && ip.is_ipv4() == coordinator.is_ipv4();
    let route = || {
        // Connecting a UDP socket picks its source address and sends nothing, so any port will do.
        let probe = UdpSocket::bind((any_like(coordinator), 0))?;
        probe.connect((coordinator, 1))?;
        Ok(probe.local_addr()?.ip())
    };
    let no_route = |error: io::Error| Error::io(&format!("find a route to {coordinator}"), error);
    caller.filter(serves).map_or_else(route, Ok).map_err(no_route)
}

/// As [`bind`], on the address that the user chose, or else on the one [`facing`] the `coordinator`.
pub(super) fn bind_facing(
    coordinator: IpAddr,
    caller: Option<IpAddr>,
    config: &Config,
) -> Result<(Sockets, SocketAddr)> {
    let Some(chosen) = config.address else { return bind(facing(coordinator, caller)?, config) };
    bind(chosen, config).map_err(|error| match error.kind() {
        ErrorKind::Io => Error::new(ErrorKind::Config, format!("UNISONO_ADDRESS: {error}")),
        _ => error,
    })
}

/// The sockets that `config` calls for, on one free port of `ip`.
pub(super) fn bind(ip: IpAddr, config: &Config) -> Result<(Sockets, SocketAddr)> {
    let bind_at = |port: u16| -> io::Result<_> {
        let mut address = SocketAddr::from((ip, port));
        let tcp = (config.transport != Transport::Quic).then(|| listen(address)).transpose()?;
        address = tcp.as_ref().map_or(Ok(address), TcpListener::local_addr)?;
        let udp =
            (config.transport != Transport::Tcp).then(|| UdpSocket::bind(address)).transpose()?;
        address = udp.as_ref().map_or(Ok(address), UdpSocket::local_addr)?;
        Ok((Sockets { udp, tcp }, address))
    };
    let ports = config.ports.clone().map_or(vec![0; TRIES], Vec::from_iter);
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    match (
        ports.into_iter().map(bind_at).find(|it| !it.as_ref().is_err_and(is_taken)),
        &config.ports,
    ) {
        (None, Some(ports)) => Err(too_few_ports(ports)),
        (bound, _) => bound
            .unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
            .map_err(|error| Error::io(&format!("listen on {ip}"), error)),
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // Every peer may call at once. The kernel cuts this down to its own limit.
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

fn too_few_ports(ports: &RangeInclusive<u16>) -> Error {
    let (first, last) = (ports.start(), ports.end());
    let cause = format!(
        "all of ports {first}-{last} (UNISONO_PORTS) are in use: a host needs one for each of its ranks, and three once the job grows"
    );
    Error::new(ErrorKind::Config, cause)
}

fn any_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// Leaves out link-local IPv6 addresses, which mean nothing without the sender's interface.
fn addresses_of(interface: &str) -> io::Result<Vec<IpAddr>> {
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is a valid place for the pointer.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut found = Vec::new();
    // SAFETY: until it is freed, the list's entries are valid, each name is a C string, and each
    // address is null or of the type that its family names.
    unsafe {
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let (name, address) = (CStr::from_ptr(entry.ifa_name), entry.ifa_addr);
            if address.is_null() || name.to_bytes() != interface.as_bytes() {
                continue;
            }
            match i32::from((*address).sa_family) {
                libc::AF_INET => {
                    let ip = (*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
                    found.push(IpAddr::from(ip.to_ne_bytes()));
                }
                libc::AF_INET6 => {
                    let ip = (*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr;
                    found.push(IpAddr::from(ip));
                }
                _ => {}
            }
        }
        libc::freeifaddrs(list);
    }
    found.retain(|ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_names_an_address_or_an_interface() {
        let choose = |text| chosen(&Variables::of(&[("UNISONO_ADDRESS", text)]));
        assert_eq!(
            choose(if cfg!(target_os = "macos") { "lo0" } else { "lo" }).unwrap(),
            Some(LOOPBACK)
        );
        assert_eq!(choose("[fd00::1]").unwrap(), "fd00::1".parse().ok());
        for bad in ["0.0.0.0", "no-such-interface", "10.0.0.1:7000"] {
            assert!(choose(bad).unwrap_err().to_string().contains("UNISONO_ADDRESS"));
        }
    }
}
