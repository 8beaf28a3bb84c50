//! The server's connection to a command's keeper. Nothing here waits for the keeper to read.

use std::io;
use std::os::unix::net::UnixStream;

use bytes::BytesMut;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::json;
use crate::lines::{Line, Lines};
use crate::process::keeper::protocol::{Home, MAX_LINE_BYTES, Report};
use crate::process::reachable_socket;

pub struct Connection {
    reports: Lines<OwnedReadHalf>,
    requests: OwnedWriteHalf,
    unsent: BytesMut,
}

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let (reports, requests) = tokio::net::UnixStream::from_std(stream)?.into_split();
        Ok(Self { reports: Lines::new(reports, MAX_LINE_BYTES), requests, unsent: BytesMut::new() })
    }

    /// Connects to a running keeper, in place of any server that it had.
    pub fn to(home: &Home) -> io::Result<Self> {
        Self::new(reachable_socket(&home.socket(), |path| UnixStream::connect(path))?)
    }

    /// Queues a message, which `receive` then sends.
    pub fn send(&mut self, message: &impl Serialize) {
        self.unsent.extend_from_slice(json::line(message).as_bytes());
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// The next report, or `None` once the keeper has hung up. A report of a later version is skipped. It is safe to
    /// cancel.
    pub async fn receive(&mut self) -> Option<Report> {
        loop {
            tokio::select! {
                written = self.requests.write_buf(&mut self.unsent), if !self.unsent.is_empty() => {
                    // After an error the keeper has hung up, which reading shows.
                    if written.is_err() || self.unsent.is_empty() {
                        self.unsent = BytesMut::new();
                    }
                }
                line = self.reports.next() => {
                    if let Line::Whole(line) = line?
                        && let Ok(report) = json::decode(&line)
                    {
                        return Some(report);
                    }
                }
            }
        }
    }
}
