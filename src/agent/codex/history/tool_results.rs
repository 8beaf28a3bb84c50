//! What Codex has told its model about a command. Only its session file has that. These calls block.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::rollout::{Line, Record};
use crate::agent::shared::jsonl::{mentions, read_end};
use crate::json;

/// How much of the end of a session file is searched. What we look for was written moments ago.
const SEARCH_BYTES: u64 = 4 << 20;
/// How Codex begins an output of which it has left a part out.
const TRUNCATED: &str = "Warning: truncated output";

/// What a tool's result says about a command.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Report {
    /// Codex's number for the command, if it was still running.
    pub session_id: Option<u64>,
    pub exit_code: Option<i32>,
    pub output: String,
}

impl Report {
    /// A tool's own result has some lines about the command and then its output. Only those lines are believed.
    pub fn parse(result: &str) -> Option<Self> {
        let (facts, output) = result.split_once("\nOutput:\n")?;
        let fact = |name: &str| facts.lines().find_map(|line| line.strip_prefix(name));
        let report = Self {
            session_id: fact("Process running with session ID ").and_then(|id| id.parse().ok()),
            exit_code: fact("Process exited with code ").and_then(|code| code.parse().ok()),
            output: output.to_owned(),
        };
        (report.session_id.is_some() || report.exit_code.is_some()).then_some(report)
    }

    /// The result of an older tool for commands: JSON, or some lines about the command and then its output.
    pub fn of_older_tool(result: String) -> Self {
        let as_json: Value = json::decode(result.as_bytes()).unwrap_or_default();
        let (exit_code, output) = match (as_json["output"].as_str(), result.split_once("\nOutput:\n")) {
            (Some(output), _) => {
                (as_json["metadata"]["exit_code"].as_i64().and_then(|code| code.try_into().ok()), output)
            }
            (None, Some((facts, output))) if facts.starts_with("Exit code: ") => {
                (facts.split_whitespace().nth(2).and_then(|code| code.parse().ok()), output)
            }
            _ => (None, &*result),
        };
        Self { session_id: None, exit_code, output: output.to_owned() }
    }

    /// Newer models call their tools from a script, which usually prints each result as a line of JSON.
    fn all_in(result: &str) -> Vec<Self> {
        match Self::parse(result) {
            Some(report) => vec![report],
            None => result.lines().filter_map(|line| json::decode(line.as_bytes()).ok()).collect(),
        }
    }

    fn is_of(&self, process: &str) -> bool {
        self.session_id.is_some_and(|id| id.to_string() == process)
    }
}

/// The start of the output of a command that the model has just stopped waiting for.
pub fn first_output(file: &Path, process: &str) -> Option<String> {
    let end = read_end(file, SEARCH_BYTES).ok()?;
    let candidates = end.split(|&byte| byte == b'\n').filter(|line| mentions(line, process));
    let reports = candidates.filter_map(decode).flat_map(|record| match record {
        Record::FunctionCallOutput { output, .. } => Report::all_in(&output.into_text()),
        _ => Vec::new(),
    });
    let first = reports.into_iter().find(|report| report.is_of(process))?;
    (!first.output.starts_with(TRUNCATED)).then_some(first.output)
}

/// Whether the model's newest call that reads from this command has given its exit code, or has yet to return.
pub fn saw_ending(file: &Path, process: &str) -> bool {
    let Ok(end) = read_end(file, SEARCH_BYTES) else { return false };
    let lines: Vec<_> = end.split(|&byte| byte == b'\n').collect();
    let poll_at = |(place, line): (usize, &&[u8])| {
        if !mentions(line, "write_stdin") {
            return None;
        }
        let Record::FunctionCall(call) = decode(line)? else { return None };
        let names_process =
            call.arguments.split(|c: char| !c.is_ascii_digit()).any(|number| number == process);
        names_process.then_some((place, call.call_id))
    };
    let Some((place, poll)) = lines.iter().enumerate().rev().find_map(poll_at) else { return false };
    for record in lines[place..].iter().filter(|line| mentions(line, &poll)).filter_map(|line| decode(line)) {
        if let Record::FunctionCallOutput { call_id, output } = record
            && call_id == poll
        {
            let reports = Report::all_in(&output.into_text());
            return !reports.is_empty() && reports.iter().all(|report| report.exit_code.is_some());
        }
    }
    true
}

fn decode(line: &[u8]) -> Option<Record> {
    json::decode::<Line>(line).ok()?.into_record()
}
