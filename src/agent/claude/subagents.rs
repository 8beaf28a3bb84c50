//! The agent's running subagents, from its own account of its tasks.

use std::collections::HashMap;

use super::steps::ClaudeSteps;
use super::wire::{TaskEnded, TaskStarted, TaskStatus};
use crate::agent::shared::task_id::TaskId;
use crate::agent::{AgentEvent, Content, MAX_FOLLOWED_SUBAGENTS, Subagent, SubagentState};
use crate::opencode::Payload;

/// One that has ended is forgotten: if the agent continues it, it starts again under the same id.
#[derive(Default)]
pub struct ClaudeSubagents(HashMap<TaskId, Running>);

struct Running {
    state: Subagent,
    steps: ClaudeSteps,
}

impl ClaudeSubagents {
    pub fn start(&mut self, task: TaskStarted, events: &mut Vec<AgentEvent>) {
        if self.0.len() >= MAX_FOLLOWED_SUBAGENTS || self.0.contains_key(&task.task_id) {
            return;
        }
        let id = task.task_id;
        let state = Subagent {
            id: id.to_string(),
            parent: task.parent_task_id.as_deref().map(str::to_owned),
            call: task.tool_use_id,
            title: task.description,
            kind: task.subagent_type.unwrap_or_else(|| "general-purpose".to_owned()),
            state: SubagentState::Running,
            result: None,
            cost: None,
            activity: None,
            waits_for: Vec::new(),
            transcript: None,
        };
        events.push(AgentEvent::Subagent(state.clone()));
        if let Some(text) = task.prompt {
            let content =
                Content::Prompt { payload: Payload { text, ..Payload::default() }, checkpoint: None };
            events.push(AgentEvent::SubagentContent { id: id.to_string(), content });
        }
        self.0.insert(id, Running { state, steps: ClaudeSteps::default() });
    }

    /// Adds to a subagent's conversation.
    pub fn show(
        &mut self,
        id: &str,
        events: &mut Vec<AgentEvent>,
        add: impl FnOnce(&mut ClaudeSteps, &mut Vec<Content>),
    ) {
        let Some(running) = self.0.get_mut(id) else { return };
        let mut shown = Vec::new();
        add(&mut running.steps, &mut shown);
        events.extend(
            shown.into_iter().map(|content| AgentEvent::SubagentContent { id: id.to_owned(), content }),
        );
    }

    pub fn set_activity(&mut self, id: &str, activity: String, events: &mut Vec<AgentEvent>) {
        if let Some(running) = self.0.get_mut(id) {
            running.state.activity = Some(activity);
            events.push(AgentEvent::Subagent(running.state.clone()));
        }
    }

    pub fn end(&mut self, ending: TaskEnded, events: &mut Vec<AgentEvent>) {
        let was_stopped = ending.status == TaskStatus::Stopped;
        self.show(
            &ending.task_id,
            events,
            if was_stopped { ClaudeSteps::interrupt } else { ClaudeSteps::close },
        );
        let Some(running) = self.0.remove(&ending.task_id) else { return };
        let (state, result) = match ending.status {
            TaskStatus::Completed => (SubagentState::Completed, Some(ending.summary)),
            TaskStatus::Failed => (SubagentState::Failed, Some(ending.summary)),
            TaskStatus::Stopped => (SubagentState::Cancelled, None),
        };
        events.push(AgentEvent::Subagent(Subagent { state, result, activity: None, ..running.state }));
    }
}
