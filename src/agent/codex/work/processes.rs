//! Finds the processes of Codex's commands, and recognises what those leave running.

use std::sync::Mutex;

use indexmap::IndexSet;

use super::CommandId;
use crate::agent::shared::leaders::Leaders;
use crate::process::{Evidence, Family, KEEPER_VARIABLE, Keeper, Mark, Process, Table};
use crate::source::Lister;
use crate::source::leftover::{Signs, Stray, Verdict};
use crate::util::{Millis, lock, now_millis};

/// Each process of a command has both variables, and an MCP server has neither.
pub const THREAD_MARK: &str = "CODEX_THREAD_ID";
pub const CALL_MARK: &str = "CODEX_TOOL_CALL_ID";
/// How many subagents are remembered. Past that, the oldest are forgotten.
const MAX_SUBAGENTS: usize = 4096;

/// The processes of one command.
#[derive(Clone)]
pub struct Processes {
    pub family: Family,
    marks: Vec<Mark>,
    command: String,
    started_at: Millis,
}

impl Processes {
    pub fn new(keeper: Process, id: &CommandId, command: &str) -> Self {
        let marks = vec![Mark::new(THREAD_MARK, &id.thread), Mark::new(CALL_MARK, &id.item)];
        let evidence =
            Evidence { keeper: Keeper::Shared(keeper), marks: marks.clone(), ..Evidence::default() };
        Self { family: Family::new(evidence), marks, command: command.to_owned(), started_at: now_millis() }
    }

    /// Finds the command's first process. On macOS, that is the only way to those of Apple's programs.
    pub async fn find_leader(&self, leaders: &Leaders) -> Option<Process> {
        if self.family.leader().is_none() {
            let this = self.clone();
            let pick = move |leaders: &[Process], table: &Table| this.pick(leaders, table);
            self.family.set_leader(leaders.claim(async { pick }).await?);
        }
        self.family.leader()
    }

    fn pick(&self, leaders: &[Process], table: &Table) -> Option<Process> {
        let marks_of = |leader| table.marks(leader, &[THREAD_MARK, CALL_MARK, KEEPER_VARIABLE]);
        // What has detached is no first process. Its parent is the keeper, or on macOS launchd.
        let is_beneath_agent = |leader: &Process| {
            table
                .parent(*leader)
                .is_some_and(|parent| parent.pid != 1 && Some(parent) != self.family.keeper().process())
        };
        let leaders = leaders.iter().copied().filter(is_beneath_agent);
        let words = shell_words::split(&self.command).unwrap_or_default();
        let runs_it_unmarked = |leader: &Process| {
            let (marks, arguments) = (marks_of(*leader), table.arguments(*leader));
            // A shell replaces itself with its last command.
            let is_part =
                !arguments.is_empty() && words.windows(arguments.len()).any(|part| part == arguments);
            marks.get(CALL_MARK).or(marks.get(KEEPER_VARIABLE)).is_none()
                && (arguments.contains(&self.command) || is_part)
        };
        let marked = leaders.clone().find(|leader| self.marks.iter().all(|mark| marks_of(*leader).has(mark)));
        marked.or_else(|| {
            leaders
                .filter(runs_it_unmarked)
                .min_by_key(|leader| leader.started_at().abs_diff(self.started_at))
        })
    }
}

pub struct CodexSigns {
    lister: Lister,
    /// The threads of the subagents that have run a command.
    subagents: Mutex<IndexSet<String>>,
}

impl CodexSigns {
    pub fn new(lister: Lister) -> Self {
        Self { lister, subagents: Mutex::default() }
    }

    pub fn note_subagent(&self, thread: &str) {
        let mut subagents = lock(&self.subagents);
        subagents.insert(thread.to_owned());
        let excess = subagents.len().saturating_sub(MAX_SUBAGENTS);
        subagents.drain(..excess);
    }
}

impl Signs for CodexSigns {
    fn judge(&self, stray: &Stray) -> Verdict {
        if stray.mark(CALL_MARK).is_none() && stray.would_show_marks() {
            return Verdict::Helper;
        }
        let subagent = stray.mark(THREAD_MARK).filter(|thread| lock(&self.subagents).contains(thread));
        self.lister.leftover(subagent.as_deref())
    }
}
