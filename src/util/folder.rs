//! Runs the calls that touch a project's folder.
//!
//! The folder may be on a mount that hangs, and a call that hangs cannot be cancelled. So each runs off the runtime
//! thread, its caller gives up at a deadline, and one folder can hold only a few threads. While a call is overdue,
//! further calls in that folder fail at once, so that a list of many folders waits for a hung one only once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{blocking, lock};

const LOOK_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How many looks, and how many reads, may run in one folder at once.
const MAX_CALLS_PER_FOLDER: usize = 4;
/// How many calls may run in all folders. The runtime has this many threads on top of those for other calls.
pub const MAX_CALLS: usize = 1024;
/// How many folders of one list are looked at together.
const MAX_LOOKS_PER_LIST: usize = 32;

static CALLS: Semaphore = Semaphore::const_new(MAX_CALLS);
/// Calls with different deadlines wait in different queues, so that no look waits for a long read.
static QUEUES: Mutex<BTreeMap<(PathBuf, Duration), Weak<Queue>>> = Mutex::new(BTreeMap::new());

/// It exists for as long as a call waits in it or runs.
struct Queue {
    turns: Arc<Semaphore>,
    is_overdue: AtomicBool,
}

/// One of the few calls that may run in a folder at once.
pub struct Turn {
    _permit: OwnedSemaphorePermit,
    _queue: Arc<Queue>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{} did not answer within {} s. Its disk or mount may be hanging", folder.display(), waited.as_secs())]
pub struct Unresponsive {
    folder: PathBuf,
    waited: Duration,
}

impl From<Unresponsive> for std::io::Error {
    fn from(error: Unresponsive) -> Self {
        Self::new(std::io::ErrorKind::TimedOut, error)
    }
}

/// Whether the kernel's cache alone shows that resolving the path would not change it. This never waits for a disk.
#[cfg(target_os = "linux")]
pub fn is_known_to_be_real(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let names = path.to_str().and_then(|path| path.strip_prefix('/'));
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS);
    names.is_some_and(|names| names.split('/').all(|name| !matches!(name, "" | "." | "..")))
        && openat2(CWD, path, flags, Mode::empty(), resolve).is_ok()
}

/// macOS has no lookup that is sure not to wait.
#[cfg(not(target_os = "linux"))]
pub fn is_known_to_be_real(_: &Path) -> bool {
    false
}

/// Runs a call that takes a healthy folder no time, such as resolving its path.
pub async fn look<T: Send + 'static>(
    folder: impl AsRef<Path>,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unresponsive> {
    run(folder.as_ref(), LOOK_TIMEOUT, call).await
}

/// Runs a call that may take a while, such as reading many files.
pub async fn read<T: Send + 'static>(
    folder: impl AsRef<Path>,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unresponsive> {
    run(folder.as_ref(), READ_TIMEOUT, call).await
}

pub async fn is_dir(path: impl AsRef<Path>) -> Result<bool, Unresponsive> {
    let owned = path.as_ref().to_owned();
    look(path, move || owned.is_dir()).await
}

/// Runs a quick call on each item, which comes with its folder. The answers are in the order of the items.
pub async fn look_each<I: Send + 'static, T: Send + 'static>(
    items: Vec<(PathBuf, I)>,
    call: fn(&Path, I) -> T,
) -> Vec<Result<T, Unresponsive>> {
    let look_at = |(index, (folder, item)): (usize, (PathBuf, I))| async move {
        (index, look(folder.clone(), move || call(&folder, item)).await)
    };
    let looks = stream::iter(items.into_iter().enumerate()).map(look_at);
    let answers: BTreeMap<_, _> = looks.buffer_unordered(MAX_LOOKS_PER_LIST).collect().await;
    answers.into_values().collect()
}

/// For a caller that has another process touch the folder, and keeps that to `timeout` itself.
pub async fn turn(folder: &Path, timeout: Duration) -> Turn {
    queue(folder, timeout).turn().await
}

async fn run<T: Send + 'static>(
    folder: &Path,
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unresponsive> {
    let queue = queue(folder, timeout);
    let queued = async {
        let permits = (queue.clone().turn().await, CALLS.acquire().await);
        blocking(move || {
            let _held_until_the_call_returns = permits;
            call()
        })
        .await
    };
    if !queue.is_overdue.load(Ordering::Relaxed)
        && let Ok(answer) = tokio::time::timeout(timeout, queued).await
    {
        return Ok(answer);
    }
    queue.is_overdue.store(true, Ordering::Relaxed);
    Err(Unresponsive { folder: folder.to_owned(), waited: timeout })
}

fn queue(folder: &Path, timeout: Duration) -> Arc<Queue> {
    let mut queues = lock(&QUEUES);
    queues.retain(|_, queue| queue.strong_count() > 0);
    let known = queues.entry((folder.to_owned(), timeout)).or_default();
    let queue = known.upgrade().unwrap_or_else(|| {
        Arc::new(Queue { turns: Arc::new(Semaphore::new(MAX_CALLS_PER_FOLDER)), is_overdue: false.into() })
    });
    *known = Arc::downgrade(&queue);
    queue
}

impl Queue {
    async fn turn(self: Arc<Self>) -> Turn {
        let permit = self.turns.clone().acquire_owned().await.expect("the semaphore is never closed");
        Turn { _permit: permit, _queue: self }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::AtomicUsize;

    use futures_util::future::join_all;

    use super::*;

    #[test]
    fn only_a_path_that_resolves_to_itself_is_known_to_be_real() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("real/inner")).unwrap();
        std::os::unix::fs::symlink("real", top.join("link")).unwrap();
        for rest in ["link", "link/inner", "real/", "real/.", "real//inner", "real/inner/..", "missing"] {
            assert!(!is_known_to_be_real(&top.join(rest)), "{rest}");
        }
        assert!(!is_known_to_be_real(Path::new("src")));
    }

    #[test]
    fn a_hung_folder_holds_few_threads_and_answers_again_once_it_recovers() {
        static MOUNT: RwLock<()> = RwLock::new(());
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let touch = || {
            STARTED.fetch_add(1, Ordering::Relaxed);
            drop(MOUNT.read());
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().max_blocking_threads(MAX_CALLS_PER_FOLDER + 1).build().unwrap();
        let (hung, soon) = (Path::new("/hung"), Duration::from_millis(50));

        let hanging = MOUNT.write().unwrap();
        for answer in runtime.block_on(join_all((0..100).map(|_| run(hung, soon, touch)))) {
            assert!(answer.unwrap_err().to_string().starts_with("/hung did not answer"));
        }
        assert!(runtime.block_on(is_dir("/")).unwrap());
        assert!(STARTED.load(Ordering::Relaxed) <= MAX_CALLS_PER_FOLDER);
        let next = std::pin::pin!(run(hung, soon, touch));
        assert!(matches!(futures_util::FutureExt::now_or_never(next), Some(Err(_))));
        drop(hanging);
        while runtime.block_on(run(hung, soon, touch)).is_err() {
            std::thread::yield_now();
        }
    }
}
