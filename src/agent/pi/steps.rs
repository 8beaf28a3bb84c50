//! Turns the agent's replies, tool calls and other messages into what a conversation shows.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;

use super::tools;
use super::wire::{self, Block, Delta, Entry, EntryBody, Event, Message, Reply, StopReason, ToolCall};
use crate::agent::{Content, StepUpdate, TextKind, ToolResult, TurnEnding};
use crate::opencode::{Failure, FailureKind, Finish};
use crate::util::tail;

/// How much of a running tool's output its card shows.
const LIVE_OUTPUT_BYTES: usize = 16 << 10;
/// The agent hides this notice, but it is the reason for the reply that follows it.
const MONITOR_NOTICE: &str = "senpi-monitor:notification";

#[derive(Default)]
pub struct PiSteps {
    /// A reply has started, and is not complete yet.
    in_reply: bool,
    /// The tool calls of the current step, by id.
    calls: HashMap<String, tools::Call>,
    /// How the last reply went, if badly. It decides how the turn ends.
    setback: Option<TurnEnding>,
}

impl PiSteps {
    pub fn take_ending(&mut self) -> TurnEnding {
        self.setback.take().unwrap_or(TurnEnding::Completed)
    }

    pub fn translate(&mut self, event: Event) -> Vec<Content> {
        let content = match event {
            Event::MessageStart { message: Message::Assistant(reply) } => {
                Content::Step(self.start_reply(&reply))
            }
            Event::MessageUpdate { assistant_message_event: delta } if self.in_reply => {
                return Vec::from_iter(translate_delta(delta).map(Content::Step));
            }
            Event::MessageEnd { message: Message::Assistant(reply) } => {
                return self.complete_reply(reply).into_iter().map(Content::Step).collect();
            }
            Event::MessageEnd { message: Message::Custom { custom_type, content, display, .. } }
                if display || custom_type == MONITOR_NOTICE =>
            {
                notice(&content.text())
            }
            Event::ToolExecutionUpdate { tool_call_id: id, partial_result } => {
                let output = tail(&partial_result.content.text(), LIVE_OUTPUT_BYTES).to_owned();
                Content::Step(StepUpdate::ToolUpdated { id, output })
            }
            Event::ToolExecutionEnd { tool_call_id, result, is_error, .. } => {
                return Vec::from_iter(self.end_tool(tool_call_id, result, is_error));
            }
            Event::AutoRetryStart { attempt, delay_ms, error_message: error } => {
                let delay = Duration::from_millis(delay_ms as u64);
                Content::Step(StepUpdate::RetryScheduled { attempt, delay, error })
            }
            Event::ExtensionError { extension_path, error } => {
                Content::notice(&format!("The extension {extension_path} failed: {error}"))
            }
            Event::ContinuationError { error_message } => Content::notice(&error_message),
            Event::RetryFallbackApplied { from, to } => {
                Content::notice(&format!("{to} answers in place of {from}"))
            }
            Event::TurnEnd => Content::Step(StepUpdate::Ended),
            Event::SessionInfoChanged { name: Some(name) } => Content::Title(name),
            Event::CompactionStart { reason } => Content::CompactionStarted { manual: reason == "manual" },
            Event::CompactionEnd { result: Some(result), .. } => Content::CompactionEnded(Ok(result.summary)),
            Event::CompactionEnd { error_message, .. } => {
                let reason = error_message.as_deref().unwrap_or("It was cancelled");
                Content::CompactionEnded(Err(Failure::new(FailureKind::Compaction, reason)))
            }
            Event::EntryAppended { entry: Entry { body: EntryBody::Custom { custom_type, data }, .. } }
                if custom_type == "senpi.todo-state" =>
            {
                return Vec::from_iter(Vec::deserialize(&data["phases"]).ok().map(Content::Todos));
            }
            _ => return Vec::new(),
        };
        vec![content]
    }

    /// Takes a call as open, although its start was not seen.
    pub fn assume_call(&mut self, id: &str) {
        self.calls.entry(id.to_owned()).or_insert(tools::Call::Other);
    }

