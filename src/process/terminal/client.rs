//! A client of a keeper's terminal socket. Every call but `changed` blocks, for a bounded time.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::screen::Screen;
use super::wire::{Channel, Frame, Reply, Request};
use super::{Keys, Snapshot, StyledSnapshot};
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
            Frame::Message(Reply::Snapshot(snapshot)) => Ok(snapshot),
            _ => Err(unexpected()),
        }
    }

    pub fn styled_snapshot(mut self) -> Result<StyledSnapshot, TerminalError> {
        match self.ask(&Request::StyledSnapshot) {
            Ok(Frame::Message(Reply::StyledSnapshot(snapshot))) => Ok(snapshot),
            Ok(_) => Err(unexpected()),
            // A keeper that has too many clients has hung up, and its reason is the better one.
            Err(refusal @ TerminalError::Refused(_)) => self.styled_from_paint().map_err(|_| refusal),
            Err(error) => Err(error),
        }
    }

    /// A keeper from an earlier version gives styles only to a client that attaches. A window of the screen's own size
    /// changes nothing for the command.
    fn styled_from_paint(mut self) -> Result<StyledSnapshot, TerminalError> {
        let plain = self.snapshot()?;
        let Frame::Bytes(paint) = self.ask(&Request::Attach(plain.size))? else { return Err(unexpected()) };
        let mut screen = Screen::new(plain.size);
        screen.add_control(&paint);
        Ok(StyledSnapshot::new(plain, screen.render(), None))
    }

    /// Waits until the screen is no longer at this revision, or the keeper has something else to say or is gone.
    pub async fn changed(mut self, revision: u64) -> io::Result<()> {
        self.0.set_nonblocking()?;
        self.0.queue_message(&Request::AwaitChange(revision));
        self.0.flush()?;
        tokio::net::UnixStream::from_std(self.0.into_stream())?.readable().await
    }

    pub fn press(mut self, keys: Keys) -> Result<(), TerminalError> {
        self.ask(&Request::Keys(keys)).map(drop)
    }

    fn ask(&mut self, request: &Request) -> Result<Frame<Reply>, TerminalError> {
        self.0.queue_message(request);
        // If the keeper has hung up, its reason or the end of the stream is read next.
        let _ = self.0.flush();
        loop {
            match self.0.next_frame() {
                Some(Frame::Message(Reply::Refused(reason))) => return Err(TerminalError::Refused(reason)),
                Some(Frame::Message(Reply::Ended(_))) => return Err(TerminalError::Ended),
                Some(Frame::Unknown) => {}
                Some(frame) => return Ok(frame),
                None if self.0.receive()? => {}
                None => return Err(TerminalError::Stalled),
            }
        }
    }
}

fn unexpected() -> TerminalError {
    TerminalError::Unreachable(ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_keeper_that_knows_no_styles_is_asked_to_paint_a_window_of_its_own_size() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut keeper = Channel::new(theirs);
        keeper.queue_message(&json!({"refused": "it was started by an earlier version of backroom"}));
        keeper.queue_message(&json!({"snapshot": {
            "text": "on", "rows": 3, "columns": 9, "cursor": {"row": 0, "column": 2, "visible": false},
            "fullScreen": false, "echo": false, "secret": false, "quietMillis": 0,
        }}));
        keeper.queue_bytes(b"\x1b[?25l\x1b[7mon");
        keeper.flush().unwrap();

        let snapshot = json!(Client(Channel::new(ours)).styled_snapshot().unwrap());
        assert_eq!(snapshot["lines"], json!([[{"text": "on", "inverse": true}]]));
        assert_eq!(snapshot.get("revision"), None);
        keeper.receive().unwrap();
        let last = std::iter::from_fn(|| keeper.next_frame::<Value>()).last();
        assert!(
            matches!(last, Some(Frame::Message(asked)) if asked == json!({"attach": {"rows": 3, "columns": 9}}))
        );
    }
}
