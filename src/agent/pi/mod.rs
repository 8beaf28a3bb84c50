//! The driver for pi, senpi and OmO, which share pi's RPC protocol.
//!
//! `client` makes calls to a running agent, and `conversation` serves a session's connection with it. `wire` and
//! `commands` have the protocol's types, `history` reads the session files, `tasks` follows OmO's subagents, and
//! `work` follows the background work.

mod catalog;
mod client;
mod commands;
mod companion;
mod conversation;
mod dialogs;
mod driver;
pub mod history;
mod models;
mod prompts;
mod steps;
mod tasks;
mod tools;
mod wake_sources;
pub mod watch;
pub mod wire;
pub mod work;

pub use client::{Agent, CompanionHost};
pub use commands::{Command, Extension};
pub use driver::KIND;
#[cfg(fuzzing)]
pub use history::replay::PiSessionFiles;
pub use tasks::{Caller, Channel, SessionFile, WorkAccess};

pub use super::Error;
