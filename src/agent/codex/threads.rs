//! The state of a session's thread and of its subagents' threads. It makes no calls and has no clock.

use futures_util::future::BoxFuture;

use super::item::{self, Body, Command, Item, split_shell};
use super::steps::{Steps, failure_of};
use super::subagents::Subagents;
use super::wire::{Event, Problem, Turn, TurnStatus};
use super::work::{CommandEvent, CommandId, CommandStart, WorkSource};
use crate::agent::{AgentEvent, Content, TextKind, TurnEnding};
use crate::opencode::Payload;

pub struct Threads {
    pub root: Thread,
    pub subagents: Subagents,
}

pub struct Thread {
    pub id: String,
    pub steps: Steps,
    /// The id of the turn that is running.
    pub turn: Option<String>,
    /// Why we are interrupting that turn, or the one that is about to start.
    pub interrupt: Option<Interrupt>,
    is_subagent: bool,
    /// The last turn that we stopped. A command that it had just started is reported after its end.
    stopped_turn: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interrupt {
    /// The commands that the model is waiting for are ended too.
    Stop,
    /// They run on. Codex has no other way to make its model stop waiting.
    MoveToBackground,
}

/// An event that concerns more than what a thread shows.
pub enum Milestone {
    TurnStarted,
    TurnEnded {
        turn: String,
        ending: TurnEnding,
        interrupt: Option<Interrupt>,
        /// Says when the commands that ended with the turn are gone.
        stopped: Option<BoxFuture<'static, ()>>,
    },
    /// A message has entered the context.
    Entered {
        client_id: Option<String>,
        payload: Payload,
    },
}

impl Threads {
    pub fn new(id: &str, model: &str) -> Self {
        Self { root: Thread::new(id, model, false), subagents: Subagents::default() }
    }

    pub fn get(&mut self, id: &str) -> Option<&mut Thread> {
        if id == self.root.id { Some(&mut self.root) } else { self.subagents.thread(id) }
    }

    pub fn on_event(
        &mut self,
        id: &str,
        turn: Option<&str>,
        event: Event,
        source: &mut dyn WorkSource,
        events: &mut Vec<AgentEvent>,
    ) -> Option<Milestone> {
        let is_root = id == self.root.id;
        if !is_root && matches!(event, Event::TurnStarted(_)) {
            self.subagents.ensure_known(id, &self.root, events);
        }
        // The call's card must be open when its subagent is announced, and still open if the call is over.
        if let Event::ItemStarted(item) = &event {
            self.get(id)?.steps.start_item(item);
            self.flush(id, events);
        }
        if let Event::ItemStarted(item) | Event::ItemCompleted(item) = &event {
            self.subagents.observe(id, item, &self.root, events);
        }
        let milestone = self.get(id)?.on_event(turn, event, source);
        self.flush(id, events);
        if !is_root && let Some(milestone) = &milestone {
            self.subagents.follow(id, milestone, events);
        }
        milestone
    }

    /// Hands over what a thread has to show.
    pub fn flush(&mut self, id: &str, events: &mut Vec<AgentEvent>) {
        let Some(thread) = self.get(id) else { return };
        for content in thread.steps.take() {
            events.push(if thread.is_subagent {
                AgentEvent::SubagentContent { id: id.to_owned(), content }
            } else {
                AgentEvent::Content(content)
            });
        }
    }
}

impl Thread {
    pub fn new(id: &str, model: &str, is_subagent: bool) -> Self {
        let steps = Steps::new(model);
        Self { id: id.to_owned(), steps, turn: None, interrupt: None, is_subagent, stopped_turn: None }
    }

