//! The tasks of one session, put together from all that tells of them. It has no I/O.
//!
//! A snapshot is believed first, then a record, and last the call that started the task.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;

use super::SessionFile;
use super::records::Record;
use super::task::Task;
use crate::agent::pi::history::files::Resume;
use crate::agent::shared::task_id::TaskId;
use crate::agent::{MAX_FOLLOWED_SUBAGENTS, Subagent, SubagentState};

#[derive(Default)]
pub struct KnownTasks {
    /// A parent comes before its children.
    tasks: IndexMap<TaskId, Known>,
    /// By the id of the task that waits.
    dependencies: HashMap<String, Vec<String>>,
}

#[derive(Default)]
struct Known {
    task: Task,
    in_snapshot: bool,
    record: Option<Record>,
    /// The id of the tool call that started it, and the description that the call gave.
    call: Option<(String, Option<String>)>,
    transcript: Option<String>,
    last_search: LastSearch,
    /// What the session was last told.
    reported: Option<Subagent>,
    /// It may differ from what the session was last told.
    changed: bool,
}

/// An ending is reported only after a last search for the transcript, so that the session shows the transcript first.
#[derive(Clone, Copy, Default, PartialEq)]
enum LastSearch {
    #[default]
    Wanted,
    Running,
    Done,
}

/// A subagent that has changed.
pub struct Change {
    pub id: String,
    /// `None` if the change is nothing that the session shows.
    pub subagent: Option<Subagent>,
    /// `None` until its transcript is found.
    pub file: Option<SessionFile>,
    /// It runs in a child process, which inherits the agent's companion.
    pub is_child_process: bool,
}

impl KnownTasks {
    pub fn any_active(&self) -> bool {
        self.tasks.values().any(|known| known.task.state().is_active())
    }

    pub fn wants_search(&self) -> bool {
        self.tasks.values().any(|known| known.last_search == LastSearch::Wanted)
    }

    pub fn has_ended(&self, id: &str) -> bool {
        self.tasks.get(id).is_some_and(|known| known.task.state().has_ended())
    }

    pub fn is_reported(&self, id: &str) -> bool {
        self.tasks.get(id).is_some_and(|known| known.reported.is_some())
    }

    pub fn take_snapshot(&mut self, tasks: impl Iterator<Item = Task>) {
        for known in self.tasks.values_mut() {
            known.in_snapshot = false;
        }
        for task in tasks {
            if let Some(known) = self.entry(&task.task_id) {
                known.in_snapshot = true;
                known.set(task);
            }
        }
        // A snapshot has a limit, so a task can leave it before its ending is seen.
        for known in self.tasks.values_mut().filter(|known| !known.in_snapshot) {
            if let Some(record) = known.record.as_ref().filter(|_| !known.task.state().has_ended()) {
                known.set(record.task.clone());
            }
        }
    }

    pub fn take_call(&mut self, call: &str, task: Task) {
        let Some(known) = self.entry(&task.task_id) else { return };
        if known.call.is_none() {
            known.call = Some((call.to_owned(), task.description.clone()));
            known.changed = true;
        }
        // A call's card must learn of a failure before the call ends, which may be before the record is read.
        if !known.in_snapshot && (known.record.is_none() || task.state() == SubagentState::Failed) {
            known.set(task);
        }
    }

    pub fn take_dependencies(&mut self, dependencies: HashMap<String, Vec<String>>) {
        for (id, known) in &mut self.tasks {
            known.changed |= dependencies.get(&**id) != self.dependencies.get(&**id);
        }
        self.dependencies = dependencies;
    }

    /// The tasks whose transcripts the scan that starts now should look for.
    pub fn begin_search(&mut self) -> Vec<Task> {
        let mut wanted = Vec::new();
        for known in self.tasks.values_mut() {
            let is_last = known.last_search == LastSearch::Wanted;
            if is_last {
                known.last_search = LastSearch::Running;
            }
            if known.transcript.is_none() && (is_last || known.task.state().is_active()) {
                let Task { task_id, child_session_id, .. } = &known.task;
                let (task_id, child_session_id) = (task_id.clone(), child_session_id.clone());
                wanted.push(Task { task_id, child_session_id, ..Task::default() });
            }
        }
        wanted
    }

