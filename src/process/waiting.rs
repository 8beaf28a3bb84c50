//! Whether a piece of work is waiting for a person's input.
//!
//! Listening to the input is not enough: a dev server listens for shortcut keys, and a test watcher for commands.
//! So unless a program can do nothing else, its output must also end in something that looks like a question.

use std::time::Duration;

use super::keeper::protocol::Home;
use super::terminal::{Client, Snapshot, TerminalError};
use crate::log::LogDir;
use crate::util::now_millis;

/// Output that has stood for this long is a prompt, and not one frame of a spinner.
const QUIET_MILLIS: u64 = 400;
/// Node's prompt libraries start an open question with one of these.
const QUESTION_MARKS: [&str; 2] = ["? ", "◆ "];
/// A list of work must not wait long for a keeper that is stalled.
const KEEPER_TIMEOUT: Duration = Duration::from_millis(250);

/// How a thread attends to its input, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(target_os = "macos", expect(dead_code, reason = "macOS does not say what a thread is blocked on"))]
pub enum Listening {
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
    /// In an unfinished line, in a list to choose from, or with a visible cursor in a full-screen program.
    Prompt,
    /// In a finished line on a terminal, or in something that is still moving there.
    TerminalOutput,
    /// The same in the log of work that has no terminal of ours.
    LogOutput,
}

/// `serves` says that the work listens on a port.
pub fn is_waiting(listening: Listening, serves: bool, log: &LogDir, keeper: &Home) -> bool {
    decide(listening, serves, || output_end(log, keeper))
}

fn decide(listening: Listening, serves: bool, output_end: impl FnOnce() -> OutputEnd) -> bool {
    match listening {
        Listening::No => false,
        Listening::Blocked if !serves => true,
        _ => match output_end() {
            OutputEnd::Prompt => true,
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
    let is_prompt = if cursor.visible {
        cursor.column > 0 || screen.full_screen
    } else {
        // A list to choose from hides the cursor, but so do test watchers and `top`.
        screen.text.lines().any(|row| QUESTION_MARKS.iter().any(|mark| row.starts_with(mark)))
    };
    if screen.quiet_millis >= QUIET_MILLIS && (is_prompt || screen.secret) {
        OutputEnd::Prompt
    } else {
        OutputEnd::TerminalOutput
    }
}

fn end_of_log(log: &LogDir) -> OutputEnd {
    let is_quiet = log.last_written().is_some_and(|at| now_millis() - at >= QUIET_MILLIS as i64);
    let last_character = log.tail(char::MAX_LEN_UTF8 as u64).ok().and_then(|page| page.output.chars().last());
    if is_quiet && last_character.is_some_and(|character| character != '\n') {
        OutputEnd::Prompt
    } else {
        OutputEnd::LogOutput
    }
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
            ("an unfinished line of progress", Listening::No, false, OutputEnd::Prompt, false),
        ];
        for (name, listening, serves, output_end, expected) in cases {
            assert_eq!(decide(listening, serves, || output_end), expected, "{name}");
        }
    }
}
