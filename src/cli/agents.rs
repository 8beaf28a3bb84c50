//! Pairs each agent's driver with its source of work. A new protocol takes one line in `PROTOCOLS` and one function.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::agent::claude::ClaudeDriver;
use crate::agent::codex::CodexDriver;
use crate::agent::codex::work::CodexSource;
use crate::agent::pi::work::OmoSource;
use crate::agent::pi::{Companion, PiDriver};
use crate::agent::shared::process::Program;
use crate::agent::{AgentName, Driver, Start};
use crate::board::{Board, WorkObserver};
use crate::session::OpenSessions;
use crate::store::StateDir;

struct Protocol {
    /// It is stored with each session, so it must never change.
    name: &'static str,
    /// The file names of the programs that speak it. Each also serves as a prefix.
    programs: &'static [&'static str],
    driver: fn(Program, Wiring) -> Arc<dyn Driver>,
}

/// A program of any other name is taken to speak the first.
const PROTOCOLS: &[Protocol] = &[
    Protocol { name: "pi", programs: &["omo", "senpi", "pi"], driver: pi_driver },
    Protocol { name: "claude", programs: &["claude"], driver: claude_driver },
    Protocol { name: "codex", programs: &["codex"], driver: codex_driver },
];

/// In the order in which they are looked for on `PATH`.
pub fn known_programs() -> impl Iterator<Item = &'static str> {
    PROTOCOLS.iter().flat_map(|protocol| protocol.programs).copied()
}

/// What drivers and their sources of work need of the server.
#[derive(Clone)]
pub struct Wiring {
    pub state: StateDir,
    /// Where the companion reaches the server. `None` if the person has turned the companion off.
    pub companion_socket: Option<PathBuf>,
    /// `None` for `doctor`, which starts agents but serves no session.
    pub server: Option<(Board, OpenSessions)>,
}

impl Wiring {
    /// The board, and the session that an agent's work is reported to.
    fn work_context(&self, start: &Start) -> (Board, Arc<dyn WorkObserver>) {
        let (board, open) = self.server.as_ref().expect("only a server starts an agent for a session");
        let session = open.get(&start.session).expect("a session is open while its agent starts");
        (board.clone(), session.observer())
    }
}

/// `words` is a command as the person wrote it. Its first word may name the protocol, as in `codex:npx`.
pub fn driver(mut words: Vec<String>, wiring: Wiring) -> Arc<dyn Driver> {
    let speaking = |program: &str| PROTOCOLS.iter().find(|protocol| protocol.programs.contains(&program));
    let program = match words[0].split_once(':') {
        Some((prefix, first_word)) if speaking(prefix).is_some() => {
            let prefix = prefix.to_owned();
            words[0] = first_word.to_owned();
            prefix
        }
        _ => Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let stem = Path::new(&program).file_stem().unwrap_or_default().to_string_lossy();
    let protocol = speaking(&stem).unwrap_or(&PROTOCOLS[0]);
    let name = AgentName { protocol: protocol.name.to_owned(), program };
    (protocol.driver)(Program { name, words, state: wiring.state.clone() }, wiring)
}

/// The known agents that are on `PATH`.
pub fn installed() -> Vec<&'static str> {
    let known = PROTOCOLS.iter().flat_map(|protocol| protocol.programs).copied();
    known.filter(|program| which::which(program).is_ok()).collect()
}

/// Says at once what would otherwise show only at the first prompt.
pub fn warn_if_missing(driver: &dyn Driver) {
    let program = driver.program();
    if let Err(error) = which::which(&program.words[0]) {
        tracing::warn!("the agent `{}` cannot be started: {error}", program.command_line());
    }
}

fn claude_driver(program: Program, wiring: Wiring) -> Arc<dyn Driver> {
    Arc::new(ClaudeDriver {
        program,
        source: Box::new(move |agent, start| {
            let (board, observer) = wiring.work_context(start);
            Box::new(crate::agent::claude::work::Watcher::new(agent, board, start, observer))
        }),
    })
}

fn pi_driver(program: Program, wiring: Wiring) -> Arc<dyn Driver> {
    Arc::new(PiDriver {
        program,
        companion: wiring.companion_socket.clone().map(|socket| Companion { socket }),
        source: Box::new(move |agent, start| {
            let (board, observer) = wiring.work_context(start);
            Box::new(OmoSource::new(agent, board, start, observer))
        }),
    })
}

fn codex_driver(program: Program, wiring: Wiring) -> Arc<dyn Driver> {
    Arc::new(CodexDriver {
        program,
        source: Box::new(move |terminals, start| {
            let (board, observer) = wiring.work_context(start);
            Box::new(CodexSource::new(
                board,
                observer,
                terminals,
                start.session.clone(),
                start.location.clone(),
            ))
        }),
    })
}
