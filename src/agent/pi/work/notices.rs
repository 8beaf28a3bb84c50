//! Reads the prose that the agent writes for its model. All guessing from wording is confined to this file.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::facts::{Fact, Feed, Observation};
use crate::work::{Kind, Outcome};

const OPEN: &str = "<system-reminder>";
const CLOSE: &str = "</system-reminder>";

macro_rules! pattern {
    ($pattern:literal) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("a valid pattern"));
        &*PATTERN
    }};
}

/// The bodies of the reminders that make up a message. A message that is not a notice has none.
pub fn reminders(message: &str) -> impl Iterator<Item = &str> {
    let parts = message.strip_prefix(OPEN).into_iter().flat_map(|rest| rest.split(OPEN));
    parts.map(|part| part.rsplit_once(CLOSE).map_or(part, |(body, _)| body))
}

pub fn terminal(notice: &str) -> Option<Vec<Fact>> {
    let (headline, rest) = notice.split_once('\n').unwrap_or((notice, ""));
    let found = pattern!(
        r"^Background terminal session ([^ ]+) (?:finished: |was stopped when .*? \()([0-9A-Za-z_]+)(?: \(?exit code (-?[0-9]+))?"
    )
    .captures(headline)?;
    let id = found[1].to_owned();
    // A session that we never saw start is still listed.
    let mut facts = vec![Observation::new(&id, Kind::Terminal).into()];
    if let Some(output) = rest.strip_prefix("Final output:\n") {
        let shortened = output.rsplit_once("\n[Final output truncated");
        facts.push(window(&id, shortened.map_or(output, |(tail, _)| tail), shortened.is_some()));
    }
    facts.push(Fact::Ended { id, outcome: status(&found[2], code(&found, 3)), from: Some(Feed::Notices) });
    Some(facts)
}

pub fn cell(notice: &str) -> Option<Vec<Fact>> {
    let (headline, rest) = notice.split_once('\n').unwrap_or((notice, ""));
    let found = pattern!(r"^Detached eval cell (.+) \([^ ()]+\) (completed|failed|cancelled|was killed)")
        .captures(headline)?;
    let id = found[1].to_owned();
    let outcome = cell_state(&found[2]).unwrap_or(Outcome::Timeout);
    let capped = rest.strip_prefix("Buffered output tail:\n");
    // The last line is a note on the kernel, and a stopped cell's output follows two lines of status.
    let output = capped.unwrap_or(rest).rsplit_once('\n').map_or("", |(output, _)| output);
    let output = pattern!(r"\A(?:[0-9]+/[0-9]+ cells? running\n.*\n?|\(no output\)\z)").replace(output, "");
    Some(vec![window(&id, &output, capped.is_some()), Fact::Ended { id, outcome, from: Some(Feed::Notices) }])
}

/// How a cell in this state ended, if it has.
pub fn cell_state(state: &str) -> Option<Outcome> {
    match state {
        "completed" | "complete" => Some(Outcome::Exit(0)),
        "failed" | "error" => Some(Outcome::Exit(1)),
        "cancelled" => Some(Outcome::Agent),
        _ => None,
    }
}

/// The id in the result of a call that started background work.
pub fn started_id(result: &str) -> Option<&str> {
    let found = pattern!(
        r"^(?:Command (?:running in|is still running; auto-detached to) background|Monitor started) with ID: ([0-9A-Za-z_.-]+)"
    );
    Some(found.captures(result)?.get(1)?.as_str())
}

/// The output that the result of such a call quotes.
pub fn early_output(id: &str, result: &str) -> Option<Fact> {
    let (_, rest) = result.split_once("\n\n")?;
    let partial = rest
        .strip_prefix("Partial output:\n")
        .map(|rest| rest.rsplit_once("\n\n").map_or(rest, |(text, _)| text));
    Some(window(id, partial.or(result.starts_with("Command running").then_some(rest))?, false))
}

/// What `bash_output` says with `view: "screen"`: a status line, and then the rows.
pub fn screen(id: &str, view: &str) -> Option<Vec<Fact>> {
    let (headline, rows) = view.split_once('\n').unwrap_or((view, ""));
    let found = pattern!(r"^status: ([0-9A-Za-z_]+)(?: exit_code: (-?[0-9]+))?").captures(headline)?;
    let mut facts =
        vec![Fact::Window { id: id.to_owned(), from: Feed::Peeks, text: whole_lines(rows), cut: false }];
    if &found[1] != "running" {
        let outcome = status(&found[1], code(&found, 2));
        facts.push(Fact::Ended { id: id.to_owned(), outcome, from: Some(Feed::Peeks) });
    }
    Some(facts)
}

/// What a notice says of one monitor.
#[derive(Debug, PartialEq)]
pub struct MonitorEvent<'a> {
    pub description: &'a str,
    pub lines: String,
    pub outcome: Option<Outcome>,
}

/// Splits a notice by monitor. A description may hold anything, so only known ones are looked for.
pub fn monitor_events<'a>(notice: &str, descriptions: &[&'a str]) -> Vec<MonitorEvent<'a>> {
    let mut events: Vec<MonitorEvent> = Vec::new();
    let mut ours = false;
    for mut line in notice.lines() {
        if let Some(rest) = line.strip_prefix("Monitor event(") {
            let known = descriptions
                .iter()
                .find_map(|known| Some((known, rest.strip_prefix(known)?.strip_prefix("): ")?)));
            ours = known.is_some();
            if let Some((description, first)) = known {
                events.push(MonitorEvent { description, lines: String::new(), outcome: None });
                line = first;
            }
        }
        if !ours {
            continue;
        }
        let Some(event) = events.last_mut() else { continue };
        match pattern!(r"^watcher (?:killed at deadline \()?(completed|killed|timed_out|exited[0-9_]*|signal_[0-9A-Z]+)\)?(?: \(exit code (-?[0-9]+)\))?$").captures(line) {
            Some(found) => event.outcome = Some(status(&found[1], code(&found, 2))),
            None => event.lines.extend([line, "\n"]),
        }
    }
    events
}

fn status(word: &str, code: Option<i32>) -> Outcome {
    match (word, word.strip_prefix("signal_")) {
        (_, Some(signal)) => Outcome::Signal(signal.to_owned()),
        ("completed", _) => Outcome::Exit(code.unwrap_or(0)),
        ("killed", _) => Outcome::Agent,
        ("timed_out", _) => Outcome::Timeout,
        _ => code.or_else(|| word.strip_prefix("exited_")?.parse().ok()).map_or(Outcome::Lost, Outcome::Exit),
    }
}

fn code(found: &Captures, group: usize) -> Option<i32> {
    found.get(group)?.as_str().parse().ok()
}

fn window(id: &str, text: &str, cut: bool) -> Fact {
    Fact::Window { id: id.to_owned(), from: Feed::Notices, text: whole_lines(text), cut }
}

/// The agent trims what it quotes. Ending every quote alike lets quotes be compared.
fn whole_lines(text: &str) -> String {
    match text.trim_end() {
        "" => String::new(),
        text => format!("{text}\n"),
    }
}
