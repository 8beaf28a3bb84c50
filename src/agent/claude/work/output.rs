//! Reads the file in which the agent keeps a task's output, without the trailer that the agent appends to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use regex::bytes::Regex;

use crate::log::LogWriter;
use crate::process::Stream;
use crate::util::blocking;

/// How much is read, and cleaned on the runtime thread, at once.
const CHUNK_BYTES: u64 = 128 << 10;
/// A shorter backlog is always copied, however little the log keeps.
const SMALLEST_SKIPPED_BACKLOG: u64 = 8 << 20;
/// How near the end of the file the trailer is looked for. A child that outlives the task may write after it.
const TRAILER_SEARCH_BYTES: u64 = 64 << 10;
/// How much of what was last copied is compared with the file, to notice that the file was written anew.
const OVERLAP_BYTES: usize = 64;
/// How many of an agent's session ids are searched. It has a new one after each `/clear`.
const MAX_SESSIONS: usize = 16;

const TRAILER_PATTERN: &str = r"\n\[(killed|exited with code -?[0-9]{1,10})\]\n";
static TRAILER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(TRAILER_PATTERN).expect("the pattern is valid"));
static FINAL_TRAILER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"{TRAILER_PATTERN}\z")).expect("the pattern is valid"));

/// Where an agent's output files can be: `<root>/<a project>/<a session id>/tasks`.
#[derive(Clone)]
pub struct TaskFolders {
    roots: Vec<PathBuf>,
    /// The newest is last. The first is always kept, since the agent may go on using its folder.
    sessions: Vec<String>,
}

impl TaskFolders {
    pub fn new(temporary_folders: &[PathBuf]) -> Self {
        let user = rustix::process::getuid().as_raw();
        let roots = temporary_folders.iter().map(|folder| folder.join(format!("claude-{user}"))).collect();
        Self { roots, sessions: Vec::new() }
    }

    pub fn add_session(&mut self, id: &str) {
        if self.sessions.iter().any(|known| known == id) {
            return;
        }
        if self.sessions.len() == MAX_SESSIONS {
            self.sessions.remove(1);
        }
        self.sessions.push(id.to_owned());
    }

    /// This blocks.
    fn open(&self, name: &str) -> Option<File> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        for project in self.roots.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            for session in self.sessions.iter().rev() {
                let path = project.path().join(session).join("tasks").join(name);
                if let Ok(file) = options.open(&path) {
                    return Some(file);
                }
            }
        }
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// Nothing was new.
    None,
    Copied,
    /// There is more to copy at once.
    Behind,
    /// The file ends with what may be the trailer, and that was held back.
    AtTrailer,
}

pub struct OutputFile {
    folders: TaskFolders,
    name: String,
    /// The agent creates a Monitor's file with its first output, and deletes a foreground command's at its end.
    opened: Option<Arc<File>>,
    position: u64,
    /// The bytes just before `position`.
    overlap: Vec<u8>,
    /// How much the log keeps. It is no use to copy a longer backlog.
    max_backlog: u64,
}

impl OutputFile {
    pub fn new(folders: TaskFolders, task_id: &str, max_backlog: u64) -> Self {
        Self {
            folders,
            name: format!("{task_id}.output"),
            opened: None,
            position: 0,
            overlap: Vec::new(),
            max_backlog,
        }
    }

    /// For a file that the caller has found by itself.
    pub fn of_file(file: File, max_backlog: u64) -> Self {
        Self { opened: Some(Arc::new(file)), ..Self::new(TaskFolders::new(&[]), "", max_backlog) }
    }

    /// Goes on from the `position` of an earlier server.
    pub fn starting_at(self, position: u64) -> Self {
        Self { position, ..self }
    }

