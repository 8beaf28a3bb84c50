//! The agent's tools under the names, inputs and metadata that OpenCode's clients draw cards for.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::subagents;
use crate::json::{self, Object, lenient};
use crate::opencode::{FileChange, SessionId, ShellId};
use crate::work::todo::{Phase, Task};

pub const SHELL: &str = "shell";

/// The arguments that a card calls something else.
type Renamed = &'static [(&'static str, &'static str)];

/// The agent's name for a tool, and the card's.
const CARDS: &[(&str, &str, Renamed)] = &[
    ("bash", SHELL, &[("run_in_background", "background")]),
    ("eval", "execute", &[("summary", "description")]),
    ("codemode", "execute", &[]),
    ("todo", "todowrite", &[]),
    ("find", "glob", &[]),
    ("grep", "grep", &[("glob", "include")]),
    (
        "task",
        "subagent",
        &[("subagent_type", "agent"), ("category", "agent"), ("run_in_background", "background")],
    ),
    ("ask_user_question", "question", &[]),
];

/// The metadata of a running card.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Progress<'a> {
    #[serde(rename = "shellID")]
    pub shell: Option<&'a ShellId>,
    #[serde(rename = "sessionID")]
    pub child: Option<SessionId>,
    pub output: Option<&'a str>,
}

/// What cards use of a result's `details`, whichever tool it is from.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(deserialize_with = "lenient")]
    patch: Option<String>,
    #[serde(rename = "toolCalls", deserialize_with = "lenient")]
    tool_calls: Vec<NestedCall>,
    #[serde(deserialize_with = "lenient")]
    task_id: String,
    #[serde(deserialize_with = "lenient")]
    status: String,
}

#[derive(Deserialize)]
struct NestedCall {
    name: String,
    ok: bool,
    args: Option<Object>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct ShownCall<'a> {
    tool: &'a str,
    status: &'static str,
    input: Option<&'a Object>,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
struct Finished<'a> {
    files: Option<[FileChange; 1]>,
    #[serde(rename = "toolCalls")]
    tool_calls: Option<Vec<ShownCall<'a>>>,
    #[serde(rename = "sessionID")]
    child: Option<SessionId>,
    status: Option<&'static str>,
}

pub fn card_name(tool: &str) -> &str {
    CARDS.iter().find(|(name, ..)| *name == tool).map_or(tool, |(_, card, _)| card)
}

pub fn card_input(tool: &str, mut arguments: Object) -> Object {
    for (from, to) in CARDS.iter().filter(|(name, ..)| *name == tool).flat_map(|(.., renamed)| *renamed) {
        if !arguments.contains_key(*to) {
            arguments.remove(*from).map(|value| arguments.insert((*to).to_owned(), value));
        }
    }
    arguments
}

/// A todo card draws its input as the whole list, which the agent gives only with the result.
pub fn revised_input(card: &str, details: &Value) -> Option<Object> {
    #[derive(Serialize)]
    struct Todos {
        todos: Vec<Task>,
    }
    let phases = Vec::<Phase>::deserialize(&details["phases"]).ok().filter(|_| card == "todowrite")?;
    Some(json::object(&Todos { todos: phases.into_iter().flat_map(|phase| phase.tasks).collect() }))
}

/// The child session of the subagent that a result is about.
pub fn child_of(parent: &SessionId, details: &Value) -> Option<SessionId> {
    details["task_id"].as_str().filter(|task| !task.is_empty()).map(|task| subagents::child_id(parent, task))
}

/// The metadata of a card that succeeded.
pub fn finished(session: &SessionId, card: &str, input: &Object, details: &Value) -> Object {
    let known = Details::deserialize(details).unwrap_or_default();
    let mut shown = Finished::default();
    match card {
        "edit" | "write" => {
            let file = input.get("path").and_then(Value::as_str).unwrap_or_default().to_owned();
            shown.files = known.patch.clone().map(|patch| [FileChange::from_patch(file, patch)]);
        }
        "execute" => {
            let calls = known.tool_calls.iter().map(|NestedCall { name, ok, args }| ShownCall {
                tool: card_name(name),
                status: if *ok { "completed" } else { "error" },
                input: args.as_ref(),
            });
            shown.tool_calls = Some(calls.collect());
        }
        "subagent" if !known.task_id.is_empty() => {
            shown.child = child_of(session, details);
            shown.status = Some(if subagents::is_live(&known.status) { "running" } else { "completed" });
        }
        _ => {}
    }
    json::object(&shown)
}
