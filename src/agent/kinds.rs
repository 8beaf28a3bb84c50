//! Finds the driver for an agent's command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::shared::process::Program;
use super::{AgentName, Driver, KINDS};
use crate::store::StateDir;

/// The agents that speak one protocol.
pub struct AgentKind {
    /// It is stored with each session, so it must never change.
    pub protocol: &'static str,
    /// The file names of their programs. Each also serves as a prefix of a command.
    pub programs: &'static [&'static str],
    pub driver: fn(Program) -> Arc<dyn Driver>,
}

/// In the order in which they are looked for on `PATH`.
pub fn known_programs() -> impl Iterator<Item = &'static str> {
    KINDS.iter().flat_map(|kind| kind.programs).copied()
}

/// The known agents that are on `PATH`.
pub fn installed() -> impl Iterator<Item = &'static str> {
    known_programs().filter(|program| which::which(program).is_ok())
}

/// `words` is a command as the person wrote it. Its first word may name the protocol, as in `codex:npx`.
pub fn driver(mut words: Vec<String>, state: StateDir, companion_socket: Option<PathBuf>) -> Arc<dyn Driver> {
    let kind_of = |program: &str| KINDS.iter().find(|kind| kind.programs.contains(&program));
    let program = match words[0].split_once(':') {
        Some((prefix, first_word)) if kind_of(prefix).is_some() => {
            let prefix = prefix.to_owned();
            words[0] = first_word.to_owned();
            prefix
        }
        _ => Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let stem = Path::new(&program).file_stem().unwrap_or_default().to_string_lossy();
    let kind = kind_of(&stem).unwrap_or(&KINDS[0]);
    let name = AgentName { protocol: kind.protocol.to_owned(), program };
    (kind.driver)(Program { name, words, state, companion_socket })
}
