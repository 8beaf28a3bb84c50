//! Turns an agent's step updates into OpenCode's steps, parts and cards.

use std::collections::BTreeMap;

use super::cards::{Link, OwnCard};
use super::{ShellLink, SubagentCard, Transcript, parts};
use crate::agent::{StepUpdate, TextKind, ToolResult};
use crate::json::{self, Object};
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{
    CardState, Content, Failure, FailureKind, Finish, ModelRef, Prose, Retry, SessionEvent, StepEvent, Tokens,
};

/// What is known of the open assistant message besides its content.
#[derive(Clone, Default)]
pub struct Steps {
    /// The streamed parts, by the agent's index.
    blocks: BTreeMap<usize, Block>,
    /// The cards that stand for a shell or a subagent, by call id.
    links: BTreeMap<String, Link>,
    finish: Option<Finish>,
    cost: f64,
    tokens: Tokens,
}

#[derive(Clone, Copy)]
struct Block {
    part: Prose,
    ended: bool,
}

impl Steps {
    /// `interrupted` says that the person has interrupted the turn, which is then why a tool fails.
    pub fn apply(&mut self, transcript: &mut Transcript, update: StepUpdate, interrupted: bool) {
        let needs_step = matches!(
            update,
            StepUpdate::Text { .. }
                | StepUpdate::TextEnded { .. }
                | StepUpdate::ToolAnnounced { .. }
                | StepUpdate::ToolStarted { .. }
        );
        if needs_step && transcript.open_message().is_none() {
            self.start(transcript, session_model(transcript));
        }
        match update {
            StepUpdate::Started { provider, model: id } => {
                let chosen = transcript.record().info.model.as_ref().filter(|chosen| chosen.id == id);
                let variant = chosen.and_then(|chosen| chosen.variant.clone());
                self.start(transcript, ModelRef { id, provider, variant });
            }
            StepUpdate::Text { index, kind, delta } => {
                if let Some(part) = self.open_block(transcript, index, kind) {
                    transcript.emit_step(StepEvent::ProseDelta { part, delta });
                }
            }
            StepUpdate::TextEnded { index, text, .. }
                if text.is_empty() && !self.blocks.contains_key(&index) => {}
            StepUpdate::TextEnded { index, kind, text } => {
                if let Some(part) = self.open_block(transcript, index, kind) {
                    transcript.emit_step(StepEvent::ProseEnded { part, text });
                    self.blocks.insert(index, Block { part, ended: true });
                }
            }
            StepUpdate::ToolAnnounced { id, card } => announce_card(transcript, &id, card),
            StepUpdate::ToolStarted { id, card, input } => start_card(transcript, &id, card, input),
            StepUpdate::ToolUpdated { id, output } => self.show_progress(transcript, id, Some(output)),
            StepUpdate::ToolEnded { id, result } => self.end_card(transcript, id, result, interrupted),
            StepUpdate::Usage { finish, cost, tokens } => {
                if self.finish.replace(finish).is_none() {
                    transcript.emit_step(StepEvent::Streamed {});
                }
                self.cost = cost;
                self.tokens = tokens;
            }
            StepUpdate::Failed(failure) => {
                if failure.is_aborted() && self.finish.is_none() {
                    self.close_blocks(transcript);
                    transcript.emit_step(StepEvent::Streamed {});
                }
                self.fail(transcript, &failure);
            }
            StepUpdate::RetryScheduled { attempt, delay, error } => {
                if let Some(message) = transcript.failed_step().cloned() {
                    let at = transcript.now().saturating_add(delay.as_millis().try_into().unwrap_or(0));
                    let retry = Retry { attempt, at, error: Failure::new(FailureKind::Provider, error) };
                    transcript.emit(SessionEvent::Step { message, event: StepEvent::RetryScheduled(retry) });
                }
            }
            StepUpdate::Ended => self.end(transcript),
        }
    }

    /// Ends the open step, if there is one.
    pub fn end(&mut self, transcript: &mut Transcript) {
        self.close_parts(transcript, &Failure::aborted("The tool gave no result"));
        let Self { finish, cost, tokens, .. } = std::mem::take(self);
        transcript.emit_step(StepEvent::Ended { finish: finish.unwrap_or(Finish::Stop), cost, tokens });
        transcript.add_usage(cost, tokens);
    }

    /// Fails the open step, if there is one.
    pub fn fail(&mut self, transcript: &mut Transcript, failure: &Failure) {
        self.close_parts(transcript, failure);
        *self = Self::default();
        transcript.emit_step(StepEvent::Failed { error: failure.clone() });
    }

    /// Adds a step that has nothing but its failure.
    pub fn add_failed_step(&mut self, transcript: &mut Transcript, failure: &Failure) {
        self.start(transcript, session_model(transcript));
        self.fail(transcript, failure);
    }

    /// Gives the work a card: that of the running call which started it, or else one of its own.
    pub fn show_work(&mut self, transcript: &mut Transcript, shell: ShellLink) {
        self.show(transcript, Link::Shell(shell));
    }

    /// The same for a new subagent. Of any other it notes the state, if its call is still running.
    pub fn show_subagent(&mut self, transcript: &mut Transcript, subagent: SubagentCard) {
        let is_new = subagent.is_new;
        let new = Link::Subagent(subagent);
        if is_new {
            self.show(transcript, new);
        } else if let Some(link) = self.links.values_mut().find(|link| link.is_for_the_same_thing(&new)) {
            *link = new;
        }
    }

