//! The state of a session's thread and of its subagents' threads. It makes no calls and has no clock.

use super::subagents::CodexSubagents;
use super::thread::{Milestone, Thread};
use super::wire::Event;
use super::work::CommandNews;
use crate::agent::AgentEvent;

pub struct Threads {
    pub root: Thread,
    pub subagents: CodexSubagents,
    /// The threads that a revert has left for a fork. Their commands run on, and they show nothing.
    pub former_roots: Vec<Thread>,
}

impl Threads {
    pub fn new(id: &str, model: &str) -> Self {
        Self {
            root: Thread::new(id, model, false),
            subagents: CodexSubagents::default(),
            former_roots: Vec::new(),
        }
    }

    pub fn replace_root(&mut self, id: &str) {
        let root = Thread::new(id, &self.root.steps.model, false);
        self.former_roots.push(std::mem::replace(&mut self.root, root));
    }

    pub fn get(&mut self, id: &str) -> Option<&mut Thread> {
        if id == self.root.id { Some(&mut self.root) } else { self.subagents.thread(id) }
    }

    pub fn on_event(
        &mut self,
        id: &str,
        turn: Option<&str>,
        event: Event,
        commands: &mut Vec<CommandNews>,
        events: &mut Vec<AgentEvent>,
    ) -> Option<Milestone> {
        if let Some(former) = self.former_roots.iter_mut().find(|former| former.id == id) {
            former.on_event(turn, event, commands);
            former.steps.take();
            return None;
        }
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
        let milestone = self.get(id)?.on_event(turn, event, commands);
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
