//! A client of a keeper's terminal socket. Every call blocks, for a bounded time.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::wire::{Channel, Frame, Reply, Request};
use super::{Keys, Snapshot};
use crate::process::reachable_socket;

/// Each message completes a sentence about the work.
#[derive(Debug, thiserror::Error)]
pub enum TerminalError {
    #[error("it has no terminal. Start a command on one with `backroom run --tty`")]
    NoTerminal,
    #[error("it has ended")]
    Ended,
    #[error("{0}")]
    Refused(String),
    #[error("its keeper does not answer")]
    Stalled,
    #[error("its terminal cannot be reached: {0}")]
    Unreachable(io::Error),
}

impl From<io::Error> for TerminalError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::NoTerminal,
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
                Self::Ended
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Stalled,
            _ => Self::Unreachable(error),
        }
    }
}

pub struct Client(pub(super) Channel);

impl Client {
    /// Only a keeper with a terminal has this socket, so no other keeper is ever asked anything.
    pub fn connect(socket: &Path, timeout: Duration) -> Result<Self, TerminalError> {
        let stream = Socket::new(Domain::UNIX, Type::STREAM, None).map_err(TerminalError::Unreachable)?;
        stream.set_read_timeout(Some(timeout))?;
        // This one also bounds the wait for the connection.
        stream.set_write_timeout(Some(timeout))?;
        reachable_socket(socket, |path| stream.connect(&SockAddr::unix(path)?))?;
        Ok(Self(Channel::new(OwnedFd::from(stream).into())))
    }

    pub fn snapshot(&mut self) -> Result<Snapshot, TerminalError> {
        match self.ask(&Request::Snapshot)? {
            Reply::Snapshot(snapshot) => Ok(snapshot),
            _ => Err(TerminalError::Unreachable(ErrorKind::InvalidData.into())),
        }
    }

    pub fn press(&mut self, keys: Keys) -> Result<(), TerminalError> {
        self.ask(&Request::Keys(keys)).map(drop)
    }

    fn ask(&mut self, request: &Request) -> Result<Reply, TerminalError> {
        self.0.queue_message(request);
        // If the keeper has hung up, its reason or the end of the stream is read next.
        let _ = self.0.flush();
        loop {
            match self.0.next_frame() {
                Some(Frame::Message(Reply::Refused(reason))) => return Err(TerminalError::Refused(reason)),
                Some(Frame::Message(Reply::Ended(_))) => return Err(TerminalError::Ended),
                Some(Frame::Message(reply)) => return Ok(reply),
                Some(Frame::Bytes(_) | Frame::Unknown) => {}
                None if self.0.receive()? => {}
                None => return Err(TerminalError::Stalled),
            }
        }
    }
}