    pub fn end_tool(&mut self, id: String, result: wire::ToolResult, is_error: bool) -> Option<Content> {
        let call = self.calls.remove(&id)?;
        let result = ToolResult {
            text: result.content.text().into_owned(),
            failed: is_error || result.is_error,
            metadata: call.metadata(&result.details),
            input: call.revised_input(&result.details),
        };
        Some(Content::Step(StepUpdate::ToolEnded { id, result }))
    }

    fn start_reply(&mut self, reply: &Reply) -> StepUpdate {
        self.in_reply = true;
        self.calls.clear();
        StepUpdate::Started { provider: reply.provider.clone(), model: reply.model.clone() }
    }

    /// The whole reply has come. It fills in whatever was not streamed.
    fn complete_reply(&mut self, reply: Reply) -> Vec<StepUpdate> {
        let mut updates = Vec::new();
        if !self.in_reply {
            updates.push(self.start_reply(&reply));
        }
        self.in_reply = false;
        let (last, setback) = conclude(&reply);
        for (index, block) in reply.content.into_iter().enumerate() {
            match block {
                Block::Text { text } => {
                    updates.push(StepUpdate::TextEnded { index, kind: TextKind::Answer, text })
                }
                Block::Thinking { thinking: text } => {
                    updates.push(StepUpdate::TextEnded { index, kind: TextKind::Reasoning, text });
                }
                Block::ToolCall(ToolCall { id, name, arguments }) if setback.is_none() => {
                    self.calls.insert(id.clone(), tools::Call::new(&name, &arguments));
                    let card = tools::card_name(&name).to_owned();
                    updates.push(StepUpdate::ToolStarted {
                        id,
                        card,
                        input: tools::card_input(&name, arguments),
                    });
                }
                Block::ToolCall(_) | Block::Image { .. } | Block::Other => {}
            }
        }
        updates.push(last);
        self.setback = setback;
        updates
    }
}

/// A row for one of the agent's own messages.
pub fn notice(text: &str) -> Content {
    let text =
        text.trim().trim_start_matches("<system-reminder>").trim_end_matches("</system-reminder>").trim();
    Content::Notice { title: text.lines().next().unwrap_or_default().to_owned(), text: text.to_owned() }
}

/// The update that closes a reply, and how the turn ends if this reply went badly and is its last.
fn conclude(reply: &Reply) -> (StepUpdate, Option<TurnEnding>) {
    let finish = match reply.stop_reason {
        StopReason::Stop => Finish::Stop,
        StopReason::Length => Finish::Length,
        StopReason::ToolUse => Finish::ToolCalls,
        StopReason::Aborted => {
            let failure = Failure::aborted("Step interrupted");
            return (StepUpdate::Failed(failure), Some(TurnEnding::Interrupted));
        }
        StopReason::Error => {
            let failure = Failure::new(
                FailureKind::Provider,
                reply.error_message.as_deref().unwrap_or("The model failed"),
            );
            return (StepUpdate::Failed(failure.clone()), Some(TurnEnding::Failed(failure)));
        }
    };
    (StepUpdate::Usage { finish, cost: reply.usage.cost.total, tokens: reply.usage.tokens() }, None)
}

fn translate_delta(delta: Delta) -> Option<StepUpdate> {
    Some(match delta {
        Delta::Text { content_index: index, delta } => {
            StepUpdate::Text { index, kind: TextKind::Answer, delta }
        }
        Delta::Thinking { content_index: index, delta } => {
            StepUpdate::Text { index, kind: TextKind::Reasoning, delta }
        }
        Delta::TextEnd { content_index: index, content: text } => {
            StepUpdate::TextEnded { index, kind: TextKind::Answer, text }
        }
        Delta::ThinkingEnd { content_index: index, content: text } => {
            StepUpdate::TextEnded { index, kind: TextKind::Reasoning, text }
        }
        Delta::ToolcallStart { id: Some(id), tool_name: Some(name) }
            if !id.is_empty() && !name.is_empty() =>
        {
            StepUpdate::ToolAnnounced { id, card: tools::card_name(&name).to_owned() }
        }
        Delta::ToolcallStart { .. } | Delta::Other => return None,
    })
}
