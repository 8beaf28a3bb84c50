//! OmO's subagents, which it calls tasks. Their state comes from the agent's events, and their transcript from a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::task::JoinSet;

use super::client::Agent;
use super::commands::{Command, Extension};
use super::files::{self, Resume};
use crate::agent::{AgentEvent, Error, Subagent, SubagentState};
use crate::json::{self, lenient};
use crate::util::{blocking, read_limited};

const MAX_TASKS: usize = 1024;
const MAX_RECORD_BYTES: usize = 4 << 20;
/// How often to look for the transcripts that active subagents have not created yet.
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// The answers that mean that a request was carried out. Any other is a refusal.
const SEND_SUCCESSES: [&str; 3] = ["steered", "revived", "queued"];
const CANCEL_SUCCESSES: [&str; 2] = ["cancelled", "released"];

#[derive(Clone, Deserialize)]
struct Task {
    task_id: String,
    status: String,
    residency_state: Option<String>,
    description: Option<String>,
    task_summary: Option<String>,
    agent_type: Option<String>,
    category: Option<String>,
    child_session_id: Option<String>,
    final_response: Option<String>,
    error_message: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    live_progress: Progress,
}

#[derive(Clone, Default, Deserialize)]
struct Progress {
    activity: Option<String>,
}

struct Known {
    task: Task,
    transcript: Option<String>,
    /// What the session was last told.
    reported: Option<Subagent>,
    /// The task has changed since the last search began.
    changed: bool,
}

pub struct Tasks {
    stores: Stores,
    known: BTreeMap<String, Known>,
    /// At most one search runs at a time. It gives each task that it looked for, with what it found.
    search: JoinSet<Vec<(Task, Option<String>)>>,
}

impl Tasks {
    pub fn new(directory: &str, session_file: Option<&str>) -> Self {
        let agent_home =
            session_file.and_then(|file| Some(files::sessions_root(Path::new(file))?.parent()?.into()));
        let stores = Stores { project: directory.into(), agent_home };
        Self { stores, known: BTreeMap::new(), search: JoinSet::new() }
    }

    /// Takes a snapshot of the session's tasks. One of an unexpected shape costs only itself.
    pub fn update(&mut self, snapshot: &Value, events: &mut Vec<AgentEvent>) {
        let tasks = snapshot["tasks"].as_array().into_iter().flatten();
        for task in tasks.filter_map(|task| Task::deserialize(task).ok()) {
            if self.known.len() >= MAX_TASKS && !self.known.contains_key(&task.task_id) {
                continue;
            }
            let new = || Known { task: task.clone(), transcript: None, reported: None, changed: true };
            let known = self.known.entry(task.task_id.clone()).or_insert_with(new);
            known.changed |= known.task.status != task.status;
            known.task = task;
            // An ending is reported only after a last search, so that the session shows the transcript first.
            if known.transcript.is_some() || !known.task.state().has_ended() {
                known.report(events);
            }
        }
        self.start_search(Duration::ZERO);
    }

    /// Waits for a search to end. It is safe to cancel.
    pub async fn step(&mut self, events: &mut Vec<AgentEvent>) {
        let Some(searched) = self.search.join_next().await else { return std::future::pending().await };
        for (task, transcript) in searched.unwrap_or_default() {
            if let Some(known) = self.known.get_mut(&task.task_id)
                && (transcript.is_some() || !known.changed)
            {
                known.transcript = transcript;
                known.report(events);
            }
        }
        let any_changed = self.known.values().any(|known| known.changed && known.transcript.is_none());
        self.start_search(if any_changed { Duration::ZERO } else { SEARCH_INTERVAL });
    }

    fn start_search(&mut self, delay: Duration) {
        if !self.search.is_empty() {
            return;
        }
        let mut wanted = Vec::new();
        for known in self.known.values_mut().filter(|known| known.transcript.is_none()) {
            if std::mem::take(&mut known.changed) || known.task.state().is_active() {
                wanted.push(known.task.clone());
            }
        }
        if wanted.is_empty() {
            return;
        }
        let stores = self.stores.clone();
        self.search.spawn(async move {
            tokio::time::sleep(delay).await;
            blocking(move || stores.find_transcripts(wanted)).await
        });
    }
}

