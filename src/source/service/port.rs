//! Chooses the `PORT` of a service.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

use crate::work::Work;

/// Above the ports that programs have by default or that browsers block, and below those that the system hands out.
const PORTS: Range<u16> = 12_000..32_000;
/// Some programs also take the next few ports after their own.
const SPACING: usize = 10;

/// `services` has the newest run of every service. A service keeps the port of its last run, unless another program
/// has taken that. `None` if all ports are taken.
pub fn choose(work: &Work, services: &[Vec<Work>]) -> Option<u16> {
    let identity = |work: &Work| (work.real_directory.clone(), work.options().name.clone());
    let (own, others): (Vec<_>, Vec<_>) =
        services.iter().flatten().partition(|other| identity(other) == identity(work));
    if let Some(port) = own.iter().find_map(|last| last.service.port).filter(|port| PORTS.contains(port))
        && (own.iter().any(|last| last.ending.is_none()) || is_free(port))
    {
        return Some(port);
    }
    // The search starts at a place of the service's own, so that its port outlasts the record of its last run.
    let mut hasher = DefaultHasher::new();
    identity(work).hash(&mut hasher);
    let ports = PORTS.step_by(SPACING);
    let count = ports.len();
    let given: HashSet<_> = others.iter().filter_map(|other| other.service.port).collect();
    let mut candidates = ports.cycle().skip(hasher.finish() as usize % count).take(count);
    candidates.find(|port| !given.contains(port) && is_free(*port))
}

/// macOS lets a socket have one address while another has all, so each is tried. Nothing listens, which would have its
/// firewall ask.
pub fn is_free(port: u16) -> bool {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())
    };
    let hosts: [IpAddr; 4] = [
        Ipv4Addr::LOCALHOST.into(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::LOCALHOST.into(),
        Ipv6Addr::UNSPECIFIED.into(),
    ];
    !hosts
        .into_iter()
        .any(|host| bind((host, port).into()).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse))
}
