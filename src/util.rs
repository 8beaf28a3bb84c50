//! Small helpers that every layer uses.

pub mod folder;
mod jobs;

use std::any::Any;
use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
pub use jobs::Jobs;
use tokio::task::{JoinError, JoinHandle};

/// Copying, encoding or decoding more than this could hold up the runtime thread for over a few milliseconds.
pub const MAX_INLINE_BYTES: usize = 512 << 10;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

pub fn now_millis() -> Millis {
    millis_of(SystemTime::now())
}

pub fn millis_of(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
}

/// Reads a time in the form of RFC 3339.
pub fn parse_millis(timestamp: &str) -> Option<Millis> {
    timestamp.parse::<jiff::Timestamp>().ok().map(|time| time.as_millisecond())
}

/// Starts a task. tokio's code for a task is compiled again for each type of future, which would be a tenth of the
/// program and of its build time. Boxing the future makes that one type for each type of result.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(future.boxed())
}

/// Runs a call that may block, or take long, off the runtime thread. The call and its result are boxed, for the reason
/// that `spawn` gives.
pub async fn try_blocking<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let boxed: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send> = Box::new(|| Box::new(call()));
    let result = tokio::task::spawn_blocking(boxed).await?;
    Ok(*result.downcast().expect("the call returns its own type"))
}

/// Like `try_blocking`, but a panic in the call is passed on to the caller.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    result_of(try_blocking(call).await).await
}

/// The result of a task that nobody aborts. Its panic is passed on to the caller.
pub async fn result_of<T>(joined: Result<T, JoinError>) -> T {
    match joined.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The task is cancelled only when the runtime shuts down, which also drops the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs a call that goes through this many bytes: at once if they are few, and otherwise off the runtime thread.
pub async fn blocking_if_large<T: Send + 'static>(
    bytes: usize,
    call: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes > MAX_INLINE_BYTES { blocking(call).await } else { call() }
}

/// Sleeps until the deadline, or for ever when there is none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Locks a mutex even if a task panicked with it, so that one bug costs one request.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The last `bytes` of `text`, or a little less, so that it starts between characters.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// Creates a folder and its missing parents, for the owner alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that open a file for writing, and create it for the owner alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).write(true).mode(0o600);
    options
}

/// Reads a regular file of at most `limit` bytes. Anything else, such as a pipe, could keep a reader for ever.
pub fn read_limited(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {limit} bytes"),
        ));
    }
    Ok(bytes)
}

/// Text as any editor saves it: UTF-8, or UTF-16 with a byte-order mark, and with any line ending.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(io::Error::other(format!("it is not valid {}: save it as UTF-8", encoding.name())));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Replaces a private file in one step: a reader sees the old content or the new.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

/// Settings for property tests: the same cases on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(4096), failure_persistence: None, ..Config::default() }
}
