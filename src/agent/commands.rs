//! What we write to an agent.

use std::time::Duration;

use serde::Serialize;
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Command<'a> {
    GetState,
    GetProtocolInfo,
    GetCommands,
    GetAvailableModels,
    SetModel {
        provider: &'a str,
        model_id: &'a str,
    },
    SetThinkingLevel {
        level: &'a str,
    },
    /// The behaviour is harmless when the agent is idle, and saves knowing whether it is.
    Prompt {
        message: &'a str,
        streaming_behavior: &'static str,
    },
    /// Only queues: on an idle agent it starts no turn.
    Steer {
        message: &'a str,
    },
    Abort,
    SendCustomMessage {
        custom_type: &'static str,
        content: &'a str,
        display: bool,
        deliver_as: &'static str,
    },
    ExtensionRequest(Extension<'a>),
    ExtensionUiResponse {
        cancelled: bool,
    },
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

/// What extensions answer inside OmO and senpi. The `backroom.` names are the companion's.
#[derive(Serialize)]
#[serde(tag = "name", content = "data")]
pub enum Extension<'a> {
    #[serde(rename = "goal_continuation_fire_now")]
    FireGoal {},
    #[serde(rename = "backroom.hello")]
    Hello {},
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

impl Command<'_> {
    /// How long its answer may take.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(match self {
            // A prompt is answered only after any compaction that it sets off.
            Self::Prompt { .. } => 1800,
            // This is the first command, so its answer waits for the agent's start.
            Self::GetState => 60,
            _ => 9,
        })
    }
}