    pub fn end_search(&mut self, records: Vec<Record>, mut transcripts: HashMap<TaskId, String>) {
        for record in records {
            let Some(known) = self.entry(&record.task.task_id) else { continue };
            if !known.in_snapshot {
                known.set(record.task.clone());
                // The transcript was looked for after the record was read.
                known.last_search = LastSearch::Done;
            }
            known.changed |= known.record.as_ref() != Some(&record);
            known.record = Some(record);
        }
        for (id, known) in &mut self.tasks {
            if known.transcript.is_none() {
                known.transcript = transcripts.remove(id);
                known.changed |= known.transcript.is_some();
            }
            if known.last_search == LastSearch::Running {
                known.last_search = LastSearch::Done;
            }
        }
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        if !self.tasks.values().any(Known::is_due) {
            return Vec::new();
        }
        let by_session: HashMap<_, _> = self
            .tasks
            .iter()
            .filter_map(|(id, known)| Some((known.session_id()?.to_owned(), id.to_string())))
            .collect();
        let mut changes = Vec::new();
        for (id, known) in self.tasks.iter_mut().filter(|(_, known)| known.is_due()) {
            let placement = known.record.as_ref().map(|record| &record.placement);
            let parent = placement.and_then(|placement| by_session.get(&placement.parent_session_id));
            let subagent =
                known.subagent(parent.cloned(), self.dependencies.get(&**id).cloned().unwrap_or_default());
            let is_on_host = placement.is_some_and(|placement| placement.host_session.is_some());
            changes.push(Change {
                id: id.to_string(),
                subagent: (known.reported.as_ref() != Some(&subagent)).then(|| subagent.clone()),
                file: known.file(),
                is_child_process: known.task.has_own_process() && !is_on_host,
            });
            known.reported = Some(subagent);
            known.changed = false;
        }
        changes
    }

    /// A new task may take the place of the oldest that has ended. `None` if there is no room for it.
    fn entry(&mut self, id: &TaskId) -> Option<&mut Known> {
        if self.tasks.len() >= MAX_FOLLOWED_SUBAGENTS && !self.tasks.contains_key(id) {
            let is_over =
                |known: &Known| known.task.state().has_ended() && !known.changed && !known.in_snapshot;
            self.tasks.shift_remove_index(self.tasks.values().position(is_over)?);
        }
        Some(self.tasks.entry(id.clone()).or_default())
    }
}

impl Known {
    fn set(&mut self, task: Task) {
        if self.task.status != task.status {
            self.last_search = LastSearch::Wanted;
        }
        self.changed |= self.task != task;
        self.task = task;
    }

    fn is_due(&self) -> bool {
        let is_searching = self.transcript.is_none() && self.last_search != LastSearch::Done;
        let can_wait = matches!(self.task.state(), SubagentState::Completed | SubagentState::Cancelled);
        self.changed && !(is_searching && can_wait)
    }

    /// The agent's own id for the subagent's session. A session file is named `<time>_<id>.jsonl`.
    fn session_id(&self) -> Option<&str> {
        let recorded = || self.record.as_ref()?.task.child_session_id.as_deref();
        let in_name = || Path::new(self.transcript.as_ref()?).file_stem()?.to_str()?.rsplit('_').next();
        self.task.child_session_id.as_deref().or_else(recorded).or_else(in_name)
    }

    fn file(&self) -> Option<SessionFile> {
        Some(SessionFile {
            path: self.transcript.clone()?,
            session_id: self.session_id()?.to_owned(),
            is_loaded: self.task.is_loaded(),
        })
    }

    fn subagent(&self, parent: Option<String>, waits_for: Vec<String>) -> Subagent {
        let task = &self.task;
        let (call, called_as) = self.call.clone().unzip();
        let titles = [&task.description, &called_as.flatten(), &task.task_summary, &task.name];
        let state = task.state();
        Subagent {
            id: task.task_id.to_string(),
            parent,
            call,
            title: titles.into_iter().flatten().next().map_or(&*task.task_id, String::as_str).to_owned(),
            kind: task.agent_type.as_deref().or(task.category.as_deref()).unwrap_or("subagent").to_owned(),
            state,
            result: task.final_response.clone().or_else(|| task.error_message.clone()),
            cost: task.run_stats.cost_usd.filter(|cost| *cost >= 0.0),
            activity: task.live_progress.activity.clone().filter(|_| state.is_active()),
            waits_for,
            transcript: self.transcript.as_deref().map(|file| Resume::unread(file).token()),
        }
    }
}
