//! Codex's subagents. Their parent's items say who they are, and their own turns say what state they are in.

use indexmap::IndexMap;

use super::PROVIDER;
use super::cards::title_of;
use super::item::{Body, Item, split_shell};
use super::thread::{Milestone, Thread};
use crate::agent::{AgentEvent, Content, MAX_FOLLOWED_SUBAGENTS, Subagent, SubagentState, TurnEnding};

const MAX_RESULT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct CodexSubagents {
    known: IndexMap<String, Known>,
    /// The thread that last began to start a subagent. That subagent's turn can be reported before its id is.
    spawning: Option<String>,
}

struct Known {
    thread: Thread,
    subagent: Subagent,
    last_answer: Option<String>,
}

impl CodexSubagents {
    pub fn thread(&mut self, id: &str) -> Option<&mut Thread> {
        Some(&mut self.known.get_mut(id)?.thread)
    }

    pub fn state(&self, id: &str) -> Option<SubagentState> {
        Some(self.known.get(id)?.subagent.state)
    }

    pub fn any_active(&self) -> bool {
        self.known.values().any(|known| known.subagent.state.is_active())
    }

    /// Announces a thread that no item has named, such as a subagent of an earlier process that is given more work.
    pub fn ensure_known(&mut self, id: &str, root: &Thread, events: &mut Vec<AgentEvent>) {
        if !self.known.contains_key(id) {
            let parent = self.spawning.clone().unwrap_or_else(|| root.id.clone());
            events.extend(
                self.add(id, &parent, root).map(|known| AgentEvent::Subagent(known.subagent.clone())),
            );
        }
    }

    /// Takes note of an item of the thread `owner`.
    pub fn observe(&mut self, owner: &str, item: &Item, root: &Thread, events: &mut Vec<AgentEvent>) {
        let (id, title, model) = match &item.body {
            Body::CollabAgentToolCall(call) if call.is_spawn() => {
                let Some(id) = call.receiver_thread_ids.first() else {
                    self.spawning = Some(owner.to_owned());
                    return;
                };
                (id, title_of(call.prompt.as_deref().unwrap_or_default()), &call.model)
            }
            Body::SubAgentActivity(activity) if activity.is_spawn() => {
                (&activity.agent_thread_id, title_of(activity.name()), &activity.model)
            }
            Body::AgentMessage { text } => {
                if let Some(known) = self.known.get_mut(owner) {
                    known.last_answer = Some(text[..text.floor_char_boundary(MAX_RESULT_BYTES)].to_owned());
                }
                return;
            }
            Body::CommandExecution(command) => {
                let activity =
                    command.exit_code.is_none().then(|| title_of(&split_shell(&command.command).1));
                return self.change(owner, events, |subagent| subagent.activity = activity);
            }
            _ => return,
        };
        self.spawning = None;
        if *id == root.id || id == owner {
            return;
        }
        let Some(known) = self.add(id, owner, root) else { return };
        if known.subagent.call.is_none() {
            known.thread.steps.model = model.clone().unwrap_or_else(|| root.steps.model.clone());
            known.subagent.call = Some(item.id.clone());
            known.subagent.title = title;
            events.push(AgentEvent::Subagent(known.subagent.clone()));
        }
    }

    pub fn follow(&mut self, id: &str, milestone: &Milestone, events: &mut Vec<AgentEvent>) {
        let Some(known) = self.known.get_mut(id) else { return };
        let (state, result) = match milestone {
            Milestone::Entered { payload, .. } => {
                let content = Content::Prompt { payload: payload.clone(), checkpoint: None };
                return events.push(AgentEvent::SubagentContent { id: id.to_owned(), content });
            }
            Milestone::TurnStarted => {
                known.last_answer = None;
                (SubagentState::Running, None)
            }
            Milestone::TurnEnded { ending, .. } => match ending {
                TurnEnding::Completed => (SubagentState::Completed, known.last_answer.take()),
                TurnEnding::Interrupted => (SubagentState::Cancelled, None),
                TurnEnding::Failed(failure) => (SubagentState::Failed, Some(failure.message.clone())),
            },
        };
        self.change(id, events, |subagent| {
            subagent.state = state;
            subagent.result = result;
            subagent.activity = None;
        });
    }

    fn change(&mut self, id: &str, events: &mut Vec<AgentEvent>, change: impl FnOnce(&mut Subagent)) {
        let Some(Known { subagent, .. }) = self.known.get_mut(id) else { return };
        let before = subagent.clone();
        change(subagent);
        if *subagent != before {
            events.push(AgentEvent::Subagent(subagent.clone()));
        }
    }

    /// Returns the subagent, new or not. `None` means that there is no room for it.
    fn add(&mut self, id: &str, parent: &str, root: &Thread) -> Option<&mut Known> {
        if !self.known.contains_key(id) {
            if self.known.len() == MAX_FOLLOWED_SUBAGENTS {
                let oldest = self.known.values().position(|known| known.subagent.state.has_ended())?;
                self.known.shift_remove_index(oldest);
            }
            // A parent is always known before its child, so there can be no cycle.
            let subagent = Subagent {
                id: id.to_owned(),
                parent: self.known.contains_key(parent).then(|| parent.to_owned()),
                call: None,
                title: String::new(),
                kind: PROVIDER.to_owned(),
                state: SubagentState::Pending,
                result: None,
                cost: None,
                activity: None,
                waits_for: Vec::new(),
                transcript: None,
            };
            let thread = Thread::new(id, &root.steps.model, true);
            self.known.insert(id.to_owned(), Known { thread, subagent, last_answer: None });
        }
        self.known.get_mut(id)
    }
}
