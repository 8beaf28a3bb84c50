//! The scripted agent's subagents. They exist only in the snapshots that OmO would send of them.

use indexmap::IndexMap;
use serde_json::{Value, json};

#[derive(Default)]
pub struct ScriptedSubagents {
    /// The status of each one that the next snapshot has, by its id.
    statuses: IndexMap<String, &'static str>,
    /// How many snapshots there have been. It is each one's activity, so that each is news.
    snapshots: usize,
}

impl ScriptedSubagents {
    /// Starts `count` subagents, of which all but the last finish one after the other. Returns the snapshots.
    pub fn start(&mut self, count: usize) -> Vec<Value> {
        let ids: Vec<_> = (0..count).map(|_| format!("st_{}", uuid::Uuid::new_v4().simple())).collect();
        self.statuses.extend(ids.iter().map(|id| (id.clone(), "running")));
        let mut snapshots = vec![self.snapshot()];
        for id in &ids[..count.saturating_sub(1)] {
            self.statuses[id] = "completed";
            snapshots.push(self.snapshot());
        }
        snapshots
    }

    /// Returns the snapshot, or `None` if no such subagent is running.
    pub fn cancel(&mut self, id: &str) -> Option<Value> {
        *self.statuses.get_mut(id)? = "cancelled";
        Some(self.snapshot())
    }

    /// One that has ended is in only one snapshot.
    fn snapshot(&mut self) -> Value {
        self.snapshots += 1;
        let progress = json!({"activity": format!("step {}", self.snapshots)});
        let task = |(id, status)| json!({"task_id": id, "status": status, "final_response": "Done.", "live_progress": progress});
        let tasks: Vec<_> = self.statuses.iter().map(task).collect();
        self.statuses.retain(|_, status| *status == "running");
        json!({"tasks": tasks})
    }
}
