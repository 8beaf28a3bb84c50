//! One task, as OmO describes it in a snapshot and in its record.

use serde::Deserialize;
use serde_json::Value;

use crate::agent::SubagentState;
use crate::agent::shared::task_id::TaskId;
use crate::json::lenient;

const MAX_LABEL_BYTES: usize = 1 << 10;
const MAX_RESULT_BYTES: usize = 64 << 10;

#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Task {
    pub task_id: TaskId,
    pub status: String,
    pub residency_state: Option<String>,
    pub execution_mode: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub task_summary: Option<String>,
    /// The `task` tool's result has the other name.
    #[serde(alias = "subagent_type")]
    pub agent_type: Option<String>,
    pub category: Option<String>,
    pub child_session_id: Option<String>,
    pub final_response: Option<String>,
    pub error_message: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    pub live_progress: Progress,
    #[serde(default, deserialize_with = "lenient")]
    pub run_stats: RunStats,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Progress {
    pub activity: Option<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct RunStats {
    pub cost_usd: Option<f64>,
}

/// What a task's record has besides the task.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub root_session_id: String,
    pub parent_session_id: String,
    pub depth: u32,
    /// The subagent's own process, if it has one.
    pub pid: Option<i32>,
    /// The process that manages the task.
    pub host_pid: Option<i32>,
    #[serde(deserialize_with = "lenient")]
    pub host_session: Option<HostSession>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct HostSession {
    pub session_path: String,
}

impl Task {
    /// `None` if it has an unexpected shape. Long texts are cut.
    pub fn read(value: &Value) -> Option<Self> {
        let mut task = Self::deserialize(value).ok()?;
        let labels = [
            &mut task.name,
            &mut task.description,
            &mut task.task_summary,
            &mut task.agent_type,
            &mut task.category,
            &mut task.live_progress.activity,
        ];
        for label in labels.into_iter().flatten() {
            *label = shortened(label, MAX_LABEL_BYTES);
        }
        for result in [&mut task.final_response, &mut task.error_message].into_iter().flatten() {
            *result = shortened(result, MAX_RESULT_BYTES);
        }
        Some(task)
    }

    pub fn state(&self) -> SubagentState {
        let is_suspended = matches!(self.residency_state.as_deref(), Some("persisted_only" | "rpc_detached"));
        match &*self.status {
            "pending" | "running" if is_suspended => SubagentState::Paused,
            "pending" => SubagentState::Pending,
            "running" => SubagentState::Running,
            "paused" => SubagentState::Paused,
            "completed" => SubagentState::Completed,
            "cancelled" | "interrupted" => SubagentState::Cancelled,
            _ => SubagentState::Failed,
        }
    }

    /// Whether its session is still loaded somewhere, and so can have background work.
    pub fn is_loaded(&self) -> bool {
        self.state().is_active()
            || matches!(self.residency_state.as_deref(), Some("resident" | "rpc_detached"))
    }

    pub fn has_own_process(&self) -> bool {
        self.execution_mode.as_deref() == Some("process")
    }
}

fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}
