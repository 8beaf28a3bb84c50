//! What a Linux process uses, read from `/proc`.

use std::collections::HashMap;
use std::time::Duration;

use procfs::WithCurrentSystemInfo;
use procfs::net::TcpState;
use procfs::process::FDTarget;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// The type of a request for sockets, and of each socket in the answer.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The sizes of `nlmsghdr` with `inet_diag_req_v2`, and with `inet_diag_msg`.
const REQUEST_BYTES: usize = 72;
const ANSWER_BYTES: usize = 88;
const PORT_OFFSET: usize = 20;
const INODE_OFFSET: usize = 84;
/// The kernel sends no more than this at once.
const MAX_DATAGRAM_BYTES: usize = 32 << 10;

/// CPU time, that of reaped children included, and resident bytes.
pub fn used(pid: i32) -> Option<(Duration, u64)> {
    let stat = procfs::process::Process::new(pid).ok()?.stat().ok()?;
    let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
    Some((Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()), stat.rss_bytes().get()))
}

/// The ports of the listening TCP sockets, by inode. They are read when the first socket is met.
#[derive(Default)]
pub struct Listeners(Option<HashMap<u64, u16>>);

impl Listeners {
    pub fn ports_of(&mut self, pid: i32) -> Vec<u16> {
        let Ok(descriptors) = procfs::process::Process::new(pid).and_then(|process| process.fd()) else {
            return Vec::new();
        };
        let port_of = |descriptor: procfs::process::FDInfo| match descriptor.target {
            FDTarget::Socket(inode) => self.0.get_or_insert_with(read_listeners).get(&inode).copied(),
            _ => None,
        };
        descriptors.flatten().filter_map(port_of).collect()
    }
}

/// Reading `/proc/net/tcp` walks the kernel's whole table of connections, which takes milliseconds however few there
/// are. So that is only for kernels without `sock_diag`, such as gVisor.
fn read_listeners() -> HashMap<u64, u16> {
    let from_proc = |sockets: procfs::ProcResult<Vec<procfs::net::TcpNetEntry>>| {
        let listening = sockets.into_iter().flatten().filter(|socket| socket.state == TcpState::Listen);
        listening.map(|socket| (socket.inode, socket.local_address.port())).collect()
    };
    let mut listeners = ask_kernel(libc::AF_INET).unwrap_or_else(|| from_proc(procfs::net::tcp()));
    listeners.extend(ask_kernel(libc::AF_INET6).unwrap_or_else(|| from_proc(procfs::net::tcp6())));
    listeners
}

/// Asks for the listening TCP sockets of one address family, as sock_diag(7) describes.
fn ask_kernel(family: i32) -> Option<HashMap<u64, u16>> {
    let mut request = (REQUEST_BYTES as u32).to_ne_bytes().to_vec();
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request.resize(size_of::<libc::nlmsghdr>(), 0);
    request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    request.extend((1u32 << TcpState::Listen.to_u8()).to_ne_bytes());
    request.resize(REQUEST_BYTES, 0);
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::SOCK_DIAG))
            .ok()?;
    rustix::net::send(&socket, &request, SendFlags::empty()).ok()?;

    let mut listeners = HashMap::new();
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let (length, _) = rustix::net::recv(&socket, &mut datagram[..], RecvFlags::empty()).ok()?;
        let mut messages = &datagram[..length];
        while let Some(&[a, b, c, d, e, f]) = messages.first_chunk() {
            if u16::from_ne_bytes([e, f]) == libc::NLMSG_DONE as u16 {
                let error = messages[size_of::<libc::nlmsghdr>()..].first_chunk();
                return (error == Some(&[0; 4])).then_some(listeners);
            }
            let answer =
                messages.get(..ANSWER_BYTES).filter(|_| u16::from_ne_bytes([e, f]) == SOCK_DIAG_BY_FAMILY)?;
            let inode = u32::from_ne_bytes(*answer[INODE_OFFSET..].first_chunk()?);
            listeners.insert(inode.into(), u16::from_be_bytes(*answer[PORT_OFFSET..].first_chunk()?));
            messages = messages.get((u32::from_ne_bytes([a, b, c, d]) as usize).next_multiple_of(4)..)?;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_kernel_names_a_listening_socket_and_no_connection() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connection = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let ports = super::Listeners::default().ports_of(crate::process::own_pid());
        assert!(ports.contains(&listener.local_addr().unwrap().port()));
        assert!(!ports.contains(&connection.local_addr().unwrap().port()));
    }
}
