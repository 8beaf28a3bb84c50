//! The agent's tools under the names, inputs and metadata that OpenCode's clients draw cards for.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::agent::{SHELL_CARD, SUBAGENT_CARD};
use crate::json::{self, Object, lenient};
use crate::opencode::FileChange;
use crate::work::todo::{Phase, Task};

struct Card {
    tool: &'static str,
    card: &'static str,
    /// The arguments that the card calls something else.
    renamed: &'static [(&'static str, &'static str)],
}

const CARDS: &[Card] = &[
    Card { tool: "bash", card: SHELL_CARD, renamed: &[("run_in_background", "background")] },
    Card { tool: "eval", card: "execute", renamed: &[("summary", "description")] },
    Card { tool: "codemode", card: "execute", renamed: &[] },
    Card { tool: "todo", card: "todowrite", renamed: &[] },
    Card { tool: "find", card: "glob", renamed: &[] },
    Card { tool: "grep", card: "grep", renamed: &[("glob", "include")] },
    Card {
        tool: "task",
        card: SUBAGENT_CARD,
        renamed: &[("subagent_type", "agent"), ("category", "agent"), ("run_in_background", "background")],
    },
    Card { tool: "ask_user_question", card: "question", renamed: &[] },
];

pub fn card_name(tool: &str) -> &str {
    CARDS.iter().find(|card| card.tool == tool).map_or(tool, |card| card.card)
}

pub fn card_input(tool: &str, mut arguments: Object) -> Object {
    for (from, to) in CARDS.iter().filter(|card| card.tool == tool).flat_map(|card| card.renamed) {
        if !arguments.contains_key(*to)
            && let Some(value) = arguments.remove(*from)
        {
            arguments.insert((*to).to_owned(), value);
        }
    }
    arguments
}

/// What must be remembered of a call to describe its result.
pub enum Call {
    FileChange { path: String },
    Execute,
    Todo,
    Other,
}

/// What cards use of a result's `details`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    #[serde(deserialize_with = "lenient")]
    patch: Option<String>,
    #[serde(deserialize_with = "lenient")]
    tool_calls: Vec<NestedCall>,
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
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    files: Option<[FileChange; 1]>,
    tool_calls: Option<Vec<ShownCall<'a>>>,
}

impl Call {
    pub fn new(tool: &str, arguments: &Object) -> Self {
        match card_name(tool) {
            "edit" | "write" => {
                let path = arguments.get("path").and_then(Value::as_str).unwrap_or_default();
                Self::FileChange { path: path.to_owned() }
            }
            "execute" => Self::Execute,
            "todowrite" => Self::Todo,
            _ => Self::Other,
        }
    }

    /// The metadata of the card, if the call succeeded.
    pub fn metadata(&self, details: &Value) -> Object {
        let details = Details::deserialize(details).unwrap_or_default();
        let mut metadata = Metadata::default();
        match self {
            Self::FileChange { path } => {
                metadata.files = details.patch.map(|patch| [FileChange::from_patch(path.clone(), patch)]);
            }
            Self::Execute => {
                let calls = details.tool_calls.iter().map(|NestedCall { name, ok, args }| ShownCall {
                    tool: card_name(name),
                    status: if *ok { "completed" } else { "error" },
                    input: args.as_ref(),
                });
                metadata.tool_calls = Some(calls.collect());
            }
            Self::Todo | Self::Other => {}
        }
        json::object(&metadata)
    }

    /// A todo card draws its input as the whole list, which the agent gives only with the result.
    pub fn revised_input(&self, details: &Value) -> Option<Object> {
        #[derive(Serialize)]
        struct Todos {
            todos: Vec<Task>,
        }
        let Self::Todo = self else { return None };
        let phases = Vec::<Phase>::deserialize(&details["phases"]).ok()?;
        Some(json::object(&Todos { todos: phases.into_iter().flat_map(|phase| phase.tasks).collect() }))
    }
}
