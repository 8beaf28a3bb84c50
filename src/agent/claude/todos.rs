//! The agent's todo list. Its tools give one change at a time, so the list is kept here.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::tools::argument;
use crate::json::Object;
use crate::work::todo::{Task, TaskStatus};

pub const TODO_TOOLS: [&str; 3] = ["TaskCreate", "TaskUpdate", "TodoWrite"];
const MAX_TODOS: usize = 1000;

/// By the agent's id for each.
#[derive(Default)]
pub struct Todos(IndexMap<String, Task>);

impl Todos {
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