    fn start(&mut self, transcript: &mut Transcript, model: ModelRef) {
        self.end(transcript);
        let agent = transcript.record().info.agent.as_deref().unwrap_or(AGENT_ID).to_owned();
        let event = StepEvent::Started {
            agent,
            model,
            started: transcript.now(),
            snapshot: transcript.snapshot.clone(),
        };
        transcript.emit(SessionEvent::Step { message: transcript.new_id().message_id(), event });
    }

    /// The part at this index, started if it is new. `None` once it has ended.
    fn open_block(&mut self, transcript: &mut Transcript, index: usize, kind: TextKind) -> Option<Prose> {
        if let Some(block) = self.blocks.get(&index) {
            return (!block.ended).then_some(block.part);
        }
        let reasoning = kind == TextKind::Reasoning;
        let ordinal = self.blocks.values().filter(|block| block.part.reasoning == reasoning).count();
        let part = Prose { reasoning, ordinal };
        self.blocks.insert(index, Block { part, ended: false });
        transcript.emit_step(StepEvent::ProseStarted { part });
        Some(part)
    }

    fn show(&mut self, transcript: &mut Transcript, link: Link) {
        let linked =
            self.links.iter().find(|(_, known)| known.is_for_the_same_thing(&link)).map(|(call, _)| call);
        let free = transcript.open_cards().find(|card| !self.links.contains_key(&card.id) && link.fits(card));
        match linked.or(free.map(|card| &card.id)).cloned() {
            Some(call) => {
                self.links.insert(call.clone(), link);
                self.show_progress(transcript, call, None);
            }
            None => self.add_own_card(transcript, &link),
        }
    }

    fn add_own_card(&mut self, transcript: &mut Transcript, link: &Link) {
        let Some(OwnCard { id, name, input, text }) = link.own_card() else { return };
        let needs_step = transcript.open_message().is_none();
        if needs_step {
            self.start(transcript, session_model(transcript));
        }
        start_card(transcript, &id, name.to_owned(), input);
        let content = vec![Content::Text { text }];
        transcript.emit_step(StepEvent::ToolSucceeded {
            id,
            content,
            metadata: link.final_metadata(),
            executed: false,
        });
        if needs_step {
            self.end(transcript);
        }
    }

    fn show_progress(&self, transcript: &mut Transcript, id: String, output: Option<String>) {
        if transcript.open_cards().any(|card| card.id == id) {
            let mut metadata = self.links.get(&id).map(Link::running_metadata).unwrap_or_default();
            metadata.extend(output.map(|output| ("output".to_owned(), output.into())));
            transcript.emit_step(StepEvent::ToolProgress { id, metadata });
        }
    }

    fn end_card(&mut self, transcript: &mut Transcript, id: String, result: ToolResult, interrupted: bool) {
        if !transcript
            .open_cards()
            .any(|card| card.id == id && matches!(card.state, CardState::Running { .. }))
        {
            return;
        }
        let ToolResult { text, failed, mut metadata, input } = result;
        if failed || self.links.get(&id).is_some_and(Link::has_failed) {
            let failure =
                if interrupted { Failure::aborted(text) } else { Failure::new(FailureKind::Tool, text) };
            return self.fail_card(transcript, id, failure);
        }
        if let Some(link) = self.links.remove(&id) {
            metadata.extend(link.final_metadata());
        }
        if let Some(input) = input {
            transcript.emit_step(StepEvent::ToolCalled { id: id.clone(), input, executed: false });
        }
        let content = vec![Content::Text { text }];
        transcript.emit_step(StepEvent::ToolSucceeded { id, content, metadata, executed: false });
    }

    fn fail_card(&mut self, transcript: &mut Transcript, id: String, error: Failure) {
        let link = self.links.remove(&id);
        let metadata = match &link {
            Some(link @ Link::Subagent(_)) => link.running_metadata(),
            _ => Object::new(),
        };
        transcript.emit_step(StepEvent::ToolFailed { id, error, metadata, executed: false });
        // Only a card that succeeded can carry the marker, so work that goes on needs another card.
        if let Some(link @ Link::Shell(_)) = &link {
            self.add_own_card(transcript, link);
        }
    }

    fn close_blocks(&mut self, transcript: &mut Transcript) {
        for block in self.blocks.values_mut().filter(|block| !block.ended) {
            block.ended = true;
            let text = transcript.open_message().map_or("", |open| parts::text(open, block.part)).to_owned();
            transcript.emit_step(StepEvent::ProseEnded { part: block.part, text });
        }
    }

    /// Ends the parts and cards that are still open.
    fn close_parts(&mut self, transcript: &mut Transcript, failure: &Failure) {
        self.close_blocks(transcript);
        let open: Vec<_> = transcript.open_cards().map(|card| card.id.clone()).collect();
        for id in open {
            self.fail_card(transcript, id, failure.clone());
        }
    }
}

fn session_model(transcript: &Transcript) -> ModelRef {
    let unknown = || ModelRef { id: "unknown".to_owned(), provider: "backroom".to_owned(), variant: None };
    transcript.record().info.model.clone().unwrap_or_else(unknown)
}

fn announce_card(transcript: &mut Transcript, id: &str, name: String) {
    if transcript.open_cards().all(|card| card.id != id) {
        transcript.emit_step(StepEvent::InputStarted { id: id.to_owned(), name });
    }
}

fn start_card(transcript: &mut Transcript, id: &str, name: String, input: Object) {
    announce_card(transcript, id, name);
    transcript.emit_step(StepEvent::InputEnded { id: id.to_owned(), text: json::encode(&input) });
    transcript.emit_step(StepEvent::ToolCalled { id: id.to_owned(), input, executed: false });
}
