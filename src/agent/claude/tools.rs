//! The agent's tools under the names, inputs and metadata that OpenCode's clients draw cards for.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::{SHELL_CARD, SUBAGENT_CARD};
use crate::json::{self, Object};
use crate::opencode::FileChange;

/// The agent's name for a tool, and its card. Any other tool gets a generic card under its own name.
const CARDS: &[(&str, &str)] = &[
    ("Bash", SHELL_CARD),
    ("Monitor", SHELL_CARD),
    ("Agent", SUBAGENT_CARD),
    ("Task", SUBAGENT_CARD),
    ("Read", "read"),
    ("Write", "write"),
    ("Edit", "edit"),
    ("Grep", "grep"),
    ("Glob", "glob"),
    ("WebFetch", "webfetch"),
    ("WebSearch", "websearch"),
    ("Skill", "skill"),
    ("AskUserQuestion", "question"),
    ("TaskCreate", "todowrite"),
    ("TaskUpdate", "todowrite"),
    ("TodoWrite", "todowrite"),
];
/// The arguments of those tools that their cards call something else.
const RENAMED: &[(&str, &str)] = &[
    ("file_path", "path"),
    ("old_string", "oldString"),
    ("new_string", "newString"),
    ("replace_all", "replaceAll"),
    ("run_in_background", "background"),
    ("subagent_type", "agent"),
    ("glob", "include"),
    ("skill", "id"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hunk {
    old_start: u64,
    old_lines: u64,
    new_start: u64,
    new_lines: u64,
    lines: Vec<String>,
}

fn known_card(tool: &str) -> Option<&'static str> {
    CARDS.iter().find(|(name, _)| *name == tool).map(|(_, card)| *card)
}

pub fn card_name(tool: &str) -> &str {
    known_card(tool).unwrap_or(tool)
}

pub fn card_input(tool: &str, mut input: Object) -> Object {
    if known_card(tool).is_some() {
        for (from, to) in RENAMED {
            if let Some(value) = input.remove(*from) {
                input.insert((*to).to_owned(), value);
            }
        }
    }
    input
}

/// The text of an argument, or nothing.
pub fn argument<'a>(input: &'a Object, name: &str) -> &'a str {
    input.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// The metadata of a call's card. `result` is its structured result. Before the call has run, and for a subagent,
/// there is none, so the diff is made from the call's own arguments and its line numbers start at 1.
pub fn metadata(tool: &str, input: &Object, result: &Value) -> Object {
    let (old, new) = match tool {
        "Edit" => (argument(input, "old_string"), argument(input, "new_string")),
        "Write" => ("", argument(input, "content")),
        _ => return Object::new(),
    };
    let path = argument(input, "file_path");
    let mut hunks = Vec::<Hunk>::deserialize(&result["structuredPatch"]).unwrap_or_default();
    let is_new_file = result["type"] == "create";
    if hunks.is_empty() && result["type"] != "update" {
        hunks.push(replacement(old, new));
    }
    let mut patch = format!("--- {}\n+++ {path}\n", if is_new_file { "/dev/null" } else { path });
    for Hunk { old_start, old_lines, new_start, new_lines, lines } in hunks {
        patch += &format!("@@ -{old_start},{old_lines} +{new_start},{new_lines} @@\n{}\n", lines.join("\n"));
    }
    json::object(&json!({"files": [FileChange::from_patch(path.to_owned(), patch)]}))
}

fn replacement(old: &str, new: &str) -> Hunk {
    let old_lines = old.lines().count() as u64;
    let new_lines = new.lines().count() as u64;
    let removed = old.lines().map(|line| format!("-{line}"));
    let lines = removed.chain(new.lines().map(|line| format!("+{line}"))).collect();
    Hunk { old_start: old_lines.min(1), old_lines, new_start: new_lines.min(1), new_lines, lines }
}
