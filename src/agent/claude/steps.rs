//! Turns replies and tool results into what a conversation shows. The main agent's replies are streamed. Those of
//! a subagent or a session file come only as whole blocks.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;

use super::todos::Todos;
use super::wire::{Assistant, Block, Delta, Reply, StreamEvent, Usage, User};
use super::{PROVIDER, tools};
use crate::agent::{Content, StepUpdate, TextKind, ToolResult};
use crate::json::{self, Object};
use crate::opencode::{Failure, FailureKind, Finish};
use crate::work::todo::Phase;

pub const LOGIN_ADVICE: &str = "Run `claude` in a terminal, and use /login.";

#[derive(Default)]
pub struct ClaudeSteps {
    /// The name to show for the model. Without one, each reply gives its own.
    pub model: Option<String>,
    /// In US dollars. The agent gives a cost only for a whole turn, so the next step to end takes all of it.
    pub unreported_cost: f64,
    pub todos: Todos,
    step: Option<Step>,
    /// The tool calls of the step that have no result yet, by id.
    calls: HashMap<String, Call>,
}

struct Step {
    /// The id of its reply.
    id: String,
    /// The index of the block that comes next.
    index: usize,
    usage: Usage,
    /// `None` until the model has said why it stopped.
    finish: Option<Finish>,
    has_calls: bool,
    usage_reported: bool,
}

struct Call {
    tool: String,
    input: Object,
}

impl ClaudeSteps {
    /// The ids of the calls that are running.
    pub fn running_calls(&self) -> impl Iterator<Item = &String> {
        self.calls.keys()
    }

    pub fn stream(&mut self, event: StreamEvent, shown: &mut Vec<Content>) {
        if let StreamEvent::MessageStart { message } = &event {
            return self.start(message, shown);
        }
        let Some(step) = &mut self.step else { return };
        let update = match event {
            StreamEvent::ContentBlockStart { index, content_block } => {
                step.index = index;
                let Block::ToolUse { id, name, .. } = content_block else { return };
                StepUpdate::ToolAnnounced { id, card: tools::card_name(&name).to_owned() }
            }
            StreamEvent::ContentBlockDelta { index, delta: Delta::Text { text } } => {
                StepUpdate::Text { index, kind: TextKind::Answer, delta: text }
            }
            StreamEvent::ContentBlockDelta { index, delta: Delta::Thinking { thinking } }
                if !thinking.is_empty() =>
            {
                StepUpdate::Text { index, kind: TextKind::Reasoning, delta: thinking }
            }
            StreamEvent::MessageDelta { delta, usage } => {
                step.update(usage, delta.stop_reason.as_deref());
                // The last step of a turn waits for the turn's cost.
                if step.has_calls {
                    self.report_usage(shown);
                }
                return;
            }
            _ => return,
        };
        shown.push(Content::Step(update));
    }

    pub fn assistant(&mut self, frame: Assistant, shown: &mut Vec<Content>) {
        let Assistant { message, error, aborted, .. } = frame;
        if let Some(error) = error {
            return self.fail_request(model_failure(&error, &message.content.text()), shown);
        }
        if message.is_synthetic() {
            return self.command_output(&message.content.text(), shown);
        }
        if self.step.as_ref().is_none_or(|step| step.id != message.id) {
            self.start(&message, shown);
        }
        let Some(step) = &mut self.step else { return };
        step.update(message.usage, message.stop_reason.as_deref());
        for block in message.content.0 {
            let index = step.index;
            step.index = index.saturating_add(1);
            shown.push(Content::Step(match block {
                Block::Text { text } => StepUpdate::TextEnded { index, kind: TextKind::Answer, text },
                Block::Thinking { thinking: text } if !text.is_empty() => {
                    StepUpdate::TextEnded { index, kind: TextKind::Reasoning, text }
                }
                Block::ToolUse { id, name, input } => {
                    step.has_calls = true;
                    self.calls.insert(id.clone(), Call { tool: name.clone(), input: input.clone() });
                    let card = tools::card_name(&name).to_owned();
                    StepUpdate::ToolStarted { id, card, input: tools::card_input(&name, input) }
                }
                _ => continue,
            }));
        }
        if aborted {
            self.interrupt(shown);
        }
    }

    /// Shows the output of a slash command as an answer, which clients draw whole and as Markdown.
    pub fn command_output(&mut self, text: &str, shown: &mut Vec<Content>) {
        self.start(&Reply { model: "default".to_owned(), ..Reply::default() }, shown);
        shown.push(Content::Step(StepUpdate::TextEnded {
            index: 0,
            kind: TextKind::Answer,
            text: crate::log::clean(text).trim().to_owned(),
        }));
        self.close(shown);
    }

