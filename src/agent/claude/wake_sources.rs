//! What will wake the agent besides its commands and subagents: its timers, and tasks of other types.

use super::wire::{Block, ListedTask, Reply, TaskType, Timer};
use crate::agent::{AgentEvent, WakeItem, WakeSource, WakeSources};

const TIMER_TOOLS: [&str; 2] = ["CronCreate", "ScheduleWakeup"];
/// How many items of one source are named. All are counted.
const MAX_ITEMS: usize = 100;

#[derive(Default)]
pub struct WakeSourceTracker {
    timers: Vec<WakeItem>,
    tasks: Vec<WakeItem>,
    /// A timer may have been set since the agent was last asked.
    timer_tool_called: bool,
}

impl WakeSourceTracker {
    pub fn observe_reply(&mut self, reply: &Reply) {
        let sets_timer =
            |block: &Block| matches!(block, Block::ToolUse { name, .. } if TIMER_TOOLS.contains(&&**name));
        self.timer_tool_called |= reply.content.0.iter().any(sets_timer);
    }

    /// Whether to ask the agent for its timers, now that a turn has ended. No frame says that they have changed.
    pub fn take_need_for_timers(&mut self) -> bool {
        std::mem::take(&mut self.timer_tool_called) || !self.timers.is_empty()
    }

    pub fn set_timers(&mut self, timers: &[Timer]) -> Option<AgentEvent> {
        let item = |timer: &Timer| new_item(&timer.id, &timer.prompt);
        let earlier = std::mem::replace(&mut self.timers, timers.iter().map(item).collect());
        have_changed(&earlier, &self.timers).then(|| self.event())
    }

    pub fn set_tasks(&mut self, tasks: &[ListedTask]) -> Option<AgentEvent> {
        let unlisted = tasks.iter().filter(|task| task.task_type == TaskType::Other && !task.ambient);
        let items = unlisted.map(|task| new_item(&task.task_id, &task.description)).collect();
        let earlier = std::mem::replace(&mut self.tasks, items);
        have_changed(&earlier, &self.tasks).then(|| self.event())
    }

    fn event(&self) -> AgentEvent {
        let mut sources = Vec::new();
        for (source, items) in [("timers", &self.timers), ("tasks", &self.tasks)] {
            if !items.is_empty() {
                let named = items.iter().take(MAX_ITEMS).cloned().collect();
                sources.push(WakeSource {
                    source: source.to_owned(),
                    active_count: items.len() as u64,
                    items: named,
                });
            }
        }
        AgentEvent::WakeSources(WakeSources { goal: None, sources })
    }
}

fn new_item(id: &str, description: &Option<String>) -> WakeItem {
    WakeItem { id: id.to_owned(), description: description.clone(), started_at_ms: None }
}

fn have_changed(earlier: &[WakeItem], now: &[WakeItem]) -> bool {
    earlier.iter().map(|item| &item.id).ne(now.iter().map(|item| &item.id))
}
