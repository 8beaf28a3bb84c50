//! What a keeper and a client say on the terminal's socket.
//!
//! Each frame is a tag byte, a little-endian length of four bytes, and a payload. Keys and output travel as they
//! are, and all else as JSON. A keeper outlives upgrades, so fields may be added here but never changed.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::event::PollFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::spans::{Span, lines_of};
use super::{Keys, WindowSize};
use crate::json;
use crate::process::streams::should_retry;
use crate::work::Outcome;

const BYTES_TAG: u8 = 0;
const JSON_TAG: u8 = 1;
const HEADER_BYTES: usize = 5;
/// The largest screen fits, even with a colour for each cell.
const MAX_PAYLOAD_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    /// Asks for the screen and then all output, or gives a new size for a client that is attached.
    Attach(WindowSize),
    Snapshot,
    Keys(Keys),
    StyledSnapshot,
    /// Is answered with `Done` as soon as the screen's revision is not this one.
    AwaitChange(u64),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Snapshot(Snapshot),
    StyledSnapshot(StyledSnapshot),
    /// The keys were taken, or the screen has changed.
    Done,
    Refused(String),
    /// The last frame that an attached client gets.
    Ended(Outcome),
}

/// A terminal at one moment.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The rows, without trailing blanks.
    pub text: String,
    #[serde(flatten)]
    pub size: WindowSize,
    pub cursor: Cursor,
    /// A program uses the alternate screen, as editors and pagers do.
    pub full_screen: bool,
    /// The terminal itself shows what is typed. Shells and editors turn this off, and show it themselves.
    pub echo: bool,
    /// The terminal reads whole lines without showing them, as for a password.
    pub secret: bool,
    /// The time since the command last printed.
    pub quiet_millis: u64,
}

/// A snapshot with all that it takes to draw the screen, and to type into it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StyledSnapshot {
    #[serde(flatten)]
    plain: Snapshot,
    lines: Vec<Vec<Span>>,
    /// The program wants to be told where a paste starts and ends.
    bracketed_paste: bool,
    /// Rises when the screen may have changed. A keeper that cannot await a change gives none.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<u64>,
}

impl StyledSnapshot {
    pub(super) fn new(plain: Snapshot, screen: &vt100::Screen, revision: Option<u64>) -> Self {
        Self { plain, lines: lines_of(screen), bracketed_paste: screen.bracketed_paste(), revision }
    }
}

/// Rows and columns count from 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cursor {
    pub row: u16,
    pub column: u16,
    pub visible: bool,
}

pub enum Frame<T> {
    Bytes(Vec<u8>),
    Message(T),
    /// It comes from a later version.
    Unknown,
}

/// One end of a connection. It blocks only if its socket does.
pub struct Channel {
    stream: UnixStream,
    received: Vec<u8>,
    unsent: VecDeque<u8>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, received: Vec::new(), unsent: VecDeque::new() }
    }

    pub fn into_stream(self) -> UnixStream {
        self.stream
    }

    pub fn set_nonblocking(&self) -> io::Result<()> {
        self.stream.set_nonblocking(true)
    }

    /// What to wait for: room for unsent bytes, and a frame if the caller `can_receive` one.
    pub fn interest(&self, can_receive: bool) -> Option<(BorrowedFd<'_>, PollFlags)> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, can_receive);
        flags.set(PollFlags::OUT, !self.unsent.is_empty());
        (!flags.is_empty()).then(|| (self.stream.as_fd(), flags))
    }

    /// Whether the other end has closed, even if what it sent is still unread. On macOS, `poll` cannot tell that.
    pub fn has_hung_up(&self) -> bool {
        (&self.stream).write(&[]).is_err_and(|error| !should_retry(&error))
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    pub fn queue_bytes(&mut self, bytes: &[u8]) {
        self.queue(BYTES_TAG, bytes);
    }

    pub fn queue_message(&mut self, message: &impl Serialize) {
        self.queue(JSON_TAG, json::encode(message).as_bytes());
    }

    fn queue(&mut self, tag: u8, payload: &[u8]) {
        self.unsent.push_back(tag);
        self.unsent.extend((payload.len() as u32).to_le_bytes());
        self.unsent.extend(payload);
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.stream.write(self.unsent.as_slices().0) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) if should_retry(&error) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Reads once, and says whether anything came. The other end's closing is an error.
    pub fn receive(&mut self) -> io::Result<bool> {
        if self.received.len() > HEADER_BYTES + MAX_PAYLOAD_BYTES {
            return Err(io::Error::other("a frame is too long"));
        }
        let mut chunk = [0; READ_BYTES];
        match self.stream.read(&mut chunk) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                self.received.extend_from_slice(&chunk[..length]);
                Ok(true)
            }
            Err(error) if should_retry(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The next frame that has been received whole.
    pub fn next_frame<T: DeserializeOwned>(&mut self) -> Option<Frame<T>> {
        let ([tag, length @ ..], rest) = self.received.split_first_chunk::<HEADER_BYTES>()?;
        let payload = rest.get(..u32::from_le_bytes(*length) as usize)?;
        let frame = match *tag {
            BYTES_TAG => Frame::Bytes(payload.to_vec()),
            JSON_TAG => json::decode(payload).map_or(Frame::Unknown, Frame::Message),
            _ => Frame::Unknown,
        };
        self.received.drain(..HEADER_BYTES + payload.len());
        Some(frame)
    }
}
