//! A command keeper's links to servers: the socket, the status file, and the wait for a new server.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use serde::de::DeserializeOwned;

use super::protocol::{Home, MAX_LINE_BYTES, Report, Request, Status};
use crate::json;
use crate::process::reachable_socket;
use crate::util::{create_private_dir, private_file};

/// The status file is written at this size in advance, so that overwriting it needs no free space.
const STATUS_BYTES: usize = 4096;
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a keeper with no server checks that its files are there.
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The connection to one server.
pub struct Connection {
    stream: UnixStream,
    unread: Vec<u8>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self { stream, unread: Vec::new() })
    }

    /// Blocks until one message has come.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = self.next_message() {
                return message.map_err(io::Error::other);
            }
            self.fill()?;
        }
    }

    pub fn send(&mut self, report: &Report) -> io::Result<()> {
        self.stream.write_all(json::line(report).as_bytes())
    }

    /// Whether the server has closed its end. It does not block.
    pub fn is_closed(&self) -> bool {
        let peeked = rustix::net::recv(&self.stream, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        matches!(peeked, Ok((_, 0)) | Err(rustix::io::Errno::CONNRESET))
    }

    fn fill(&mut self) -> io::Result<()> {
        let mut chunk = [0; 16 << 10];
        match self.stream.read(&mut chunk) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) if self.unread.len() > MAX_LINE_BYTES => Err(io::Error::other("the line is too long")),
            Ok(length) => {
                self.unread.extend_from_slice(&chunk[..length]);
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn next_message<T: DeserializeOwned>(&mut self) -> Option<Result<T, json::Error>> {
        let length = memchr::memchr(b'\n', &self.unread)? + 1;
        let message = json::decode(&self.unread[..length]);
        // A new buffer for the rest gives back the memory of a long line.
        self.unread = self.unread.split_off(length);
        Some(message)
    }
}

/// What a keeper needs on disk before it may start its command.
pub struct KeeperFiles {
    listener: UnixListener,
    status_file: File,
}

impl KeeperFiles {
    pub fn prepare(home: &Home) -> io::Result<Self> {
        create_private_dir(&home.0)?;
        let status_file = private_file().open(home.status_file())?;
        status_file.write_all_at(&[b' '; STATUS_BYTES], 0)?;
        let listener = reachable_socket(&home.socket(), |path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, status_file })
    }
}

pub struct Link {
    files: KeeperFiles,
    files_checked_at: Instant,
    server: Server,
}

enum Server {
    Connected(Connection),
    GoneSince(Instant),
}

impl Link {
    pub fn new(files: KeeperFiles, server: Connection) -> Self {
        Self { files, files_checked_at: Instant::now(), server: Server::Connected(server) }
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.files.listener.as_fd()
    }

    pub fn server(&self) -> Option<BorrowedFd<'_>> {
        match &self.server {
            Server::Connected(server) => Some(server.stream.as_fd()),
            Server::GoneSince(_) => None,
        }
    }

    pub fn server_gone_since(&self) -> Option<Instant> {
        match self.server {
            Server::Connected(_) => None,
            Server::GoneSince(since) => Some(since),
        }
    }

    pub fn file_check_at(&self) -> Option<Instant> {
        Some(self.server_gone_since()?.max(self.files_checked_at) + FILE_CHECK_INTERVAL)
    }

    /// Files that were only moved or unmounted may come back, so they do not count as deleted.
    pub fn files_are_deleted(&mut self, now: Instant) -> bool {
        self.files_checked_at = now;
        self.files.status_file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// Accepts a server that adopts this keeper, in place of any earlier one.
    pub fn accept(&mut self, status: &Status) {
        if let Ok(server) = self.files.listener.accept().and_then(|(stream, _)| Connection::new(stream)) {
            self.server = Server::Connected(server);
            self.send(&Report::Status(status.clone()));
        }
    }

    /// Reads what the server sent. A request of a later version is skipped.
    pub fn requests(&mut self) -> Vec<Request> {
        let Server::Connected(server) = &mut self.server else { return Vec::new() };
        if server.fill().is_err() {
            self.server = Server::GoneSince(Instant::now());
            return Vec::new();
        }
        std::iter::from_fn(|| server.next_message()).filter_map(Result::ok).collect()
    }

    /// Writes the status to its file, and sends it to the server.
    pub fn publish(&mut self, status: &Status) {
        let mut padded = json::encode(status).into_bytes();
        padded.resize(padded.len().max(STATUS_BYTES), b' ');
        // If this fails, a connected server still gets the status.
        let _ = self.files.status_file.write_all_at(&padded, 0);
        self.send(&Report::Status(status.clone()));
    }

    pub fn send(&mut self, report: &Report) {
        if let Server::Connected(server) = &mut self.server
            && server.send(report).is_err()
        {
            self.server = Server::GoneSince(Instant::now());
        }
    }
}
