//! The state of one thread. It makes no calls and has no clock.

use super::item::{self, Body, Command, Item, split_shell};
use super::steps::{CodexSteps, failure_of};
use super::wire::{Event, HookRun, Problem, Turn, TurnStatus};
use super::work::{CommandEvent, CommandId, CommandNews, CommandStart};
use crate::agent::{Content, TextKind, TurnEnding};
use crate::opencode::{Failure, FailureKind, Payload};

pub struct Thread {
    pub id: String,
    pub steps: CodexSteps,
    /// The id of the turn that is running.
    pub turn: Option<String>,
    /// Why we are interrupting that turn, or the one that is about to start.
    pub interrupt: Option<Interrupt>,
    pub is_subagent: bool,
    /// The last turn that we stopped. A command that it had just started is reported after its end.
    stopped_turn: Option<String>,
    /// Why a hook kept a prompt from the model, while that is the last thing that happened in the turn.
    blocked: Option<String>,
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
    },
    /// A message has entered the context.
    Entered {
        client_id: Option<String>,
        payload: Payload,
    },
}

impl Thread {
    pub fn new(id: &str, model: &str, is_subagent: bool) -> Self {
        let steps = CodexSteps::new(model);
        Self {
            id: id.to_owned(),
            steps,
            turn: None,
            interrupt: None,
            is_subagent,
            stopped_turn: None,
            blocked: None,
        }
    }

    pub fn on_event(
        &mut self,
        turn: Option<&str>,
        event: Event,
        commands: &mut Vec<CommandNews>,
    ) -> Option<Milestone> {
        if matches!(event, Event::TurnStarted(_) | Event::ItemStarted(_)) {
            self.blocked = None;
        }
        match event {
            Event::TurnStarted(turn) => {
                self.turn = Some(turn.id);
                return Some(Milestone::TurnStarted);
            }
            Event::TurnCompleted(turn) => return Some(self.end_turn(turn, commands)),
            Event::ItemStarted(Item { id, body: Body::CommandExecution(command) }) => {
                commands.push(self.news_of(id, CommandEvent::Started(self.describe(command))));
                if turn.is_some() && turn == self.stopped_turn.as_deref() {
                    commands.push(CommandNews::Abandoned(self.id.clone()));
                    self.steps.interrupt();
                }
            }
            Event::ItemCompleted(Item { body: Body::UserMessage { client_id, content }, .. }) => {
                self.end_step(commands);
                return Some(Milestone::Entered { client_id, payload: item::payload_of(&content) });
            }
            Event::ItemCompleted(item) => {
                self.steps.complete_item(&item);
                if let Body::CommandExecution(Command { exit_code: exit, aggregated_output, .. }) = item.body
                {
                    let output = aggregated_output.unwrap_or_default();
                    commands.push(self.news_of(item.id, CommandEvent::Ended { exit, output }));
                }
            }
            Event::AnswerDelta(delta) => self.steps.add_text(TextKind::Answer, delta),
            Event::ReasoningDelta(delta) => self.steps.add_text(TextKind::Reasoning, delta),
            Event::OutputDelta(delta) => {
                self.steps.add_output(&delta);
                commands.push(self.news_of(delta.item_id, CommandEvent::Output(delta.delta)));
            }
            Event::Typed(typed) => self.steps.add_typing(typed),
            Event::Usage(usage) => {
                if let Some(tokens) = self.steps.count(&usage)
                    && self.turn.is_some()
                {
                    self.steps.add_usage(tokens);
                    self.end_step(commands);
                }
            }
            Event::Plan(plan) => self.steps.set_plan(plan),
            Event::Retry(problem) => {
                commands.push(CommandNews::Released(self.id.clone()));
                self.steps.retry(problem);
            }
            Event::Warning(text) => self.steps.show(Content::notice(&text)),
            Event::HookCompleted(hook) => self.on_hook(hook),
            Event::Named(name) => self.steps.show(Content::Title(name)),
            Event::ItemStarted(_) | Event::RequestResolved(_) => {}
        }
        None
    }

    fn on_hook(&mut self, HookRun { event_name, status, entries }: HookRun) {
        let words: Vec<_> =
            entries.into_iter().filter(|entry| entry.kind != "context").map(|entry| entry.text).collect();
        let blocks_prompt = event_name == "userPromptSubmit" && matches!(&*status, "blocked" | "stopped");
        if blocks_prompt {
            let reason = format!("A hook blocked the prompt. {}", words.join("\n"));
            self.steps.show(Content::notice(&reason));
            self.blocked = Some(reason);
        } else if !words.is_empty() {
            self.steps.show(Content::notice(&format!("The hook {event_name} says: {}", words.join("\n"))));
        }
    }

    /// Codex also ends the step when it is interrupted, and the commands must not be released then.
    fn end_step(&mut self, commands: &mut Vec<CommandNews>) {
        if self.interrupt != Some(Interrupt::Stop) {
            commands.push(CommandNews::Released(self.id.clone()));
            self.steps.end_step();
        }
    }

    fn end_turn(&mut self, turn: Turn, commands: &mut Vec<CommandNews>) -> Milestone {
        self.turn = None;
        let interrupt = self.interrupt.take();
        if interrupt == Some(Interrupt::Stop) {
            self.stopped_turn = Some(turn.id.clone());
            commands.push(CommandNews::Abandoned(self.id.clone()));
        } else {
            commands.push(CommandNews::Released(self.id.clone()));
        }
        let ending = match turn.status {
            TurnStatus::Completed => match self.blocked.take() {
                Some(reason) => TurnEnding::Failed(Failure::new(FailureKind::Agent, reason)),
                None => TurnEnding::Completed,
            },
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
        Milestone::TurnEnded { turn: turn.id, ending, interrupt }
    }

    fn news_of(&self, item: String, event: CommandEvent) -> CommandNews {
        CommandNews::Of(CommandId { thread: self.id.clone(), item }, event)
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
