//! What we write to an agent.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Command<'a> {
    GetState,
    SetClientInfo {
        width: u16,
        capabilities: &'a [&'a str],
    },
    GetProtocolInfo,
    GetCommands,
    GetAvailableModels,
    SetModel {
        provider: &'a str,
        model_id: &'a str,
        scope: &'static str,
    },
    SetThinkingLevel {
        level: &'a str,
        /// `turn` lasts for the session.
        scope: &'static str,
    },
    /// The behaviour is harmless when the agent is idle, and saves knowing whether it is.
    Prompt {
        message: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image<'a>>,
        streaming_behavior: &'static str,
        /// Without this, newer agents refuse a prompt that starts with a slash and a word that is no command.
        unknown_command_as_text: bool,
    },
    /// Only queues: on an idle agent it starts no turn.
    Steer {
        message: &'a str,
    },
    Abort,
    ClearQueue,
    Compact,
    SetSessionName {
        name: &'a str,
    },
    GetEntries {
        since: &'a str,
    },
    NavigateTree {
        entry_id: &'a str,
    },
    SendCustomMessage {
        custom_type: &'static str,
        content: &'a str,
        display: bool,
        deliver_as: &'static str,
    },
    ExtensionRequest(Extension<'a>),
    ExtensionUiResponse(DialogReply),
    #[serde(rename = "eval_cells.peek")]
    PeekCell {
        cell_id: &'a str,
        tail_bytes: usize,
    },
    #[serde(rename = "eval_cells.stop")]
    StopCell {
        cell_id: &'a str,
    },
}

/// A command with the id that its answer repeats.
#[derive(Serialize)]
pub struct Numbered<'a> {
    pub id: &'a str,
    #[serde(flatten)]
    pub command: &'a Command<'a>,
}

/// What extensions answer inside OmO and senpi. The `backroom.` names are the companion's.
#[derive(Serialize)]
#[serde(tag = "name", content = "data")]
pub enum Extension<'a> {
    #[serde(rename = "goal_continuation_fire_now")]
    FireGoal {},
    #[serde(rename = "omo.task.cancel")]
    CancelTask { task_id: &'a str },
    #[serde(rename = "omo.task.send")]
    SendToTask { to: &'a str, message: &'a str },
    #[serde(rename = "omo.task.list")]
    ListTasks { parent_session_id: &'a str },
    #[serde(rename = "backroom.task.cancel")]
    CancelTaskByTool { task_id: &'a str },
    #[serde(rename = "backroom.task.send")]
    SendToTaskByTool { to: &'a str, message: &'a str },
    #[serde(rename = "backroom.hello")]
    Hello {},
    #[serde(rename = "backroom.model")]
    SetModel { provider: &'a str, id: &'a str },
    #[serde(rename = "backroom.note")]
    Note { text: &'a str },
    #[serde(rename = "backroom.terminal.screen")]
    Screen { id: &'a str },
    #[serde(rename = "backroom.terminal.stop")]
    StopTerminal { id: &'a str },
    #[serde(rename = "backroom.terminal.input")]
    Input { id: &'a str, text: &'a str },
    #[serde(rename = "backroom.cell.peek")]
    PeekCell { id: &'a str },
    #[serde(rename = "backroom.cell.stop")]
    StopCell { id: &'a str },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "image", rename_all = "camelCase")]
pub struct Image<'a> {
    pub data: &'a str,
    pub mime_type: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DialogReply {
    Cancelled(bool),
    Value(String),
    Confirmed(bool),
    /// By the id of each question.
    Answers(BTreeMap<String, Selection>),
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Selection {
    pub selected: Vec<String>,
    /// The person's own words.
    pub text: Option<String>,
}

impl Command<'_> {
    /// How long its answer may take.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(match self {
            // A prompt is answered only after any compaction that it sets off.
            Self::Prompt { .. } | Self::Compact => 1800,
            // This is the first command, so its answer waits for the agent's start.
            Self::GetState => 60,
            // This loads the session anew.
            Self::NavigateTree { .. } => 60,
            _ => 9,
        })
    }
}
