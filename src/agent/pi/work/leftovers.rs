//! How what the agent's commands and eval cells leave running is recognised, and whose it is.
//!
//! Monitors and interpreters have no mark that the agent's helpers lack. So whatever has left the agent's process
//! session is taken for work, unless it is known to be a helper.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

use indexmap::IndexMap;
use tokio_util::task::TaskTracker;

use crate::process::{Process, Table};
use crate::source::Lister;
use crate::source::leftover::{Signs, Stray, Verdict};
use crate::util::lock;

/// The `bash` tool sets both.
const SESSION_MARK: &str = "PI_SESSION_ID";
const SESSION_FILE_MARK: &str = "PI_SESSION_FILE";
/// JavaScript cells run in a thread of the agent. The companion gives that thread this variable.
const CELL_MARK: &str = "BACKROOM_CELL";
/// The scripts of the interpreters that run the cells of other languages.
const INTERPRETER_SCRIPTS: [&str; 3] = ["prelude.py", "runner.rb", "runner.jl"];
/// How many subagents are remembered. Past that, the oldest are forgotten.
const MAX_SUBAGENTS: usize = 4096;

pub struct PiSigns {
    lister: Lister,
    /// Each subagent's id, and its session's if that is known.
    subagents: Mutex<IndexMap<String, Option<String>>>,
    /// Has a token while any cell runs. What a cell has started may then still be that cell's.
    pub cells: TaskTracker,
}

impl PiSigns {
    pub fn new(lister: Lister) -> Self {
        Self { lister, subagents: Mutex::default(), cells: TaskTracker::new() }
    }

    pub fn note_subagent(&self, id: &str, session: Option<String>) {
        let mut subagents = lock(&self.subagents);
        subagents.insert(id.to_owned(), session);
        let excess = subagents.len().saturating_sub(MAX_SUBAGENTS);
        subagents.drain(..excess);
    }
}

impl Signs for PiSigns {
    fn judge(&self, stray: &Stray) -> Verdict {
        let (session, file) = (stray.mark(SESSION_MARK), stray.mark(SESSION_FILE_MARK).unwrap_or_default());
        let arguments = stray.table.arguments(stray.process);
        let is_of_work = session.is_some() || is_of_script_cell(stray.process, stray.table);
        let is_task_host = arguments.iter().any(|argument| argument == "--internal-rpc-host-supervisor");
        // Python starts this one by itself, for a cell that uses several processes.
        let is_pythons_own = arguments.iter().any(|argument| argument.starts_with("from multiprocessing."));
        if is_task_host
            || is_pythons_own
            || is_interpreter(&arguments)
            || stray.in_agents_session && !is_of_work
        {
            return Verdict::Helper;
        }
        // A subagent's session file is in a folder that is named for the subagent.
        let is_its = |(id, its_session): &(&String, &Option<String>)| {
            session.is_some() && **its_session == session
                || Path::new(&file).iter().any(|part| part == id.as_str())
        };
        let subagent = lock(&self.subagents).iter().find(is_its).map(|(id, _)| id.clone());
        self.lister.leftover(subagent.as_deref())
    }

    fn left_beneath(&self, beneath: &HashSet<Process>, table: &Table) -> Vec<Process> {
        if self.is_busy() { Vec::new() } else { left_by_cells(beneath, table) }
    }

    fn is_busy(&self) -> bool {
        !self.cells.is_empty()
    }
}

/// The children of interpreters, the orphans in their process sessions, and what JavaScript cells have started.
/// Those that descend from another of them share its row.
fn left_by_cells(beneath: &HashSet<Process>, table: &Table) -> Vec<Process> {
    let interpreters: HashSet<i32> = beneath
        .iter()
        .filter(|process| is_interpreter(&table.arguments(**process)))
        .map(|process| process.pid)
        .collect();
    let in_their_sessions =
        |process| table.session(process).is_some_and(|session| interpreters.contains(&session));
    let is_left = |process: &Process| match table.parent(*process) {
        Some(parent) if interpreters.contains(&parent.pid) => true,
        _ if beneath.contains(process) => table.marks(*process, &[CELL_MARK]).get(CELL_MARK).is_some(),
        parent => in_their_sessions(*process) && !parent.is_some_and(in_their_sessions),
    };
    table.processes().filter(is_left).collect()
}

fn is_of_script_cell(process: Process, table: &Table) -> bool {
    table
        .with_descendants([process])
        .iter()
        .any(|member| table.marks(*member, &[CELL_MARK]).get(CELL_MARK).is_some())
}

fn is_interpreter(arguments: &[String]) -> bool {
    let script = arguments.last().map(Path::new).filter(|script| script.is_absolute());
    script.is_some_and(|script| INTERPRETER_SCRIPTS.iter().any(|name| script.ends_with(name)))
}