pub async fn cancel(agent: &Agent, id: &str) -> Result<(), Error> {
    request(agent, Extension::CancelTask { task_id: id }, &CANCEL_SUCCESSES).await
}

pub async fn send(agent: &Agent, id: &str, message: &str) -> Result<(), Error> {
    request(agent, Extension::SendToTask { to: id, message }, &SEND_SUCCESSES).await
}

/// These requests always succeed as commands. The answer's `kind` gives the result.
async fn request(agent: &Agent, request: Extension<'_>, successes: &[&str]) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Answer {
        kind: String,
        reason: Option<String>,
    }
    let Answer { kind, reason } = agent.call(Command::ExtensionRequest(request)).await?;
    match reason {
        _ if successes.contains(&&*kind) => Ok(()),
        Some(reason) => Err(Error::Refused(format!("The agent refused: {kind} ({reason})"))),
        None => Err(Error::Refused(format!("The agent refused: {kind}"))),
    }
}

impl Known {
    fn report(&mut self, events: &mut Vec<AgentEvent>) {
        let task = &self.task;
        let subagent = Subagent {
            id: task.task_id.clone(),
            parent: None,
            call: None,
            title: task.description.as_ref().or(task.task_summary.as_ref()).unwrap_or(&task.task_id).clone(),
            kind: task.agent_type.as_deref().or(task.category.as_deref()).unwrap_or("subagent").to_owned(),
            state: task.state(),
            result: task.final_response.clone().or_else(|| task.error_message.clone()),
            cost: None,
            activity: task.live_progress.activity.clone(),
            waits_for: Vec::new(),
            transcript: self.transcript.as_deref().map(|file| Resume::unread(file).token()),
        };
        if self.reported.as_ref() != Some(&subagent) {
            self.reported = Some(subagent.clone());
            events.push(AgentEvent::Subagent(subagent));
        }
    }
}

impl Task {
    fn state(&self) -> SubagentState {
        let is_suspended = matches!(self.residency_state.as_deref(), Some("persisted_only" | "rpc_detached"));
        match &*self.status {
            "pending" | "running" if is_suspended => SubagentState::Paused,
            "pending" => SubagentState::Pending,
            "running" => SubagentState::Running,
            "paused" => SubagentState::Paused,
            "completed" => SubagentState::Completed,
            "cancelled" | "interrupted" => SubagentState::Cancelled,
            _ => SubagentState::Failed,
        }
    }
}

/// The places where OmO may keep its records of tasks.
#[derive(Clone)]
struct Stores {
    project: PathBuf,
    agent_home: Option<PathBuf>,
}

impl Stores {
    fn find_transcripts(&self, tasks: Vec<Task>) -> Vec<(Task, Option<String>)> {
        let stores = self.list();
        let with_transcript = |task: Task| {
            let transcript = stores.iter().find_map(|store| find_transcript(store, &task));
            (task, transcript)
        };
        tasks.into_iter().map(with_transcript).collect()
    }

    fn list(&self) -> Vec<PathBuf> {
        let mut stores = vec![self.project.join(".omo/senpi-task")];
        if let Some(home) = &self.agent_home {
            stores.extend(entries(&home.join("projects")).map(|project| project.join("senpi-task")));
            let registry = read_json(&home.join("rpc/task-stores.json")).unwrap_or_default();
            let registered = registry["stores"].as_object().into_iter().flat_map(|stores| stores.keys());
            stores.extend(registered.map(PathBuf::from));
        }
        stores
    }
}

fn find_transcript(store: &Path, task: &Task) -> Option<String> {
    let id = &task.task_id;
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return None;
    }
    let record = read_json(&store.join(format!("tasks/{id}.json"))).unwrap_or_default();
    let on_host = record["host_session"]["session_path"].as_str().map(str::to_owned);
    let ending =
        task.child_session_id.as_ref().map_or(".jsonl".to_owned(), |child| format!("_{child}.jsonl"));
    let in_store = entries(&store.join(format!("children/{id}/sessions/{id}")))
        .filter_map(|path| path.into_os_string().into_string().ok())
        .filter(|path| path.ends_with(&ending));
    on_host.into_iter().chain(in_store).find(|path| Path::new(path).is_file())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read_json(path: &Path) -> Option<Value> {
    json::decode(&read_limited(path, MAX_RECORD_BYTES).ok()?).ok()
}
