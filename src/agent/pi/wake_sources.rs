//! What will wake an OmO or senpi agent besides its shells: its goal timer and its other wake sources.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::wire::{Entry, EntryBody, Event};
use crate::agent::{Goal, WakeSource, WakeSources};

/// These are listed as work.
const SHELL_SOURCES: [&str; 3] = ["senpi-codemode", "terminal-background-sessions", "terminal-monitors"];
const MAX_SOURCES: usize = 64;
const MAX_ITEMS: usize = 256;

#[derive(Default)]
pub struct WakeSourceTracker {
    goal: Option<Goal>,
    sources: BTreeMap<String, WakeSource>,
    /// The agent says when its timer is armed and disarmed. Older ones say only when it is scheduled.
    reports_timer: bool,
}

impl WakeSourceTracker {
    /// Returns the new state if the event is about it.
    pub fn observe(&mut self, event: &Event) -> Option<WakeSources> {
        match event {
            Event::Extension { name, data } => match &**name {
                "wake_source_state" => self.set_source(WakeSource::deserialize(data).ok()?),
                "goal_continuation_scheduled" => self.schedule(data)?,
                "goal_continuation_timer_state" => self.set_timer(Goal::deserialize(data).ok()?),
                _ => return None,
            },
            Event::EntryAppended { entry: Entry { body: EntryBody::Custom { custom_type, data }, .. } }
                if custom_type == "goal-cache-warmup"
                    && data["phase"] == "scheduled"
                    && !self.reports_timer =>
            {
                self.schedule(data)?;
            }
            // Whatever starts a run also cancels the timer.
            Event::AgentStart if !self.reports_timer && self.goal.is_some() => self.goal = None,
            _ => return None,
        }
        Some(WakeSources { goal: self.goal.clone(), sources: self.sources.values().cloned().collect() })
    }

    fn set_source(&mut self, mut source: WakeSource) {
        self.sources.remove(&source.source);
        let is_listed_as_work = SHELL_SOURCES.contains(&&*source.source);
        if source.active_count > 0 && !is_listed_as_work && self.sources.len() < MAX_SOURCES {
            source.items.truncate(MAX_ITEMS);
            self.sources.insert(source.source.clone(), source);
        }
    }

    fn schedule(&mut self, data: &Value) -> Option<()> {
        let scheduled = Goal::deserialize(data).ok()?;
        let kind = self.goal.take().and_then(|goal| goal.kind);
        let expires_at = if self.reports_timer { None } else { scheduled.due_at_ms };
        self.goal = Some(Goal { armed: true, kind, expires_at, ..scheduled });
        Some(())
    }

    fn set_timer(&mut self, timer: Goal) {
        self.reports_timer = true;
        let scheduled = if timer.armed { self.goal.take().unwrap_or_default() } else { Goal::default() };
        let due_at_ms = timer.due_at_ms.or(scheduled.due_at_ms);
        self.goal = Some(Goal { due_at_ms, wake_sources: scheduled.wake_sources, ..timer });
    }
}
