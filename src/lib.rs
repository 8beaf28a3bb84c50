//! backroom shows a coding agent's background work as OpenCode shells, with live output and a real Stop.
//!
//! The program's interface is its command line and its HTTP API. `docs/architecture.md` explains the modules.
#![deny(clippy::unwrap_used)]

mod agent;
mod board;
mod cli;
mod events;
#[cfg(fuzzing)]
pub mod fuzz;
mod http;
mod json;
mod lines;
mod log;
mod opencode;
mod process;
mod session;
mod source;
mod store;
mod upstream;
mod util;
mod work;
mod workspace;

pub use cli::main;
