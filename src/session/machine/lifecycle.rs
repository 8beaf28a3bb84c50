//! The state of a session's agent, and the requests that it has not answered yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::io::{CallId, Effect, Now};
use super::notes::Note;
use crate::agent::{Capabilities, Request, WakeSources};
use crate::opencode::MessageId;
use crate::work::Outcome;

#[derive(Clone, Default)]
pub enum AgentState {
    #[default]
    Dormant,
    /// The agent's session file is being read. No agent may write to it meanwhile.
    Importing,
    Starting,
    Live(Box<LiveAgent>),
    /// It was told to end. The next one starts only when it is gone, so that two never share a session file.
    Stopping,
}

#[derive(Clone)]
pub struct LiveAgent {
    pub capabilities: Capabilities,
    pub commands: Vec<String>,
    pub wake_sources: Arc<WakeSources>,
    /// When it last had something to do.
    pub active_at: Instant,
    /// What it reports before its first turn is left from an earlier process.
    pub has_had_turn: bool,
}

/// What a request was for.
#[derive(Clone)]
pub enum Purpose {
    Prompt(MessageId),
    Note(Note),
    Wake(String),
    Interrupt,
    Compact,
}

#[derive(Clone, Default)]
pub struct Lifecycle {
    pub state: AgentState,
    calls: BTreeMap<CallId, Purpose>,
    next_call: u64,
    effects: Vec<Effect>,
}

impl Lifecycle {
    pub fn live(&self) -> Option<&LiveAgent> {
        match &self.state {
            AgentState::Live(live) => Some(live),
            _ => None,
        }
    }

    pub fn live_mut(&mut self) -> Option<&mut LiveAgent> {
        match &mut self.state {
            AgentState::Live(live) => Some(live),
            _ => None,
        }
    }

    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Sends a request whose reply does not matter, if the agent is running.
    pub fn send(&mut self, request: Request) {
        if self.live().is_some() {
            self.next_call += 1;
            self.push(Effect::Call(CallId(self.next_call), request));
        }
    }

    /// Sends a request to the running agent, and remembers what it is for.
    pub fn call(&mut self, request: Request, purpose: Purpose) {
        self.send(request);
        self.calls.insert(CallId(self.next_call), purpose);
    }

    /// `None` for a reply that does not matter, or that is from an earlier agent.
    pub fn take_call(&mut self, id: CallId) -> Option<Purpose> {
        self.calls.remove(&id)
    }

    /// The calls that an agent which is gone never answered, oldest first.
    pub fn take_calls(&mut self) -> Vec<Purpose> {
        std::mem::take(&mut self.calls).into_values().collect()
    }

    pub fn awaits(&self, wanted: impl Fn(&Purpose) -> bool) -> bool {
        self.calls.values().any(wanted)
    }

    pub fn announces_stops(&self) -> bool {
        self.live().is_some_and(|live| live.capabilities.announces_stops)
    }

    pub fn mark_active(&mut self, now: Now) {
        if let Some(live) = self.live_mut() {
            live.active_at = now.instant;
        }
    }

    pub fn awaits_any(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Ends the agent, if it is running or starting.
    pub fn stop(&mut self, outcome: Outcome) {
        match self.state {
            AgentState::Live(_) => self.state = AgentState::Stopping,
            AgentState::Starting => {}
            _ => return,
        }
        self.push(Effect::StopAgent(outcome));
    }
}