    /// Adds text to the answer of the step that is open.
    pub fn add_text(&mut self, text: &str, shown: &mut Vec<Content>) {
        if self.step.is_some() {
            // The model's own blocks may still be coming, so it takes an index that none of them can have.
            let (index, kind) = (usize::MAX, TextKind::Answer);
            shown.push(Content::Step(StepUpdate::TextEnded { index, kind, text: text.to_owned() }));
        }
    }

    /// Ends the calls whose results the frame has.
    pub fn tool_results(&mut self, frame: User, shown: &mut Vec<Content>) {
        for block in frame.message.content.0 {
            let Block::ToolResult { tool_use_id: id, content, is_error } = block else { continue };
            let Some(Call { tool, input }) = self.calls.remove(&id) else { continue };
            let mut result = ToolResult { text: content.text(), failed: is_error, ..ToolResult::default() };
            if !is_error {
                result.metadata = tools::metadata(&tool, &input, &frame.tool_use_result);
                if let Some(tasks) = self.todos.apply(&tool, &input, &frame.tool_use_result) {
                    // A todo card draws its input as the whole list.
                    result.input = Some(json::object(&json!({"todos": tasks})));
                    shown.push(Content::Todos(vec![Phase { name: "Tasks".to_owned(), tasks }]));
                }
            }
            shown.push(Content::Step(StepUpdate::ToolEnded { id, result }));
        }
    }

    /// A model call has failed, and the agent will repeat it.
    pub fn retry(&mut self, attempt: u32, delay: Duration, failure: Failure, shown: &mut Vec<Content>) {
        let error = failure.message.clone();
        self.fail_request(failure, shown);
        shown.push(Content::Step(StepUpdate::RetryScheduled { attempt, delay, error }));
    }

    pub fn interrupt(&mut self, shown: &mut Vec<Content>) {
        if self.step.take().is_some() {
            shown.push(Content::Step(StepUpdate::Failed(Failure::aborted("Step interrupted"))));
        }
    }

    /// Ends the step that is open, if any.
    pub fn close(&mut self, shown: &mut Vec<Content>) {
        self.report_usage(shown);
        self.calls.clear();
        if self.step.take().is_some() {
            shown.push(Content::Step(StepUpdate::Ended));
        }
    }

    fn start(&mut self, reply: &Reply, shown: &mut Vec<Content>) {
        self.close(shown);
        let model = self.model.clone().unwrap_or_else(|| reply.model.clone());
        shown.push(Content::Step(StepUpdate::Started { provider: PROVIDER.to_owned(), model }));
        self.step = Some(Step {
            id: reply.id.clone(),
            index: 0,
            usage: reply.usage,
            finish: None,
            has_calls: false,
            usage_reported: false,
        });
    }

    /// Fails the reply that is being written. A call that failed before any reply began gets a step of its own.
    fn fail_request(&mut self, failure: Failure, shown: &mut Vec<Content>) {
        if self.step.as_ref().is_none_or(|step| step.finish.is_some() || step.has_calls) {
            self.start(&Reply { model: "default".to_owned(), ..Reply::default() }, shown);
        }
        self.step = None;
        shown.push(Content::Step(StepUpdate::Failed(failure)));
    }

    fn report_usage(&mut self, shown: &mut Vec<Content>) {
        let Some(step) = self.step.as_mut().filter(|step| !step.usage_reported) else { return };
        step.usage_reported = true;
        let tokens = step.usage.tokens();
        let finish = if step.has_calls { Finish::ToolCalls } else { step.finish.unwrap_or(Finish::Stop) };
        let cost = std::mem::take(&mut self.unreported_cost);
        shown.push(Content::Step(StepUpdate::Usage { finish, cost, tokens }));
    }
}

impl Step {
    fn update(&mut self, newer: Usage, stop_reason: Option<&str>) {
        let older = self.usage;
        self.usage = Usage {
            input_tokens: newer.input_tokens.or(older.input_tokens),
            output_tokens: newer.output_tokens.or(older.output_tokens),
            cache_read_input_tokens: newer.cache_read_input_tokens.or(older.cache_read_input_tokens),
            cache_creation_input_tokens: newer
                .cache_creation_input_tokens
                .or(older.cache_creation_input_tokens),
        };
        match stop_reason {
            Some("max_tokens") => self.finish = Some(Finish::Length),
            Some(_) => self.finish = Some(Finish::Stop),
            None => {}
        }
    }
}

/// `error` is the agent's name for the kind of failure.
pub fn model_failure(error: &str, text: &str) -> Failure {
    // The agent's own advice is /login, which works only in its terminal.
    if error == "authentication_failed" {
        return Failure::new(
            FailureKind::Provider,
            format!("Claude Code could not log in ({text}). {LOGIN_ADVICE}"),
        );
    }
    Failure::new(FailureKind::Provider, text)
}
