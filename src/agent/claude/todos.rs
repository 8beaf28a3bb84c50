//! The agent's todo list. Its tools give one change at a time, so the list is kept here.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::tools::argument;
use crate::json::{self, Object};
use crate::util::read_limited;
use crate::work::todo::{Task, TaskStatus};

const MAX_TODOS: usize = 1000;
const MAX_TODO_FILE_BYTES: usize = 64 << 10;

/// By the agent's id for each.
#[derive(Default)]
pub struct Todos(IndexMap<String, Task>);

impl Todos {
    /// Reads the list that the agent keeps for a session, one file a todo. This blocks.
    pub fn stored(session_file: &Path) -> Self {
        #[derive(Deserialize)]
        struct Stored {
            id: String,
            subject: String,
            status: TaskStatus,
        }
        let (Some(settings), Some(id)) = (session_file.ancestors().nth(3), session_file.file_stem()) else {
            return Self::default();
        };
        let files = std::fs::read_dir(settings.join("tasks").join(id)).into_iter().flatten().flatten();
        let read = |file: std::fs::DirEntry| {
            json::decode(&read_limited(&file.path(), MAX_TODO_FILE_BYTES).ok()?).ok()
        };
        let mut stored: Vec<Stored> = files.take(MAX_TODOS).filter_map(read).collect();
        stored.sort_by_key(|todo| todo.id.parse::<u64>().ok());
        Self(
            stored
                .into_iter()
                .map(|todo| (todo.id, Task { content: todo.subject, status: todo.status }))
                .collect(),
        )
    }

    /// Takes in a call that succeeded. If it is one of the todo tools, the whole list is returned.
    pub fn apply(&mut self, tool: &str, input: &Object, result: &Value) -> Option<Vec<Task>> {
        match tool {
            "TaskCreate" => {
                let task =
                    Task { content: argument(input, "subject").to_owned(), status: TaskStatus::Pending };
                self.0.insert(result["task"]["id"].as_str()?.to_owned(), task);
            }
            "TaskUpdate" if argument(input, "status") == "deleted" => {
                self.0.shift_remove(argument(input, "taskId"));
            }
            "TaskUpdate" => {
                let task = self.0.get_mut(argument(input, "taskId"))?;
                if let Some(Value::String(subject)) = input.get("subject") {
                    task.content = subject.clone();
                }
                if let Some(Ok(status)) = input.get("status").map(TaskStatus::deserialize) {
                    task.status = status;
                }
            }
            "TodoWrite" => {
                let tasks = Vec::<Task>::deserialize(input.get("todos")?).ok()?;
                self.0 =
                    tasks.into_iter().enumerate().map(|(index, task)| (index.to_string(), task)).collect();
            }
            _ => return None,
        }
        self.0.truncate(MAX_TODOS);
        Some(self.0.values().cloned().collect())
    }
}
