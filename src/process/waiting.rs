//! Whether a piece of work is waiting for a person's input.
//!
//! Listening to the input is not enough: a dev server listens for shortcut keys, and a test watcher for commands.
//! So unless a program can do nothing else, its output must also end in something that looks like a question.
//! Where the system does not say who listens, the work must use no CPU, and the question must be a plain one.

use std::time::Duration;

use super::keeper::protocol::Home;
use super::terminal::{Client, Snapshot, TerminalError};
use crate::log::LogDir;
use crate::util::now_millis;

/// Output that has stood for this long is a prompt, and not one frame of a spinner.
const QUIET_MILLIS: u64 = 400;
/// Node's prompt libraries start an open question with one of these.
const QUESTION_MARKS: [&str; 2] = ["? ", "◆ "];
/// A line that asks for something ends in one of these, and one that reports progress does not.
const PROMPT_ENDS: [char; 9] = [':', '?', '>', '$', '#', ']', ')', '›', '❯'];
/// How much of a log's end is searched for one of those.
const PROMPT_END_BYTES: u64 = 16;
/// A list of work must not wait long for a keeper that is stalled.
const KEEPER_TIMEOUT: Duration = Duration::from_millis(250);

/// How a thread attends to its input, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(any(target_os = "macos", feature = "macos-limits"), allow(dead_code, reason = "macOS says less"))]
pub enum Listening {
    /// The system does not say.
    Unknown,
    No,
    /// It waits for the input among other things, such as timers.
    Busy,
    /// It waits for the input alone with a timeout, or among other things with none.
    Idle,
    /// It waits for the input alone, for ever.
    Blocked,
}

/// How the output of a piece of work ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum OutputEnd {
    /// In a line that asks for something, in a list to choose from, or with a visible cursor in a full-screen program.
    Prompt,
    /// In any other unfinished line.
    Unfinished,
    /// In a finished line on a terminal, or in something that is still moving there.
    TerminalOutput,
    /// The same in the log of work that has no terminal of ours.
    LogOutput,
}

/// What the processes of a piece of work are doing.
#[derive(Clone, Copy)]
pub struct Activity {
    pub listening: Listening,
    /// It listens on a port.
    pub serves: bool,
    pub uses_cpu: bool,
}

pub fn is_waiting(activity: Activity, log: &LogDir, keeper: &Home) -> bool {
    decide(activity, || output_end(log, keeper))
}

fn decide(
    Activity { listening, serves, uses_cpu }: Activity,
    output_end: impl FnOnce() -> OutputEnd,
) -> bool {
    match listening {
        Listening::Unknown => !uses_cpu && output_end() == OutputEnd::Prompt,
        Listening::No => false,
        Listening::Blocked if !serves => true,
        _ => match output_end() {
            OutputEnd::Prompt | OutputEnd::Unfinished => true,
            // Without a terminal, programs offer no shortcut keys.
            OutputEnd::LogOutput => listening == Listening::Idle && !serves,
            OutputEnd::TerminalOutput => false,
        },
    }
}

fn output_end(log: &LogDir, keeper: &Home) -> OutputEnd {
    match Client::connect(&keeper.terminal_socket(), KEEPER_TIMEOUT).and_then(|mut client| client.snapshot())
    {
        Ok(snapshot) => end_of_screen(&snapshot),
        Err(TerminalError::NoTerminal) => end_of_log(log),
        Err(_) => OutputEnd::TerminalOutput,
    }
}

fn end_of_screen(screen: &Snapshot) -> OutputEnd {
    let cursor = &screen.cursor;
    let is_question = |row: &str| QUESTION_MARKS.iter().any(|mark| row.starts_with(mark));
    let cursor_row = screen.text.lines().nth(cursor.row.into()).unwrap_or_default();
    match cursor.visible {
        _ if screen.quiet_millis < QUIET_MILLIS => OutputEnd::TerminalOutput,
        _ if screen.secret => OutputEnd::Prompt,
        true if screen.full_screen || is_question(cursor_row) && cursor.column > 0 => OutputEnd::Prompt,
        true if cursor.column > 0 => end_of_line(cursor_row),
        // A list to choose from hides the cursor, but so do test watchers and `top`.
        false if screen.text.lines().any(is_question) => OutputEnd::Prompt,
        _ => OutputEnd::TerminalOutput,
    }
}

fn end_of_log(log: &LogDir) -> OutputEnd {
    let is_quiet = log.last_written().is_some_and(|at| now_millis() - at >= QUIET_MILLIS as i64);
    match log.tail(PROMPT_END_BYTES) {
        Ok(end) if is_quiet && !end.output.is_empty() && !end.output.ends_with('\n') => {
            end_of_line(&end.output)
        }
        _ => OutputEnd::LogOutput,
    }
}

fn end_of_line(unfinished: &str) -> OutputEnd {
    if unfinished.trim_end().ends_with(PROMPT_ENDS) { OutputEnd::Prompt } else { OutputEnd::Unfinished }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_waiting_and_listening_for_shortcuts_is_not() {
        let cases = [
            ("cat", Listening::Blocked, false, OutputEnd::LogOutput, true),
            ("an event loop that reads a pipe", Listening::Idle, false, OutputEnd::LogOutput, true),
            ("a prompt with a timer", Listening::Busy, false, OutputEnd::Prompt, true),
            ("a server that asks a question", Listening::Busy, true, OutputEnd::Prompt, true),
            ("a server with shortcuts", Listening::Idle, true, OutputEnd::LogOutput, false),
            ("a server with a thread for shortcuts", Listening::Blocked, true, OutputEnd::LogOutput, false),
            ("a test watcher", Listening::Idle, false, OutputEnd::TerminalOutput, false),
            ("an unfinished line of progress", Listening::No, false, OutputEnd::Unfinished, false),
            ("a question on macOS", Listening::Unknown, false, end_of_line("Continue? [y/N] "), true),
            ("progress on macOS", Listening::Unknown, false, end_of_line("Building... 40%"), false),
        ];
        for (name, listening, serves, output_end, expected) in cases {
            let activity = Activity { listening, serves, uses_cpu: false };
            assert_eq!(decide(activity, || output_end), expected, "{name}");
        }
        let busy = Activity { listening: Listening::Unknown, serves: false, uses_cpu: true };
        assert!(!decide(busy, || OutputEnd::Prompt));
    }
}
