//! The agent's tools under the names and argument names that OpenCode's clients draw cards for.

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::json::Object;
use crate::opencode::ShellId;

pub const SHELL: &str = "shell";

/// The metadata of a running card.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Progress<'a> {
    #[serde(rename = "shellID")]
    pub shell: Option<&'a ShellId>,
    pub output: Option<&'a str>,
}

pub fn card_name(tool: &str) -> &str {
    match tool {
        "bash" => SHELL,
        other => other,
    }
}

pub fn card_input(tool: &str, mut arguments: Object) -> Object {
    if tool == "bash"
        && let Some(background) = arguments.remove("run_in_background")
    {
        arguments.insert("background".to_owned(), background);
    }
    arguments
}
