//! What each run changed in the project's files, from the snapshots around its spans.

use std::time::Duration;

use super::error::Error;
use crate::opencode::{FileChange, MessageId, SessionId};
use crate::store::{Snapshot, SpanSnapshots, Store};
use crate::workspace::snapshots::Snapshots;

/// How long a run waits for a snapshot. In a project where that takes longer, runs have no recorded changes.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Changes {
    pub(super) snapshots: Snapshots,
    store: Store,
}

impl Changes {
    pub(super) fn new(store: Store) -> Self {
        Self { snapshots: Snapshots::new(&store.state), store }
    }

    /// `None` if the project is not a repository, or if the snapshot failed.
    pub(super) async fn take(&self, directory: &str) -> Option<Snapshot> {
        let taken = tokio::time::timeout(SNAPSHOT_TIMEOUT, self.snapshots.take(directory)).await.ok()?;
        taken.inspect_err(|error| tracing::info!("a run's changes are not recorded: {error}")).ok()?
    }

    /// The changes from the run of the prompt `from`, or the newest prompt, through the run of `to`.
    pub async fn diff(
        &self,
        session: &SessionId,
        from: Option<MessageId>,
        to: Option<MessageId>,
        context: Option<u64>,
    ) -> Result<Vec<FileChange>, Error> {
        let first_run = self.spans_of(session, from).await?;
        let mut last_run = if to.is_some() { self.spans_of(session, to).await? } else { first_run.clone() };
        let (Some(SpanSnapshots { directory, before: Some(before), .. }), Some(last)) =
            (first_run.first(), last_run.pop())
        else {
            return Ok(Vec::new());
        };
        if *directory != last.directory {
            return Err(Error::ChangesSpanMove);
        }
        // A run that has not ended is compared with the files as they are.
        let after = match last.after {
            None => self.snapshots.take(directory).await?,
            after => after,
        };
        let Some(after) = after else { return Ok(Vec::new()) };
        Ok(self.snapshots.diff(directory, before, &after, context).await?)
    }

    async fn spans_of(
        &self,
        session: &SessionId,
        prompt: Option<MessageId>,
    ) -> Result<Vec<SpanSnapshots>, Error> {
        match (self.store.messages.spans_of_run(session, prompt.clone()).await?, prompt) {
            (None, Some(prompt)) => Err(Error::UnknownMessage(session.clone(), prompt)),
            (spans, _) => Ok(spans.unwrap_or_default()),
        }
    }
}
