//! Turns the agent's replies and tool calls into OpenCode's steps, parts and cards.

use std::collections::BTreeMap;

use super::cards::Link;
use super::history::prose;
use super::tools;
use super::transcript::Transcript;
use crate::agent::pi::wire::{Block, Delta, Event, Message, Reply, StopReason, ToolCall, ToolResult};
use crate::json::{self, Object};
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{
    Cache, Card, CardState, Content, Failure, Finish, MessageId, ModelRef, Prose, Retry, SessionEvent,
    StepEvent, Tokens,
};
use crate::util::tail;

/// How much of a running tool's output its card shows.
const LIVE_OUTPUT_BYTES: usize = 16 << 10;

/// What is known of the open assistant message besides its content.
pub struct Step {
    /// The streamed parts by the agent's index, and whether each has ended.
    parts: BTreeMap<usize, (Prose, bool)>,
    /// The cards that stand for a shell, by call id.
    pub links: BTreeMap<String, Link>,
    finish: Finish,
    cost: f64,
    tokens: Tokens,
}

impl Transcript {
    pub(super) fn hear_step(&mut self, event: &Event) {
        match event {
            Event::MessageStart { message: Message::Assistant(reply) } => self.start_reply(reply),
            Event::MessageUpdate { assistant_message_event: delta } if self.step.is_some() => {
                self.stream(delta)
            }
            Event::MessageEnd { message: Message::Assistant(reply) } => self.complete_reply(reply),
            Event::ToolExecutionUpdate { tool_call_id, partial_result } => {
                self.show_progress(tool_call_id, Some(partial_result));
            }
            Event::ToolExecutionEnd { tool_call_id, result, is_error, .. } => {
                self.settle_card(tool_call_id, result, *is_error || result.is_error);
            }
            Event::AutoRetryStart { attempt, delay_ms, error_message } => {
                let (at, error) =
                    (self.now.saturating_add(*delay_ms as _), Failure::new("provider", error_message));
                if let Some(message) = self.history.failed.as_ref().map(|failed| failed.id.clone()) {
                    self.emit(SessionEvent::Step {
                        message,
                        event: StepEvent::RetryScheduled(Retry { attempt: *attempt, at, error }),
                    });
                }
            }
            Event::TurnEnd => self.end_step(),
            _ => {}
        }
    }

    pub(super) fn emit_step(&mut self, event: StepEvent) {
        if let Some(message) = self.record().open_message.clone() {
            self.emit(SessionEvent::Step { message, event });
        }
    }

    pub(super) fn start_step(&mut self, model: ModelRef) {
        self.end_step();
        let event = StepEvent::Started { agent: AGENT_ID.to_owned(), model, started: self.now };
        self.emit(SessionEvent::Step { message: MessageId::mint(), event });
        let (parts, links) = Default::default();
        self.step = Some(Step { parts, links, finish: Finish::Stop, cost: 0.0, tokens: Tokens::default() });
    }

    pub(super) fn end_step(&mut self) {
        self.close_parts(&Failure::new("aborted", "The tool gave no result"));
        let Some(Step { finish, cost, tokens, .. }) = self.step.take() else { return };
        self.emit_step(StepEvent::Ended { finish, cost, tokens });
        if cost > 0.0 || tokens != Tokens::default() {
            let info = &self.record().info;
            self.emit(SessionEvent::UsageUpdated {
                cost: info.cost + cost,
                tokens: info.tokens.plus(tokens),
            });
        }
    }

    pub(super) fn fail_step(&mut self, failure: &Failure) {
        self.close_parts(failure);
        self.step = None;
        self.emit_step(StepEvent::Failed { error: failure.clone() });
    }

    pub(super) fn open_cards(&self) -> impl Iterator<Item = &Card> {
        self.history.open.iter().flat_map(|open| open.cards()).filter(|card| !card.state.is_settled())
    }

    pub(super) fn add_card(&mut self, id: &str, name: String, input: Object) {
        if self.open_cards().all(|card| card.id != id) {
            self.emit_step(StepEvent::InputStarted { id: id.to_owned(), name });
        }
        self.emit_step(StepEvent::InputEnded { id: id.to_owned(), text: json::encode(&input) });
        self.emit_step(StepEvent::ToolCalled { id: id.to_owned(), input, executed: false });
    }

    pub(super) fn show_progress(&mut self, call: &str, so_far: Option<&ToolResult>) {
        if self.open_cards().any(|card| card.id == call) {
            let shell = self.step.as_ref().and_then(|step| step.links.get(call)).map(|link| &link.shell);
            let child = so_far.and_then(|result| tools::child_of(&self.record().info.id, &result.details));
            let text = so_far.map(|result| result.content.text());
            let output = text.as_deref().map(|text| tail(text, LIVE_OUTPUT_BYTES));
            let metadata = json::object(&tools::Progress { shell, child, output });
            self.emit_step(StepEvent::ToolProgress { id: call.to_owned(), metadata });
        }
    }

    fn start_reply(&mut self, reply: &Reply) {
        let chosen = self.record().info.model.as_ref().filter(|chosen| chosen.id == reply.model);
        let variant = chosen.and_then(|chosen| chosen.variant.clone());
        self.start_step(ModelRef { id: reply.model.clone(), provider: reply.provider.clone(), variant });
    }

