//! Runs the calls that touch a project's folder.
//!
//! The folder may be on a mount that hangs, and a call that hangs cannot be cancelled. So each runs off the runtime
//! thread, its caller gives up at a deadline, and one folder can hold only a few threads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::{blocking, lock};

const LOOK_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How many looks, and how many reads, may run in one folder at once.
const MAX_CALLS_PER_FOLDER: usize = 4;
/// How many calls may run in all folders. The runtime has this many threads on top of those for other calls.
pub const MAX_CALLS: usize = 1024;

static CALLS: Semaphore = Semaphore::const_new(MAX_CALLS);
/// Calls with different deadlines wait in different queues, so that no look waits for a long read.
static QUEUES: Mutex<BTreeMap<(PathBuf, Duration), Weak<Semaphore>>> = Mutex::new(BTreeMap::new());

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

async fn run<T: Send + 'static>(
    folder: &Path,
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unresponsive> {
    let queued = async {
        let permits = (queue(folder, timeout).acquire_owned().await, CALLS.acquire().await);
        blocking(move || {
            let _held_until_the_call_returns = permits;
            call()
        })
        .await
    };
    let answer = tokio::time::timeout(timeout, queued).await;
    answer.map_err(|_| Unresponsive { folder: folder.to_owned(), waited: timeout })
}

fn queue(folder: &Path, timeout: Duration) -> Arc<Semaphore> {
    let mut queues = lock(&QUEUES);
    queues.retain(|_, queue| queue.strong_count() > 0);
    let known = queues.entry((folder.to_owned(), timeout)).or_default();
    let queue = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(MAX_CALLS_PER_FOLDER)));
    *known = Arc::downgrade(&queue);
    queue
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;

    use super::*;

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
        drop(hanging);
        runtime.block_on(look(hung, touch)).unwrap();
    }
}
