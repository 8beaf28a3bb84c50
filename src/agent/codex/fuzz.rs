//! Runs the decoders on any input, for the fuzzers and for the tests.

use std::collections::HashSet;

use super::asked::Asked;
use super::dialogs;
use super::history::replay::Replay;
use super::thread::Milestone;
use super::threads::Threads;
use super::wire::CodexFrame;
use super::work::CommandNews;
use crate::agent::{AgentEvent, Answer, Content, StepUpdate};
use crate::json;
use crate::opencode::Decision;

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
    pub commands: Vec<CommandNews>,
    pub events: Vec<AgentEvent>,
}

impl Playback {
    pub fn add_line(&mut self, line: &[u8]) {
        match json::decode(line) {
            Ok(CodexFrame::Event { thread, turn, event }) => {
                let threads = self.threads.get_or_insert_with(|| Threads::new(&thread, "model"));
                let milestone =
                    threads.on_event(&thread, turn.as_deref(), event, &mut self.commands, &mut self.events);
                if let Some(Milestone::TurnEnded { ending, .. }) = milestone
                    && thread == threads.root.id
                {
                    self.events.push(AgentEvent::TurnEnded(ending));
                }
            }
            Ok(CodexFrame::Request { id, request }) => {
                dialogs::result(&request, &Answer::Permission { decision: Decision::Always, message: None });
                if let Some(threads) = &mut self.threads {
                    self.asked.open(id, request, threads, &mut self.events);
                }
            }
            Ok(CodexFrame::Response { .. } | CodexFrame::Warning(_) | CodexFrame::Unknown) | Err(_) => {}
        }
    }
}