    fn on_event(
        &mut self,
        turn: Option<&str>,
        event: Event,
        source: &mut dyn WorkSource,
    ) -> Option<Milestone> {
        match event {
            Event::TurnStarted(turn) => {
                self.turn = Some(turn.id);
                return Some(Milestone::TurnStarted);
            }
            Event::TurnCompleted(turn) => return Some(self.end_turn(turn, source)),
            Event::ItemStarted(Item { id, body: Body::CommandExecution(command) }) => {
                source.observe(&self.command_id(id), CommandEvent::Started(self.describe(command)));
                if turn.is_some() && turn == self.stopped_turn.as_deref() {
                    drop(source.stop_foreground(&self.id));
                    self.steps.interrupt();
                }
            }
            Event::ItemCompleted(Item { body: Body::UserMessage { client_id, content }, .. }) => {
                self.end_step(source);
                return Some(Milestone::Entered { client_id, payload: item::payload_of(&content) });
            }
            Event::ItemCompleted(item) => {
                self.steps.complete_item(&item);
                if let Body::CommandExecution(Command { exit_code: exit, aggregated_output, .. }) = item.body
                {
                    let output = aggregated_output.unwrap_or_default();
                    source.observe(&self.command_id(item.id), CommandEvent::Ended { exit, output });
                }
            }
            Event::AnswerDelta(delta) => self.steps.add_text(TextKind::Answer, delta),
            Event::ReasoningDelta(delta) => self.steps.add_text(TextKind::Reasoning, delta),
            Event::OutputDelta(delta) => {
                self.steps.add_output(&delta);
                source.observe(&self.command_id(delta.item_id), CommandEvent::Output(delta.delta));
            }
            Event::Typed(typed) => self.steps.add_typing(typed),
            Event::Usage(usage) => {
                if let Some(tokens) = self.steps.count(&usage)
                    && self.turn.is_some()
                {
                    self.steps.add_usage(tokens);
                    self.end_step(source);
                }
            }
            Event::Plan(plan) => self.steps.set_plan(plan),
            Event::Retry(problem) => {
                source.release(&self.id);
                self.steps.retry(problem);
            }
            Event::Warning(text) => self.steps.show(Content::Notice { title: text.clone(), text }),
            Event::ItemStarted(_) | Event::RequestResolved(_) => {}
        }
        None
    }

    /// Codex also ends the step when it is interrupted, and the commands must not be released then.
    fn end_step(&mut self, source: &mut dyn WorkSource) {
        if self.interrupt != Some(Interrupt::Stop) {
            source.release(&self.id);
            self.steps.end_step();
        }
    }

    fn end_turn(&mut self, turn: Turn, source: &mut dyn WorkSource) -> Milestone {
        self.turn = None;
        let interrupt = self.interrupt.take();
        let mut stopped = None;
        if interrupt == Some(Interrupt::Stop) {
            self.stopped_turn = Some(turn.id.clone());
            stopped = Some(source.stop_foreground(&self.id));
        } else {
            source.release(&self.id);
        }
        let ending = match turn.status {
            TurnStatus::Completed => TurnEnding::Completed,
            TurnStatus::Interrupted => TurnEnding::Interrupted,
            TurnStatus::Other => {
                let unexplained = || Problem { message: "The turn failed".to_owned(), ..Problem::default() };
                TurnEnding::Failed(failure_of(turn.error.unwrap_or_else(unexplained)))
            }
        };
        match &ending {
            TurnEnding::Failed(failure) => self.steps.fail(failure.clone()),
            TurnEnding::Interrupted if interrupt != Some(Interrupt::MoveToBackground) => {
                self.steps.interrupt()
            }
            _ => self.steps.end_step(),
        }
        Milestone::TurnEnded { turn: turn.id, ending, interrupt, stopped }
    }

    fn command_id(&self, item: String) -> CommandId {
        CommandId { thread: self.id.clone(), item }
    }

    fn describe(&self, command: Command) -> CommandStart {
        let (shell, script) = split_shell(&command.command);
        CommandStart {
            command: script,
            shell,
            cwd: command.cwd,
            process: command.process_id,
            in_subagent: self.is_subagent,
        }
    }
}
