//! A command's standard streams, as its keeper holds them. Neither ever blocks the keeper.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use super::sys;

/// How much input a command may leave unread.
pub const MAX_UNREAD_INPUT: usize = 1 << 20;
const QUIET_READ_BYTES: usize = 4 << 10;
const BUSY_READ_BYTES: usize = 128 << 10;
const BUSY_PIPE_BYTES: usize = 1 << 20;
/// A terminal gives at most 4 KiB for each read. After a read of this size, more is probably waiting.
const BURST_BYTES: usize = 1 << 10;

/// Stdout and stderr share one pipe or terminal, which keeps their order.
pub struct Output {
    /// It stays open to the end, because the keeper recognises the command's processes by it.
    source: File,
    /// Every writer has closed it.
    is_at_end: bool,
    buffer: Vec<u8>,
}

impl Output {
    /// The most that a process which has ended can have left in the pipe.
    pub const MAX_LEFT_BYTES: usize = BUSY_PIPE_BYTES;

    /// `source` must not block.
    pub fn new(source: File) -> Self {
        Self { source, is_at_end: false, buffer: vec![0; QUIET_READ_BYTES] }
    }

    pub fn pipe_from(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self::new(OwnedFd::from(reader).into()))
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (!self.is_at_end).then(|| self.source.as_fd())
    }

    /// What can be read at once, which may be nothing.
    pub fn read(&mut self) -> &[u8] {
        let mut filled = 0;
        while filled < self.buffer.len() {
            let length = self.read_at(filled);
            filled += length;
            if length < BURST_BYTES {
                return &self.buffer[..filled];
            }
        }
        // Most commands print little. Only one that fills the buffer gets the memory for speed.
        if filled < BUSY_READ_BYTES {
            self.buffer.resize(filled * 2, 0);
            if self.buffer.len() == BUSY_READ_BYTES / 2 {
                sys::widen_pipe(&self.source, BUSY_PIPE_BYTES);
            }
        }
        &self.buffer[..filled]
    }

    fn read_at(&mut self, offset: usize) -> usize {
        match self.source.read(&mut self.buffer[offset..]) {
            Ok(length) if length > 0 => length,
            Err(error) if should_retry(&error) => 0,
            _ => {
                self.is_at_end = true;
                0
            }
        }
    }
}

/// Why input was refused. Each message completes "Nothing was sent: …".
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("its input is closed")]
    Closed,
    #[error("it would have more than {MAX_UNREAD_INPUT} bytes of unread input")]
    Full,
    #[error("it no longer reads its input")]
    Broken,
    #[error("its terminal takes lines of at most {0} bytes")]
    LineTooLong(usize),
}

#[derive(Default)]
pub struct Input {
    sink: Option<File>,
    unread: VecDeque<u8>,
    closing: bool,
}

impl Input {
    /// `sink` must not block.
    pub fn new(sink: File) -> Self {
        Self { sink: Some(sink), ..Self::default() }
    }

    pub fn pipe_to(command: &mut Command, takes_input: bool) -> io::Result<Self> {
        if !takes_input {
            command.stdin(Stdio::null());
            return Ok(Self::default());
        }
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        command.stdin(reader);
        Ok(Self::new(OwnedFd::from(writer).into()))
    }

    /// The descriptor, while bytes are waiting for room in it.
    pub fn blocked_descriptor(&self) -> Option<BorrowedFd<'_>> {
        if self.unread.is_empty() { None } else { self.sink.as_ref().map(AsFd::as_fd) }
    }

    pub fn is_half_full(&self) -> bool {
        self.unread.len() > MAX_UNREAD_INPUT / 2
    }

    pub fn offer(&mut self, bytes: &[u8], close: bool) -> Result<(), InputError> {
        if self.sink.is_none() || self.closing {
            return Err(InputError::Closed);
        }
        if self.unread.len() + bytes.len() > MAX_UNREAD_INPUT {
            return Err(InputError::Full);
        }
        self.unread.extend(bytes);
        self.closing = close;
        self.flush()
    }

    pub fn flush(&mut self) -> Result<(), InputError> {
        while let Some(sink) = &mut self.sink
            && !self.unread.is_empty()
        {
            match sink.write(self.unread.as_slices().0) {
                Ok(length) => drop(self.unread.drain(..length)),
                Err(error) if should_retry(&error) => return Ok(()),
                Err(_) => {
                    *self = Self::default();
                    return Err(InputError::Broken);
                }
            }
        }
        self.unread.shrink_to(QUIET_READ_BYTES);
        if self.closing {
            self.sink = None;
        }
        Ok(())
    }
}

pub fn should_retry(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
