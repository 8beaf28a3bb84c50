//! A command's standard streams, as its keeper holds them. Neither ever blocks the keeper.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, Stdio};

use crate::process::keeper::protocol::MAX_UNREAD_INPUT;
use crate::process::sys;

const QUIET_READ_BYTES: usize = 4 << 10;
const BUSY_READ_BYTES: usize = 128 << 10;
const BUSY_PIPE_BYTES: usize = 1 << 20;

/// Stdout and stderr share one pipe, which keeps their order.
pub struct Output {
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
}

impl Output {
    /// The most that a process which has ended can have left in the pipe.
    pub const MAX_LEFT_BYTES: usize = BUSY_PIPE_BYTES;

    pub fn of(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self { pipe: Some(reader), buffer: vec![0; QUIET_READ_BYTES] })
    }

    /// `None` once every writer has closed it.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// What can be read at once, which may be nothing.
    pub fn read(&mut self) -> &[u8] {
        let Some(pipe) = &mut self.pipe else { return &[] };
        let length = match pipe.read(&mut self.buffer) {
            Ok(length) if length > 0 => length,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
            _ => {
                self.pipe = None;
                return &[];
            }
        };
        // Most commands say little. Only one that fills the buffer gets the memory for speed.
        if length == self.buffer.len() && length < BUSY_READ_BYTES {
            self.buffer.resize(length * 2, 0);
            if self.buffer.len() == BUSY_READ_BYTES / 2 {
                sys::widen_pipe(&*pipe, BUSY_PIPE_BYTES);
            }
        }
        &self.buffer[..length]
    }
}

#[derive(Default)]
pub struct Input {
    pipe: Option<PipeWriter>,
    unread: VecDeque<u8>,
    closing: bool,
}

impl Input {
    pub fn of(command: &mut Command, takes_input: bool) -> io::Result<Self> {
        if !takes_input {
            command.stdin(Stdio::null());
            return Ok(Self::default());
        }
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        command.stdin(reader);
        Ok(Self { pipe: Some(writer), ..Self::default() })
    }

    /// The pipe, while text is waiting for room in it.
    pub fn blocked_pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().filter(|_| !self.unread.is_empty()).map(AsFd::as_fd)
    }

    pub fn offer(&mut self, text: &str, close: bool) -> Result<(), String> {
        if self.pipe.is_none() || self.closing {
            return Err("its input is closed".into());
        }
        if self.unread.len() + text.len() > MAX_UNREAD_INPUT {
            return Err(format!("it would have more than {MAX_UNREAD_INPUT} bytes of unread input"));
        }
        self.unread.extend(text.as_bytes());
        self.closing = close;
        self.flush().map_err(|_| "it no longer reads its input".into())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(pipe) = self.pipe.as_mut().filter(|_| !self.unread.is_empty()) {
            match pipe.write(self.unread.as_slices().0) {
                Ok(length) => drop(self.unread.drain(..length)),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Ok(());
                }
                Err(error) => {
                    *self = Self::default();
                    return Err(error);
                }
            }
        }
        self.pipe.take_if(|_| self.closing);
        Ok(())
    }
}
