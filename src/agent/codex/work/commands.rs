//! What Codex says of its commands, and what it can be asked about them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::agent::Error;
use crate::agent::codex::app_server::{AppServer, Page};
use crate::agent::codex::history::tool_results;
use crate::util::blocking;
use crate::work::Outcome;

/// Codex writes its session file a moment after it tells us, and starts an approved command a moment after our answer.
const RETRIES: usize = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// What a thread's events mean for its commands.
pub enum CommandNews {
    Of(CommandId, CommandEvent),
    /// This thread's model no longer waits for its commands, which run on in the background.
    Released(String),
    /// This thread's turn was stopped, so the commands that its model was waiting for must end.
    Abandoned(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommandId {
    pub thread: String,
    /// Every process of the command has this in `CODEX_TOOL_CALL_ID`.
    pub item: String,
}

#[derive(Debug, PartialEq)]
pub enum CommandEvent {
    Started(CommandStart),
    Approved,
    Output(String),
    /// `exit` is -1 if Codex itself ended it. `output` is all of it, with the middle left out if it is over a MiB.
    Ended {
        exit: Option<i32>,
        output: String,
    },
}

#[derive(Debug, PartialEq)]
pub struct CommandStart {
    pub command: String,
    pub shell: String,
    pub cwd: Option<String>,
    /// Codex's own number for it. A command that has none does not run until it is approved.
    pub process: Option<String>,
    /// Its thread is a subagent's, whose id is the thread's.
    pub in_subagent: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terminal {
    pub item_id: String,
    process_id: String,
    #[serde(default)]
    pub command: String,
}

/// The outcome that goes with an exit code as Codex reports it.
pub fn outcome_of(exit: Option<i32>) -> Outcome {
    match exit {
        Some(code @ 0..) => Outcome::Exit(code),
        Some(_) => Outcome::Agent,
        None => Outcome::Lost,
    }
}

/// Asks a running Codex about its commands.
#[derive(Clone)]
pub struct Terminals(pub Arc<AppServer>);

impl Terminals {
    /// The commands that run in a thread.
    pub async fn list(&self, thread: &str) -> Result<Vec<Terminal>, Error> {
        let params = json!({"threadId": thread});
        Ok(self.0.call::<Page<Terminal>>("thread/backgroundTerminals/list", params).await?.data)
    }

    /// Codex's number for a running command.
    pub async fn find(&self, id: &CommandId) -> Result<Option<String>, Error> {
        for _ in 0..RETRIES {
            let running = self.list(&id.thread).await?;
            if let Some(terminal) = running.into_iter().find(|terminal| terminal.item_id == id.item) {
                return Ok(Some(terminal.process_id));
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Ok(None)
    }

    /// Has Codex kill the command's process group. Returns false if the command had already gone.
    pub async fn terminate(&self, thread: &str, process: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Answer {
            terminated: bool,
        }
        let params = json!({"threadId": thread, "processId": process});
        Ok(self.0.call::<Answer>("thread/backgroundTerminals/terminate", params).await?.terminated)
    }

    /// What the model was shown of a command's output when it stopped waiting for it.
    pub async fn first_output(&self, thread: &str, process: &str) -> Option<String> {
        let file = self.session_file(thread).await?;
        for _ in 0..RETRIES {
            let (file, process) = (file.clone(), process.to_owned());
            if let Some(output) = blocking(move || tool_results::first_output(&file, &process)).await {
                return Some(output);
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        None
    }

    /// Whether the model was waiting for this command when it ended, and so learns of the ending by itself.
    pub async fn model_saw_ending(&self, thread: &str, process: &str) -> bool {
        let Some(file) = self.session_file(thread).await else { return false };
        let process = process.to_owned();
        blocking(move || tool_results::saw_ending(&file, &process)).await
    }

    async fn session_file(&self, thread: &str) -> Option<PathBuf> {
        self.0.session_file(thread).await.ok()?.map(PathBuf::from)
    }
}
