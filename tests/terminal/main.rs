//! Keepers and their terminals.

mod keeper;
#[path = "../support/mod.rs"]
mod support;
mod tty;
