//! What calls of the `task` tool say of their subagents. In OmO 4.19 nothing else gives a subagent's description.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::task::Task;
use crate::json::{Object, lenient};

const MAX_OPEN_CALLS: usize = 64;

#[derive(Default)]
pub struct Calls {
    open: HashMap<String, Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    description: Option<String>,
    /// The members of a batch.
    #[serde(deserialize_with = "lenient")]
    tasks: Vec<Arguments>,
}

impl Calls {
    pub fn begin(&mut self, call: &str, arguments: &Object) {
        if self.open.len() < MAX_OPEN_CALLS {
            self.open.insert(call.to_owned(), Arguments::deserialize(arguments).unwrap_or_default());
        }
    }

    pub fn end(&mut self, call: &str) {
        self.open.remove(call);
    }

    pub fn end_all(&mut self) {
        self.open.clear();
    }

    /// The tasks in the `details` of a call's progress or result. A refusal has none, since its id is empty.
    pub fn tasks(&self, call: &str, details: &Value) -> Vec<Task> {
        let Some(arguments) = self.open.get(call) else { return Vec::new() };
        let describe = |item: &Value, arguments: Option<&Arguments>| {
            let mut item = item.as_object()?.clone();
            let description = arguments.and_then(|arguments| arguments.description.as_ref());
            item.insert("description".to_owned(), json!(description));
            Task::read(&Value::Object(item))
        };
        match details["items"].as_array() {
            Some(items) => {
                let items = items.iter().enumerate();
                items.filter_map(|(index, item)| describe(item, arguments.tasks.get(index))).collect()
            }
            None => Vec::from_iter(describe(details, arguments.tasks.first().or(Some(arguments)))),
        }
    }
}
