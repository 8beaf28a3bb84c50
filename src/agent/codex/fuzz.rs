//! Runs the decoders on any input, for the fuzzers and for the tests.

use std::collections::HashSet;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::asked::Asked;
use super::dialogs;
use super::history::replay::Replay;
use super::threads::{Milestone, Threads};
use super::wire::Frame;
use super::work::{CommandEvent, CommandId, WorkSource};
use crate::agent::{AgentEvent, Answer, Content, StepUpdate};
use crate::json;
use crate::opencode::Decision;
use crate::work::Outcome;

/// No line of Codex's output causes a panic, or an event about something that was not announced.
pub fn frames(data: &[u8]) {
    let mut playback = Playback::default();
    for line in data.split(|&byte| byte == b'\n') {
        playback.add_line(line);
    }
    let mut subagents = HashSet::new();
    let mut contents = Vec::new();
    for event in playback.events {
        match event {
            AgentEvent::Subagent(subagent) => {
                assert!(subagent.parent.is_none_or(|parent| subagents.contains(&parent)));
                subagents.insert(subagent.id);
            }
            AgentEvent::SubagentContent { id, .. } => assert!(subagents.contains(&id)),
            AgentEvent::Content(content) => contents.push(content),
            _ => {}
        }
    }
    check_cards(contents);
}

/// The same for the lines of a session file.
pub fn session_file(data: &[u8]) {
    let mut replay = Replay::default();
    for line in data.split(|&byte| byte == b'\n') {
        replay.add_line(line);
    }
    check_cards(replay.entries.into_iter().map(|entry| entry.content));
}

/// Only a card that is open gets output or a result.
fn check_cards(contents: impl IntoIterator<Item = Content>) {
    let mut open = HashSet::new();
    for content in contents {
        match content {
            Content::Step(StepUpdate::Started { .. }) => open.clear(),
            Content::Step(StepUpdate::ToolStarted { id, .. }) => assert!(open.insert(id)),
            Content::Step(StepUpdate::ToolUpdated { id, .. }) => assert!(open.contains(&id)),
            Content::Step(StepUpdate::ToolEnded { id, .. }) => assert!(open.remove(&id)),
            _ => {}
        }
    }
}

/// Plays Codex's output with no process. The first thread that it names is the session's.
#[derive(Default)]
pub(super) struct Playback {
    pub threads: Option<Threads>,
    asked: Asked,
    pub source: RecordingSource,
    pub events: Vec<AgentEvent>,
}

impl Playback {
    pub fn add_line(&mut self, line: &[u8]) {
        match json::decode(line) {
            Ok(Frame::Event { thread, turn, event }) => {
                let threads = self.threads.get_or_insert_with(|| Threads::new(&thread, "model"));
                let milestone =
                    threads.on_event(&thread, turn.as_deref(), event, &mut self.source, &mut self.events);
                if let Some(Milestone::TurnEnded { ending, .. }) = milestone
                    && thread == threads.root.id
                {
                    self.events.push(AgentEvent::TurnEnded(ending));
                }
            }
            Ok(Frame::Request { id, request }) => {
                dialogs::result(&request, &Answer::Permission { decision: Decision::Always, message: None });
                if let Some(threads) = &mut self.threads {
                    self.asked.open(id, request, threads, &mut self.events);
                }
            }
            Ok(Frame::Response { .. } | Frame::Unknown) | Err(_) => {}
        }
    }
}

/// Describes what becomes of each command.
#[derive(Default)]
pub(super) struct RecordingSource {
    pub calls: Vec<String>,
    foreground: Vec<CommandId>,
}

impl RecordingSource {
    fn leave_foreground(&mut self, thread: &str, how: &str) {
        for _ in self.foreground.extract_if(.., |id| id.thread == thread) {
            self.calls.push(how.to_owned());
        }
    }
}

#[async_trait]
impl WorkSource for RecordingSource {
    fn observe(&mut self, id: &CommandId, event: CommandEvent) {
        self.calls.push(match event {
            CommandEvent::Started(start) => {
                self.foreground.push(id.clone());
                format!("started{}: {}", if start.in_subagent { " in a subagent" } else { "" }, start.command)
            }
            CommandEvent::Approved => "approved".to_owned(),
            CommandEvent::Output(delta) => format!("output: {delta}"),
            CommandEvent::Ended { exit, output } => {
                self.foreground.retain(|running| running != id);
                format!("ended with {exit:?}: {output}")
            }
        });
    }

    fn release(&mut self, thread: &str) {
        self.leave_foreground(thread, "released");
    }

    fn stop_foreground(&mut self, thread: &str) -> BoxFuture<'static, ()> {
        self.leave_foreground(thread, "stopped");
        Box::pin(async {})
    }

    fn has_foreground(&self, thread: &str) -> bool {
        self.foreground.iter().any(|id| id.thread == thread)
    }

    fn has_running(&self) -> bool {
        !self.foreground.is_empty()
    }

    async fn step(&mut self) {
        std::future::pending().await
    }

    fn on_terminate(&mut self) {}

    fn finish(self: Box<Self>, _: &Outcome) {}
}