    fn stream(&mut self, delta: &Delta) {
        let reasoning = matches!(delta, Delta::Thinking { .. } | Delta::ThinkingEnd { .. });
        match delta {
            Delta::Text { content_index, delta } | Delta::Thinking { content_index, delta } => {
                if let Some(part) = self.open_part(*content_index, reasoning) {
                    self.emit_step(StepEvent::ProseDelta { part, delta: delta.clone() });
                }
            }
            Delta::TextEnd { content_index, content } | Delta::ThinkingEnd { content_index, content } => {
                self.end_part(*content_index, reasoning, content);
            }
            Delta::ToolcallStart { id: Some(id), tool_name: Some(name) }
                if !id.is_empty() && !name.is_empty() =>
            {
                self.emit_step(StepEvent::InputStarted {
                    id: id.clone(),
                    name: tools::card_name(name).to_owned(),
                });
            }
            Delta::ToolcallStart { .. } | Delta::Other => {}
        }
    }

    /// The part at this index, started if it is new. `None` once it has ended.
    fn open_part(&mut self, index: usize, reasoning: bool) -> Option<Prose> {
        let parts = &mut self.step.as_mut()?.parts;
        if let Some(&(part, ended)) = parts.get(&index) {
            return (!ended).then_some(part);
        }
        let part = Prose {
            reasoning,
            ordinal: parts.values().filter(|(part, _)| part.reasoning == reasoning).count(),
        };
        parts.insert(index, (part, false));
        self.emit_step(StepEvent::ProseStarted { part });
        Some(part)
    }

    fn end_part(&mut self, index: usize, reasoning: bool, text: &str) -> Option<()> {
        if text.is_empty() && !self.step.as_ref()?.parts.contains_key(&index) {
            return None;
        }
        let part = self.open_part(index, reasoning)?;
        self.emit_step(StepEvent::ProseEnded { part, text: text.to_owned() });
        self.step.as_mut()?.parts.insert(index, (part, true)).map(drop)
    }

    /// The whole reply has come. It fills in whatever was not streamed.
    fn complete_reply(&mut self, reply: &Reply) {
        if self.history.open.as_ref().is_none_or(|open| open.time.streamed.is_some()) {
            self.start_reply(reply);
        }
        let failure = match reply.stop_reason {
            StopReason::Aborted => Some(Failure::new("aborted", "Step interrupted")),
            StopReason::Error => {
                Some(Failure::new("provider", reply.error_message.as_deref().unwrap_or("The model failed")))
            }
            StopReason::Stop | StopReason::Length | StopReason::ToolUse => None,
        };
        for (index, block) in reply.content.iter().enumerate() {
            match block {
                Block::Text { text } => drop(self.end_part(index, false, text)),
                Block::Thinking { thinking } => drop(self.end_part(index, true, thinking)),
                Block::ToolCall(ToolCall { id, name, arguments }) if failure.is_none() => {
                    self.add_card(
                        id,
                        tools::card_name(name).to_owned(),
                        tools::card_input(name, arguments.clone()),
                    );
                }
                Block::ToolCall(_) | Block::Image { .. } | Block::Other => {}
            }
        }
        if reply.stop_reason != StopReason::Error {
            self.emit_step(StepEvent::Streamed {});
        }
        if let Some(failure) = &failure {
            self.fail_step(failure);
        } else if let Some(step) = &mut self.step {
            let usage = &reply.usage;
            let cache = Cache { read: usage.cache_read, write: usage.cache_write };
            step.tokens =
                Tokens { input: usage.input, output: usage.output, reasoning: usage.reasoning, cache };
            step.cost = usage.cost.total;
            step.finish = match reply.stop_reason {
                StopReason::ToolUse => Finish::ToolCalls,
                StopReason::Length => Finish::Length,
                _ => Finish::Stop,
            };
        }
        self.set_failure(failure);
    }

    fn settle_card(&mut self, call: &str, result: &ToolResult, failed: bool) {
        let Some(Card { name, state: CardState::Running { input, .. }, .. }) =
            self.open_cards().find(|card| card.id == call).cloned()
        else {
            return;
        };
        let text = result.content.text();
        if failed {
            return self
                .fail_card(call, Failure::new(if self.is_interrupted() { "aborted" } else { "tool" }, text));
        }
        let link = self.step.as_mut().and_then(|step| step.links.remove(call));
        let marker = link.and_then(|link| link.marker());
        let metadata =
            marker.unwrap_or_else(|| tools::finished(&self.record().info.id, &name, &input, &result.details));
        if let Some(input) = tools::revised_input(&name, &result.details) {
            self.emit_step(StepEvent::ToolCalled { id: call.to_owned(), input, executed: false });
        }
        let content = vec![Content::Text { text }];
        self.emit_step(StepEvent::ToolSucceeded { id: call.to_owned(), content, metadata, executed: false });
    }

    fn fail_card(&mut self, call: &str, error: Failure) {
        self.emit_step(StepEvent::ToolFailed {
            id: call.to_owned(),
            error,
            metadata: Object::new(),
            executed: false,
        });
        // Only a card that succeeded can carry the marker, so work that lives on needs another.
        if let Some(link) = self.step.as_mut().and_then(|step| step.links.remove(call)) {
            self.add_own_card(&link);
        }
    }

    /// Ends the parts and cards that are still open.
    fn close_parts(&mut self, failure: &Failure) {
        let unfinished: Vec<_> = self.step.iter().flat_map(|step| step.parts.clone()).collect();
        for (index, (part, _)) in unfinished {
            let text =
                self.history.open.as_mut().and_then(|open| prose(open, part)).cloned().unwrap_or_default();
            self.end_part(index, part.reasoning, &text);
        }
        let open: Vec<_> = self.open_cards().map(|card| card.id.clone()).collect();
        open.iter().for_each(|call| self.fail_card(call, failure.clone()));
    }
}
