//! The output of processes that we did not start. It can be read only where it goes to a file.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use crate::log::LogWriter;
use crate::process::{Process, STDERR, STDOUT, StreamKind, Table};
use crate::util::blocking;

/// How many files one piece of work may be followed in.
const MAX_FILES: usize = 4;
/// A longer backlog is skipped, apart from this much of its end.
const MAX_BACKLOG_BYTES: u64 = 8 << 20;

pub struct Output {
    files: Vec<Followed>,
    /// Why there are no files, until that is in the log.
    reason: Option<String>,
}

struct Followed {
    file: Arc<File>,
    position: u64,
}

impl Output {
    /// How much of each file is read, and cleaned on the runtime thread, at once.
    pub const CHUNK_BYTES: usize = 128 << 10;

    /// Opens the files that these processes have as their standard output and error. This blocks.
    pub fn open(processes: HashSet<Process>, table: &Table) -> Self {
        let mut processes = Vec::from_iter(processes);
        processes.sort_unstable();
        let (mut files, mut reason, mut seen) = (Vec::new(), None, HashSet::new());
        for (process, descriptor) in
            processes.iter().flat_map(|&process| [(process, STDOUT), (process, STDERR)])
        {
            let stream = table.stream(process, descriptor);
            if files.len() == MAX_FILES || !seen.insert(stream) {
                continue;
            }
            let why = match stream.map(|stream| stream.kind) {
                Some(StreamKind::File) => match process.open_file(descriptor) {
                    Ok(file) => {
                        files.push(Followed { file: Arc::new(file), position: 0 });
                        continue;
                    }
                    Err(error) => format!("it goes to a file that cannot be opened: {error}"),
                },
                Some(StreamKind::Pipe) => "it goes to a pipe, which only one program can read".to_owned(),
                Some(StreamKind::Socket) => "it goes to a socket, which only one program can read".to_owned(),
                Some(StreamKind::Device) => match process.path_of(descriptor) {
                    Some(device) => format!("it goes to {}", device.display()),
                    None => "it goes to a terminal".to_owned(),
                },
                None if process.may_be_signalled() => "it has been closed".to_owned(),
                None => "the process belongs to another user".to_owned(),
            };
            reason.get_or_insert(format!("its output cannot be shown, because {why}"));
        }
        Self { reason: reason.filter(|_| files.is_empty()), files }
    }

    pub fn of_file(file: File) -> Self {
        Self { files: vec![Followed { file: Arc::new(file), position: 0 }], reason: None }
    }

    /// How much of each file has been copied.
    pub fn positions(&self) -> Vec<u64> {
        self.files.iter().map(|followed| followed.position).collect()
    }

    /// Goes on from the `positions` of an earlier server, whose log has said all that there was to say.
    pub fn resume(&mut self, positions: &[u64]) {
        self.reason = None;
        for (followed, &position) in self.files.iter_mut().zip(positions) {
            followed.position = position;
        }
    }

    /// Leaves out all that has been written or said so far. This blocks.
    pub fn skip_to_end(mut self) -> Self {
        self.reason = None;
        for followed in &mut self.files {
            followed.position = followed.file.metadata().map_or(0, |file| file.len());
        }
        self
    }

    pub fn is_readable(&self) -> bool {
        !self.files.is_empty()
    }

    /// Copies one chunk of each file to the log, and returns how many bytes that was. With no files, the first call
    /// writes the line that says why.
    pub async fn copy(&mut self, log: &mut LogWriter) -> usize {
        if let Some(reason) = self.reason.take() {
            log.remark(&reason);
        }
        let mut copied = 0;
        for followed in &mut self.files {
            let (file, position) = (followed.file.clone(), followed.position);
            // A failed read is tried again by the next call.
            let Ok((start, bytes)) = blocking(move || read_chunk(&file, position)).await else { continue };
            if start < position {
                log.remark("its output file was emptied here");
            } else if start > position {
                log.remark(&format!("{} bytes of its output were skipped here", start - position));
            }
            log.write(&bytes, Instant::now());
            followed.position = start + bytes.len() as u64;
            copied += bytes.len();
        }
        copied
    }

    /// Copies the rest. It stops at a limit, because another process may go on writing to the same file.
    pub async fn finish(&mut self, log: &mut LogWriter) {
        for _ in 0..=MAX_BACKLOG_BYTES as usize / Self::CHUNK_BYTES {
            if self.copy(log).await < Self::CHUNK_BYTES {
                return;
            }
        }
    }
}

/// Returns where the chunk starts, which is `position` unless the file has shrunk or is far ahead.
fn read_chunk(file: &File, position: u64) -> std::io::Result<(u64, Vec<u8>)> {
    let size = file.metadata()?.len();
    let start = if size < position { 0 } else { position }.max(size.saturating_sub(MAX_BACKLOG_BYTES));
    let mut bytes = vec![0; Output::CHUNK_BYTES.min((size - start) as usize)];
    let length = file.read_at(&mut bytes, start)?;
    bytes.truncate(length);
    Ok((start, bytes))
}
