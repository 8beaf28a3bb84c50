//! Takes a running agent back to before a prompt.

use std::path::PathBuf;
use std::time::Duration;

use super::client::Agent;
use super::history::files::{self, Cut};
use super::history::replay::todos_before;
use super::todos::Todos;
use crate::agent::shared::jsonl::unreadable;
use crate::agent::shared::within;
use crate::agent::{Checkpoint, Error};
use crate::util::blocking;

/// The agent answers a moment before it writes the rewind to its session file.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Rewound {
    /// The agent moves its file when it enters a worktree.
    pub file: PathBuf,
    pub todos: Todos,
}

pub async fn rewind(agent: &Agent, expected: PathBuf, checkpoint: &Checkpoint) -> Result<Rewound, Error> {
    let file = blocking(move || files::find(&expected).unwrap_or(expected)).await;
    let locate = |cut: Cut| {
        let file = file.clone();
        blocking(move || files::locate(&file, &cut))
    };
    let place = locate(Cut::decode(checkpoint)?).await?;
    agent.rewind(&place.prompt, &place.newest_prompt).await?;
    within(WRITE_TIMEOUT, async {
        while locate(Cut::Before(place.prompt.clone())).await.is_ok() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    })
    .await?;
    blocking(move || Ok(Rewound { todos: todos_before(&file, u64::MAX).map_err(unreadable)?, file })).await
}
