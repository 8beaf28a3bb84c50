//! The driver for Codex, which speaks JSON-RPC as `codex app-server`.
//!
//! Codex calls a conversation a thread, and reports a turn as a list of items. A subagent is another thread on the
//! same pipe. `app_server` makes calls to a running Codex, `client` starts one, and `conversation` serves a session's
//! connection with it. `history` reads its session files, and `work` follows its commands. `watch` is for a Codex in
//! the person's own terminal.

mod app_server;
mod asked;
mod cards;
mod catalog;
mod client;
mod conversation;
mod dialogs;
mod driver;
mod flags;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod generate;
mod history;
mod inputs;
mod item;
mod settings;
mod steps;
mod subagents;
#[cfg(test)]
mod tests;
mod thread;
mod threads;
mod trust;
pub mod watch;
mod wire;
pub mod work;

pub use driver::KIND;

/// The provider of every model that Codex offers, whoever serves it.
const PROVIDER: &str = "codex";
