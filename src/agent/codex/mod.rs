//! The driver for Codex, which speaks JSON-RPC as `codex app-server`.
//!
//! Codex calls a conversation a thread, and reports a turn as a list of items. A subagent is another thread on the
//! same pipe. `client` makes calls to a running Codex, and `conversation` serves a session's connection with it.
//! `history` reads its session files, and `work` follows its commands.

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
mod wire;
pub mod work;

pub use driver::KIND;

/// The provider of every model that Codex offers, whoever serves it.
const PROVIDER: &str = "codex";
