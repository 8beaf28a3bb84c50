//! What another process reads from and writes to.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::{Process, own_pid, sys};

pub const STDIN: i32 = 0;
pub const STDOUT: i32 = 1;
pub const STDERR: i32 = 2;

/// What a descriptor is open on. Both ends of a pipe are the same stream. Once nobody holds a stream open, the
/// system may give its numbers to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub kind: StreamKind,
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StreamKind {
    File,
    Pipe,
    Socket,
    /// A terminal, or something like `/dev/null`.
    Device,
}

impl Stream {
    /// The stream of one of our own descriptors.
    pub fn of(descriptor: impl AsFd) -> Option<Self> {
        sys::stream(own_pid(), descriptor.as_fd().as_raw_fd())
    }
}

impl Process {
    /// The name of the file that it has open as `descriptor`. The file may have been deleted since.
    pub fn path_of(self, descriptor: i32) -> Option<PathBuf> {
        sys::path_of(self.pid, descriptor)
    }

    /// Opens for reading the regular file that it has open as `descriptor`. Only Linux can open a deleted one.
    pub fn open_file(self, descriptor: i32) -> io::Result<File> {
        // Reading a pipe or a terminal would take the output away from its reader.
        let stream = sys::stream(self.pid, descriptor).filter(|stream| stream.kind == StreamKind::File);
        let path = stream.and_then(|_| sys::path_to_reopen(self.pid, descriptor));
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        let file = options.open(path.ok_or_else(|| io::Error::other("it is not a regular file"))?)?;
        if Stream::of(&file) != stream || !self.is_alive() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "another file has taken its place"));
        }
        Ok(file)
    }
}
