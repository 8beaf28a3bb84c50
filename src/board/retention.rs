//! Keeps ended work and all logs within their limits. Running work is never removed.

use std::path::Path;
use std::time::Duration;

use super::Board;
use crate::opencode::ShellId;
use crate::store::Error;
use crate::util::{Millis, now_millis, try_blocking};

const MAX_ENDED_WORK: u32 = 10_000;
/// The least time between two passes.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The most time between two passes: while logs may be growing, and while none is.
const BUSY_INTERVAL: Duration = Duration::from_secs(10);
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);
/// A folder with no record is left this long, because its record may be on its way.
const UNRECORDED_AGE: Duration = Duration::from_secs(24 * 3600);
const DAY_MILLIS: Millis = 24 * 3600 * 1000;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub log_bytes: u64,
    pub total_log_bytes: u64,
    pub keep_days: u32,
}

impl Retention {
    pub(super) async fn enforce(self, board: Board) {
        tokio::time::sleep(MIN_INTERVAL).await;
        let mut revision = board.revision();
        if let Err(error) = remove_unrecorded_folders(&board).await {
            tracing::warn!("could not remove unrecorded folders: {error}");
        }
        board.store.journal.prune(self.kept_since());
        loop {
            if let Err(error) = self.prune(&board).await {
                tracing::warn!("could not remove old work: {error}");
            }
            let interval = if board.runner.running_count() == 0 { IDLE_INTERVAL } else { BUSY_INTERVAL };
            let _ = tokio::time::timeout(interval, revision.changed()).await;
            tokio::time::sleep(MIN_INTERVAL).await;
        }
    }

    fn kept_since(self) -> Millis {
        now_millis() - Millis::from(self.keep_days) * DAY_MILLIS
    }

    /// Ended work goes first, oldest first. If that is not enough, running logs shrink to equal shares.
    async fn prune(self, board: &Board) -> Result<(), Error> {
        let store = &board.store;
        let logs: Vec<_> = store.work.running_ids().await?.iter().map(|id| board.log(id)).collect();
        let measure = move || logs.iter().map(|log| log.kept()).collect::<Vec<_>>();
        let sizes = try_blocking(measure).await.unwrap_or_default();
        let room = self.total_log_bytes.saturating_sub(sizes.iter().sum());
        let mut excess = store.work.excess(self.kept_since(), MAX_ENDED_WORK, room).await?;
        if !excess.is_empty() {
            // A restart needs the records of the failure and of its command.
            let waiting = store.services.waiting().await?;
            excess.retain(|id| waiting.iter().all(|work| work.id != *id && work.keeper() != Some(id)));
        }
        board.discard(excess).await;
        if let Some(share) = fair_share(sizes, self.total_log_bytes) {
            let ours: Vec<_> = board.running(|_| true).iter().map(|work| board.log(&work.id)).collect();
            let _ = try_blocking(move || ours.iter().for_each(|log| log.shrink(share))).await;
        }
        Ok(())
    }
}

/// The largest size that every log can be capped at so that all fit, or `None` if they fit as they are.
fn fair_share(mut sizes: Vec<u64>, mut total: u64) -> Option<u64> {
    sizes.sort_unstable();
    for (smaller, &size) in sizes.iter().enumerate() {
        let share = total / (sizes.len() - smaller) as u64;
        if size > share {
            return Some(share);
        }
        total -= size;
    }
    None
}

/// Removes the folders of work whose record was never written, as can happen in a crash.
async fn remove_unrecorded_folders(board: &Board) -> Result<(), Error> {
    let store = &board.store;
    for parent in [store.state.logs(), store.state.keepers()] {
        let listed = parent.clone();
        let old = try_blocking(move || old_folders(&listed)).await.unwrap_or_default();
        for id in store.work.unrecorded(&old).await? {
            let _ = std::fs::remove_dir_all(parent.join(&*id));
        }
    }
    Ok(())
}

fn old_folders(parent: &Path) -> Vec<ShellId> {
    let old = |entry: std::fs::DirEntry| {
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        if age > UNRECORDED_AGE { entry.file_name().to_str()?.parse().ok() } else { None }
    };
    std::fs::read_dir(parent).into_iter().flatten().flatten().filter_map(old).collect()
}

#[cfg(test)]
mod tests {
    use super::fair_share;

    #[test]
    fn small_logs_leave_their_unused_share_to_the_large() {
        assert_eq!(fair_share(vec![10, 500, 900], 410), Some(200));
        assert_eq!(fair_share(vec![10, 500, 900], 1410), None);
    }
}
