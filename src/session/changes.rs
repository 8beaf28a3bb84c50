//! What each run changed in the project's files, from snapshots taken before and after it.

use std::time::Duration;

use tokio::task::JoinHandle;

use super::error::Error;
use super::handle::SessionHandle;
use crate::json::Raw;
use crate::opencode::{FileChange, MessageId, SessionId};
use crate::store::{RunSnapshots, SessionWrite, Store};
use crate::util::spawn;
use crate::workspace::snapshots::{SnapshotId, Snapshots};

/// How long a prompt waits for its snapshot. In a project where that takes longer, runs have no recorded changes.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Changes {
    snapshots: Snapshots,
    store: Store,
}

/// The snapshot before a run, while it is being taken.
pub(super) struct FirstSnapshot {
    directory: String,
    taking: JoinHandle<Option<Raw>>,
}

impl Changes {
    pub(super) fn new(store: Store) -> Self {
        Self { snapshots: Snapshots::new(store.state.path().join("snapshots")), store }
    }

    /// Starts the snapshot, so that it is taken while the agent starts.
    pub(super) fn begin(&self, session: &SessionHandle) -> FirstSnapshot {
        let (changes, directory) = (self.clone(), session.location().directory);
        let taking = spawn({
            let directory = directory.clone();
            async move { tokio::time::timeout(SNAPSHOT_TIMEOUT, changes.take(&directory)).await.ok()? }
        });
        FirstSnapshot { directory, taking }
    }

    /// `None` if the project is not a repository, or if the snapshot failed.
    pub(super) async fn finish(first: FirstSnapshot) -> Option<RunSnapshots> {
        Some(RunSnapshots { directory: first.directory, before: first.taking.await.ok()??, after: None })
    }

    /// Stores the first snapshot of the run that `prompt` has started, and takes the second when that run ends.
    pub(super) fn record(&self, session: SessionHandle, prompt: MessageId, mut snapshots: RunSnapshots) {
        let changes = self.clone();
        let save = move |store: &Store, session: &SessionId, snapshots| {
            store
                .sessions
                .save(session, vec![SessionWrite::Snapshots { message: prompt.clone(), snapshots }]);
        };
        save(&self.store, session.id(), snapshots.clone());
        spawn(async move {
            session.wait_until(|status| !status.busy).await;
            snapshots.after = changes.take(&snapshots.directory).await;
            save(&changes.store, session.id(), snapshots);
        });
    }

    /// The changes from the run of the prompt `from`, or the newest prompt, through the run of `to`.
    pub async fn diff(
        &self,
        session: &SessionId,
        from: Option<MessageId>,
        to: Option<MessageId>,
        context: Option<u64>,
    ) -> Result<Vec<FileChange>, Error> {
        let first = self.snapshots_of(session, from).await?;
        let last = if to.is_some() { self.snapshots_of(session, to).await? } else { first.clone() };
        let (Some(first), Some(last)) = (first, last) else { return Ok(Vec::new()) };
        if first.directory != last.directory {
            return Err(Error::ChangesSpanMove);
        }
        // A run that has not ended is compared with the files as they are.
        let after = match last.after {
            Some(after) => after.decode().ok(),
            None => self.snapshots.take(&last.directory).await?,
        };
        match (first.before.decode::<SnapshotId>(), after) {
            (Ok(before), Some(after)) => {
                Ok(self.snapshots.diff(&first.directory, &before, &after, context).await?)
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn snapshots_of(
        &self,
        session: &SessionId,
        prompt: Option<MessageId>,
    ) -> Result<Option<RunSnapshots>, Error> {
        match (self.store.messages.run_snapshots(session, prompt.clone()).await?, prompt) {
            (None, Some(prompt)) => Err(Error::UnknownMessage(session.clone(), prompt)),
            (snapshots, _) => Ok(snapshots.flatten()),
        }
    }

    async fn take(&self, directory: &str) -> Option<Raw> {
        let taken = self.snapshots.take(directory).await;
        let snapshot =
            taken.inspect_err(|error| tracing::info!("a run's changes are not recorded: {error}")).ok()??;
        Some(Raw::new(&snapshot))
    }
}
