//! How what Claude Code's commands leave running is recognised, and whose it is.

use std::sync::Mutex;

use indexmap::IndexMap;
use tokio_util::task::TaskTracker;

use crate::agent::claude::SHELL_MARK;
use crate::source::Lister;
use crate::source::leftover::{Signs, Stray, Verdict};
use crate::util::{Millis, lock, now_millis, tail};

/// The agent's commands have this variable with a value that ends in `_agent`, and its hooks and MCP servers with
/// one that ends in `_harness`.
const ROLE_MARK: &str = "AI_AGENT";
/// How many commands are remembered, and how much of the text of each.
const MAX_RUNS: usize = 256;
const MAX_COMMAND_BYTES: usize = 4 << 10;
/// A command may start this long before we read of it.
const FRAME_DELAY: Millis = 1000;

pub struct ClaudeSigns {
    lister: Lister,
    /// The latest commands, by the id of their call. No mark tells which subagent ran a command, so their times do.
    runs: Mutex<IndexMap<String, Run>>,
    /// Has a token while we end commands that are not listed.
    pub stops: TaskTracker,
}

struct Run {
    subagent: Option<String>,
    command: String,
    started_at: Millis,
    ended_at: Option<Millis>,
}

impl ClaudeSigns {
    pub fn new(lister: Lister) -> Self {
        Self { lister, runs: Mutex::default(), stops: TaskTracker::new() }
    }

    pub fn note_start(&self, call: &str, command: &str, subagent: Option<String>) {
        let mut runs = lock(&self.runs);
        let command = tail(command, MAX_COMMAND_BYTES).to_owned();
        runs.insert(call.to_owned(), Run { subagent, command, started_at: now_millis(), ended_at: None });
        let excess = runs.len().saturating_sub(MAX_RUNS);
        runs.drain(..excess);
    }

    pub fn note_end(&self, call: &str) {
        if let Some(run) = lock(&self.runs).get_mut(call) {
            run.ended_at.get_or_insert_with(now_millis);
        }
    }
}

impl Signs for ClaudeSigns {
    fn judge(&self, stray: &Stray) -> Verdict {
        let (shell, role) = (stray.mark(SHELL_MARK), stray.mark(ROLE_MARK).unwrap_or_default());
        let is_of_command = shell.is_some() || role.ends_with("_agent");
        if !is_of_command && (stray.in_agents_session || role.ends_with("_harness")) {
            return Verdict::Helper;
        }
        let shell = shell.and_then(|pid| stray.table.find(pid.parse().ok()?));
        let command_runs =
            shell.is_some_and(|shell| shell < stray.process && stray.beneath_agent.contains(&shell));
        if command_runs || !self.stops.is_empty() {
            return Verdict::Pending;
        }
        let (arguments, started_at) = (stray.table.arguments(stray.process), stray.process.started_at());
        let subagent = subagent_of(&arguments, started_at, &lock(&self.runs)).map(str::to_owned);
        self.lister.leftover(subagent.as_deref())
    }
}

/// The subagent whose command started a process. `None` for the agent's own, and whenever it is in doubt, so that a
/// stop of a subagent ends nothing of another's.
fn subagent_of<'a>(
    arguments: &[String],
    started_at: Millis,
    runs: &'a IndexMap<String, Run>,
) -> Option<&'a str> {
    let was_running = |run: &&Run| {
        run.started_at - FRAME_DELAY <= started_at && run.ended_at.is_none_or(|at| started_at <= at)
    };
    let mut candidates: Vec<_> = runs.values().filter(was_running).collect();
    let words_in = |run: &Run| arguments.iter().filter(|word| run.command.contains(*word)).count();
    let most = candidates.iter().map(|run| words_in(run)).max()?;
    candidates.retain(|run| words_in(run) == most);
    let subagent = candidates[0].subagent.as_deref();
    subagent.filter(|_| candidates.iter().all(|run| run.subagent.as_deref() == subagent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leftover_is_a_subagents_only_if_the_time_or_the_words_leave_no_doubt() {
        let run = |subagent: Option<&str>, command: &str, started_at, ended_at| {
            let subagent = subagent.map(str::to_owned);
            (command.to_owned(), Run { subagent, command: command.to_owned(), started_at, ended_at })
        };
        let runs = IndexMap::from([
            run(Some("a"), "./start.sh", 10_000, Some(11_000)),
            run(None, "npm test", 20_000, None),
            run(Some("b"), "nohup npm run dev &", 30_000, Some(31_000)),
        ]);
        let owner = |line: &str, at| subagent_of(&shell_words::split(line).unwrap(), at, &runs);
        assert_eq!(owner("postgres", 10_500), Some("a"));
        assert_eq!(owner("postgres", 15_000), None);
        assert_eq!(owner("npm run dev", 30_500), Some("b"));
        assert_eq!(owner("postgres", 30_500), None);
    }
}