    /// How much has been copied.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn is_deleted(&self) -> bool {
        self.opened.as_ref().is_some_and(|file| file.metadata().is_ok_and(|file| file.nlink() == 0))
    }

    /// Opens the file, once it exists.
    pub async fn stream(&mut self) -> Option<Stream> {
        self.open().await;
        Stream::of(self.opened.as_ref()?)
    }

    async fn open(&mut self) {
        if self.opened.is_none() {
            let folders = self.folders.clone();
            let name = self.name.clone();
            self.opened = blocking(move || folders.open(&name)).await.map(Arc::new);
        }
    }

    /// Copies one chunk of new output to the log. A failed read is tried again by the next call.
    pub async fn copy(&mut self, log: &mut LogWriter, hold_trailer: bool) -> Progress {
        let Ok(size) = self.prepare(log).await else { return Progress::None };
        let is_behind = size.saturating_sub(self.position) > CHUNK_BYTES + TRAILER_SEARCH_BYTES;
        let end = if is_behind { self.position + CHUNK_BYTES } else { size };
        let Ok(mut chunk) = self.read(end).await else { return Progress::None };
        let trailer = FINAL_TRAILER.find(&chunk).map(|found| found.start());
        let progress = match trailer {
            _ if is_behind => Progress::Behind,
            Some(start) if hold_trailer => {
                chunk.truncate(start);
                Progress::AtTrailer
            }
            _ if chunk.is_empty() => Progress::None,
            _ => Progress::Copied,
        };
        self.position += chunk.len() as u64;
        self.overlap.extend(&chunk[chunk.len().saturating_sub(OVERLAP_BYTES)..]);
        self.overlap.drain(..self.overlap.len().saturating_sub(OVERLAP_BYTES));
        log.write(&chunk, Instant::now());
        progress
    }

    /// Whether the part near the end that has not been copied contains `trailer`.
    pub async fn has_trailer(&mut self, trailer: &str) -> bool {
        self.uncopied_end().await.is_ok_and(|end| memchr::memmem::find(&end, trailer.as_bytes()).is_some())
    }

    /// The last trailer of any kind in that same part.
    pub async fn last_trailer(&mut self) -> Option<String> {
        let end = self.uncopied_end().await.ok()?;
        Some(String::from_utf8_lossy(TRAILER.find_iter(&end).last()?.as_bytes()).into_owned())
    }

    async fn uncopied_end(&mut self) -> io::Result<Vec<u8>> {
        let size = self.size().await?;
        let copied = if size < self.position { 0 } else { self.position };
        self.read_between(copied.max(size.saturating_sub(TRAILER_SEARCH_BYTES)), size).await
    }

    /// Copies all that the file has now, but for the last `trailer` in it.
    pub async fn finish(&mut self, log: &mut LogWriter, trailer: Option<&str>) -> io::Result<()> {
        let size = self.prepare(log).await?;
        while size.saturating_sub(self.position) > CHUNK_BYTES + TRAILER_SEARCH_BYTES {
            log.write(&self.read(self.position + CHUNK_BYTES).await?, Instant::now());
            self.position += CHUNK_BYTES;
        }
        let mut rest = self.read(size).await?;
        let found = match trailer {
            Some(trailer) => {
                memchr::memmem::rfind(&rest, trailer.as_bytes()).map(|start| start..start + trailer.len())
            }
            None => None,
        };
        rest.drain(found.unwrap_or_default());
        log.write(&rest, Instant::now());
        Ok(())
    }

    /// Moves to where copying goes on, marks any gap in the log, and returns the file's size.
    async fn prepare(&mut self, log: &mut LogWriter) -> io::Result<u64> {
        let size = self.size().await?;
        // A command empties the file when it opens it again, as `echo >/dev/stderr` does.
        let overlap_start = self.position - self.overlap.len() as u64;
        if size < self.position || self.read_between(overlap_start, self.position).await? != self.overlap {
            self.position = 0;
            self.overlap.clear();
            log.remark("the command emptied the agent's file of its output, so some output may be missing");
        }
        let excess =
            size.saturating_sub(self.position).saturating_sub(self.max_backlog.max(SMALLEST_SKIPPED_BACKLOG));
        if excess > 0 {
            self.position += excess;
            self.overlap.clear();
            log.remark(&format!("{excess} bytes of output came too fast, and were skipped"));
        }
        Ok(size)
    }

    async fn size(&mut self) -> io::Result<u64> {
        self.open().await;
        Ok(self.file()?.metadata()?.len())
    }

    async fn read(&self, end: u64) -> io::Result<Vec<u8>> {
        self.read_between(self.position, end).await
    }

    async fn read_between(&self, start: u64, end: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        if bytes.is_empty() {
            return Ok(bytes);
        }
        let file = self.file()?.clone();
        blocking(move || file.read_exact_at(&mut bytes, start).map(|()| bytes)).await
    }

    fn file(&self) -> io::Result<&Arc<File>> {
        self.opened.as_ref().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;
    use crate::log::LogDir;

    struct Task {
        _scratch: tempfile::TempDir,
        file: File,
        output: OutputFile,
        log: LogWriter,
        log_dir: LogDir,
    }

    impl Task {
        fn new() -> Self {
            let scratch = tempfile::tempdir().unwrap();
            let mut folders = TaskFolders::new(&[scratch.path().into()]);
            folders.add_session("first");
            folders.add_session("cleared");
            let tasks = folders.roots[0].join("-project/first/tasks");
            std::fs::create_dir_all(&tasks).unwrap();
            let log_dir = LogDir::new(scratch.path().join("log"));
            Self {
                file: File::create(tasks.join("b1.output")).unwrap(),
                output: OutputFile::new(folders, "b1", 1 << 20),
                log: LogWriter::create(log_dir.clone(), 1 << 20),
                log_dir,
                _scratch: scratch,
            }
        }

        async fn print(&mut self, text: &str) -> Progress {
            self.file.write_all(text.as_bytes()).unwrap();
            self.output.copy(&mut self.log, true).await
        }

        async fn finish(mut self, trailer: &str) -> String {
            assert!(self.output.has_trailer(trailer).await);
            self.output.finish(&mut self.log, Some(trailer)).await.unwrap();
            self.log.finish();
            self.log_dir.page(0, 1 << 20).unwrap().output
        }
    }

    #[tokio::test]
    async fn the_trailer_is_left_out_and_output_that_looks_like_it_is_kept() {
        let trailer = "\n[exited with code 3]\n";
        let mut task = Task::new();
        assert_eq!(task.print(&format!("one{trailer}")).await, Progress::AtTrailer);
        assert_eq!(task.print(&format!("two{trailer}")).await, Progress::AtTrailer);
        assert_eq!(task.print(trailer).await, Progress::AtTrailer);
        assert_eq!(task.finish(trailer).await, format!("one{trailer}two{trailer}"));
    }

    #[tokio::test]
    async fn a_backlog_and_what_a_survivor_writes_after_the_trailer_are_copied() {
        let backlog = "line\n".repeat(100_000);
        let mut task = Task::new();
        assert_eq!(task.print(&format!("{backlog}\n[killed]\nlate\n")).await, Progress::Behind);
        assert_eq!(task.finish("\n[killed]\n").await, format!("{backlog}late\n"));
    }

    #[tokio::test]
    async fn a_file_that_was_emptied_is_read_from_its_start_after_a_remark() {
        let mut task = Task::new();
        for text in ["the first\n", "short\n", "longer than both\n"] {
            task.file.set_len(0).unwrap();
            task.file.rewind().unwrap();
            assert_eq!(task.print(text).await, Progress::Copied);
        }
        task.print("\n[killed]\n").await;
        let log = task.finish("\n[killed]\n").await;
        let lines: Vec<_> =
            log.lines().map(|line| if line.contains("emptied") { "gap" } else { line }).collect();
        assert_eq!(lines, ["the first", "gap", "short", "gap", "longer than both"]);
    }
}
