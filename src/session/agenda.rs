//! What else will wake an OmO agent, besides its shells: its goal timer and its other wake sources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{Session, Sessions};
use crate::agent::pi::wire::{Entry, EntryBody, Event};
use crate::agent::pi::{Command, Extension};
use crate::opencode::{ApiError, SessionId};
use crate::util::{Millis, lock, now_millis};

/// These are listed as work.
const SHELL_SOURCES: [&str; 3] = ["senpi-codemode", "terminal-background-sessions", "terminal-monitors"];
const MAX_SOURCES: usize = 64;
const MAX_ITEMS: usize = 256;

/// It lasts as long as the agent's process.
#[derive(Clone, Default)]
pub struct Agenda {
    pub goal: Option<Goal>,
    pub wake_sources: BTreeMap<String, WakeSource>,
    /// The agent says when its timer is armed and disarmed. Older ones say only when it is scheduled.
    reports_timer: bool,
}

#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Goal {
    armed: bool,
    kind: Option<String>,
    due_at_ms: Option<Millis>,
    /// How many things the goal waits for, by source.
    wake_sources: Option<BTreeMap<String, u64>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WakeSource {
    source: String,
    active_count: u64,
    #[serde(default)]
    items: Vec<WakeItem>,
}

#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WakeItem {
    id: String,
    description: Option<String>,
    started_at_ms: Option<Millis>,
}

impl Agenda {
    pub fn hear(&mut self, event: &Event) {
        match event {
            Event::Extension { name, data } => match &**name {
                "wake_source_state" => {
                    WakeSource::deserialize(data).into_iter().for_each(|source| self.set_source(source))
                }
                "goal_continuation_scheduled" => self.schedule(data),
                "goal_continuation_timer_state" => {
                    Goal::deserialize(data).into_iter().for_each(|timer| self.set_timer(timer))
                }
                _ => {}
            },
            Event::EntryAppended { entry: Entry { body: EntryBody::Custom { custom_type, data }, .. } }
                if custom_type == "goal-cache-warmup"
                    && data["phase"] == "scheduled"
                    && !self.reports_timer =>
            {
                self.schedule(data);
            }
            // Whatever starts a run also cancels the timer.
            Event::AgentStart if !self.reports_timer => self.goal = None,
            _ => {}
        }
    }

    pub fn will_wake(&self) -> bool {
        let overdue =
            |goal: &Goal| !self.reports_timer && goal.due_at_ms.is_some_and(|due| due < now_millis());
        !self.wake_sources.is_empty() || self.goal.as_ref().is_some_and(|goal| goal.armed && !overdue(goal))
    }

    fn set_source(&mut self, mut source: WakeSource) {
        self.wake_sources.remove(&source.source);
        if source.active_count > 0
            && !SHELL_SOURCES.contains(&&*source.source)
            && self.wake_sources.len() < MAX_SOURCES
        {
            source.items.truncate(MAX_ITEMS);
            self.wake_sources.insert(source.source.clone(), source);
        }
    }

    fn schedule(&mut self, data: &Value) {
        if let Ok(scheduled) = Goal::deserialize(data) {
            self.goal =
                Some(Goal { armed: true, kind: self.goal.take().and_then(|goal| goal.kind), ..scheduled });
        }
    }

    fn set_timer(&mut self, timer: Goal) {
        self.reports_timer = true;
        let scheduled = self.goal.take().filter(|_| timer.armed).unwrap_or_default();
        self.goal = Some(Goal {
            due_at_ms: timer.due_at_ms.or(scheduled.due_at_ms),
            wake_sources: scheduled.wake_sources,
            ..timer
        });
    }
}

impl Sessions {
    /// `None` unless the session's agent is running in this server.
    pub fn agenda(&self, id: &SessionId) -> Option<Agenda> {
        let session = self.held(id)?;
        lock(&session.live).as_ref().map(|live| live.agenda.clone())
    }
}

impl Session {
    /// Has the agent continue its goal now.
    pub async fn fire_goal(&self) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Fired {
            fired: bool,
            #[serde(default)]
            reason: String,
        }
        let agent = self
            .agent()
            .ok_or_else(|| ApiError::refused("No goal timer is armed: the agent is not running"))?;
        let answer: Fired = agent
            .call(Command::ExtensionRequest(Extension::FireGoal {}))
            .await
            .map_err(|error| ApiError::refused(format!("This agent cannot fire its goal timer: {error}")))?;
        match (answer.fired, &*answer.reason) {
            (true, _) => Ok(()),
            (_, "not_armed") => Err(ApiError::refused("No goal timer is armed")),
            (_, reason) => Err(ApiError::refused(format!("The agent did not fire its goal timer: {reason}"))),
        }
    }
}
