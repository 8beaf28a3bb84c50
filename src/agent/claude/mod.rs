//! The driver for Claude Code, which speaks its stream-JSON protocol.
//!
//! `client` makes calls to a running agent, and `conversation` serves a session's connection with it. `translator`
//! turns the agent's frames into events, with no I/O. `wire` has the protocol's types, `history` reads
//! the session files, and `work` follows the background work. `watch` is for an agent in the person's own terminal.

mod catalog;
mod client;
mod conversation;
mod dialogs;
mod driver;
mod history;
mod marks;
mod notices;
mod registry;
mod rewind;
mod steps;
mod subagents;
#[cfg(test)]
mod tests;
mod todos;
mod tools;
mod translator;
mod wake_sources;
pub mod watch;
pub mod wire;
pub mod work;

pub use client::Agent;
pub use driver::KIND;
pub use marks::SHELL_MARK;

/// The provider of all its models, whoever serves them.
const PROVIDER: &str = "claude-code";

/// Takes any bytes as the agent's frames, and as the lines of a session file. It must not panic.
#[cfg(any(test, fuzzing))]
pub fn decode_anything(bytes: &[u8]) -> Vec<super::AgentEvent> {
    let mut translator = translator::Translator::default();
    let mut stored_steps = steps::ClaudeSteps::default();
    let mut events = Vec::new();
    for line in bytes.split(|&byte| byte == b'\n') {
        let _ = history::replay::replay_line(line, &mut stored_steps);
        match crate::json::decode(line) {
            Ok(wire::ClaudeFrame::ControlRequest { request_id, request: Some(request) }) => {
                events.push(super::AgentEvent::Ask(dialogs::ask(&request_id, &request)));
            }
            Ok(frame) => translator.translate(frame, &mut events),
            Err(_) => {}
        }
    }
    let _ = history::files::branch(&mut std::io::Cursor::new(bytes), 0);
    events
}
