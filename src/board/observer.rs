//! What the board tells the session of a piece of work.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::opencode::ShellId;
use crate::work::{NotStopped, Note, Work};

pub enum WorkEvent {
    /// The work has started, or has moved to the background.
    Listed,
    /// The work runs, but the board has no room for it.
    Unlisted,
    /// A person tried to stop the work, and it cannot be stopped.
    Unstoppable,
    /// A person is stopping the work. Drop the sender once the agent knows.
    Stopping(oneshot::Sender<()>),
    NotStopped(NotStopped),
    /// The agent was told that a stop failed and the work still runs, and the work has ended after all.
    EndedAfterFailedStop,
    /// A person has stopped the work. Drop the sender once the note is in history: `shell.exited` waits for that.
    Stopped(Note, oneshot::Sender<()>),
    /// This comes just after the work's `shell.exited`.
    Ended,
    /// A person has started this work in place of the work with this id. It follows `Listed`.
    Restarted(ShellId),
    /// A monitor that we run printed these lines, and they match its filter.
    Matched(String),
}

impl WorkEvent {
    /// Whether it leads to a note for a model, and to nothing in the conversation.
    pub fn is_only_for_model(&self) -> bool {
        matches!(
            self,
            Self::Stopping(_) | Self::NotStopped(_) | Self::EndedAfterFailedStop | Self::Restarted(_)
        )
    }
}

pub trait WorkObserver: Send + Sync {
    /// Must not block.
    fn notify(self: Arc<Self>, work: &Work, event: WorkEvent);
}
