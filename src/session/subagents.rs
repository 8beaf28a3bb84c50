//! OmO's subagents as child sessions. Their status comes from the parent's events, and their transcript from a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use super::Session;
use crate::agent::pi::wire::{Block, Event, Message, Reply};
use crate::agent::pi::{Command, Extension, files};
use crate::json;
use crate::opencode::{ApiError, Failure, Payload, SessionId, SessionInfo};
use crate::store::{SessionRecord, TaskLink};
use crate::util::{Millis, lock, now_millis};

const READ_INTERVAL: Duration = Duration::from_millis(500);
const MAX_TASKS: usize = 1024;
const MAX_RECORD_BYTES: usize = 4 << 20;

/// The tasks of one agent process. Each has a follower, which stops when its sender is dropped.
pub type Tasks = BTreeMap<String, watch::Sender<Task>>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Task {
    pub task_id: String,
    pub status: String,
    description: Option<String>,
    task_summary: Option<String>,
    agent_type: Option<String>,
    category: Option<String>,
    child_session_id: Option<String>,
    final_response: Option<String>,
    error_message: Option<String>,
    #[serde(skip, default = "now_millis")]
    pub first_seen: Millis,
}

/// How a subagent is doing, as OpenCode's jobs say it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    Running,
    Completed,
    Error,
    Cancelled,
}

#[derive(Serialize)]
struct Completion<'a> {
    source: &'static str,
    #[serde(rename = "childID")]
    child: &'a SessionId,
    agent: String,
    state: JobStatus,
}

pub fn child_id(parent: &SessionId, task: &str) -> SessionId {
    SessionId::derived(&[parent, task])
}

pub fn is_live(status: &str) -> bool {
    matches!(status, "pending" | "running")
}

impl Task {
    pub fn title(&self) -> String {
        self.description.clone().or_else(|| self.task_summary.clone()).unwrap_or_else(|| self.task_id.clone())
    }

    pub fn agent(&self) -> String {
        self.agent_type.clone().or_else(|| self.category.clone()).unwrap_or_else(|| "subagent".to_owned())
    }

    pub fn job_status(&self) -> JobStatus {
        match &*self.status {
            status if is_live(status) => JobStatus::Running,
            "completed" => JobStatus::Completed,
            "cancelled" | "interrupted" => JobStatus::Cancelled,
            _ => JobStatus::Error,
        }
    }
}

impl Session {
    pub fn tasks(&self) -> Vec<Task> {
        lock(&self.live)
            .iter()
            .flat_map(|live| live.tasks.values())
            .map(|task| task.borrow().clone())
            .collect()
    }

    /// Takes a snapshot of the session's tasks. One of an unexpected shape costs only itself.
    pub(super) fn hear_tasks(self: &Arc<Self>, snapshot: &Value) {
        let mut live = lock(&self.live);
        let Some(live) = live.as_mut() else { return };
        for task in
            snapshot["tasks"].as_array().into_iter().flatten().filter_map(|task| Task::deserialize(task).ok())
        {
            if let Some(known) = live.tasks.get(&task.task_id) {
                known.send_modify(|known| *known = Task { first_seen: known.first_seen, ..task });
            } else if live.tasks.len() < MAX_TASKS {
                let (updates, watched) = watch::channel(task.clone());
                live.tasks.insert(task.task_id, updates);
                self.shared.tasks.spawn(self.clone().follow(watched, live.agent.state.session_file.clone()));
            }
        }
    }

    async fn follow(self: Arc<Self>, mut updates: watch::Receiver<Task>, parent_file: Option<String>) {
        let mut task = updates.borrow_and_update().clone();
        let mut info =
            SessionInfo::new(child_id(&self.id, &task.task_id), self.location.clone(), task.first_seen);
        (info.parent, info.title, info.agent) =
            (Some(self.id.clone()), Some(task.title()), Some(task.agent()));
        let link = TaskLink { parent: self.id.clone(), id: task.task_id.clone() };
        let record = SessionRecord { task: Some(link), file_bytes: Some(0), ..SessionRecord::new(info) };
        let Ok(child) = self.sessions().add(record, true).await else { return };
        // A resumed agent lists its old tasks again.
        let mut settled = child.read(|transcript| transcript.record().info.outcome.is_some());
        loop {
            let live = is_live(&task.status);
            if live || !settled {
                child.edit(|transcript| transcript.begin_run());
                child.read_transcript(&task, parent_file.clone()).await;
            }
            if !live && !settled {
                self.settle_child(&child, &task);
            }
            settled = !live;
            let pause =
                tokio::time::timeout(if live { READ_INTERVAL } else { Duration::MAX }, updates.changed());
            if let Ok(Err(_)) = pause.await {
                let unseen = Failure::new(
                    "agent-exit",
                    "The agent that started this subagent has ended. Its fate was not seen",
                );
                return child.edit(|transcript| transcript.cut(unseen));
            }
            task = updates.borrow_and_update().clone();
        }
    }

    async fn read_transcript(&self, task: &Task, parent_file: Option<String>) {
        if self.read(|transcript| transcript.record().agent_file.is_none()) {
            let task = task.clone();
            let found = tokio::task::spawn_blocking(move || find_transcript(&parent_file?, &task)).await;
            let Ok(Some(file)) = found else { return };
            self.shared.store.register_file(&file, &self.id);
            self.edit(|transcript| transcript.record_mut().agent_file = Some(file));
        }
        self.import(true).await;
    }

    fn settle_child(&self, child: &Session, task: &Task) {
        let (state, result) =
            (task.job_status(), task.final_response.clone().or_else(|| task.error_message.clone()));
        child.edit(|transcript| {
            // With no transcript to be found, its answer is all that we have.
            if let Some(text) =
                task.final_response.clone().filter(|_| transcript.record().agent_file.is_none())
            {
                let reply = Reply { content: vec![Block::Text { text }], ..Reply::default() };
                transcript.hear(&Event::MessageEnd { message: Message::Assistant(reply) });
            }
            transcript.end_step();
            transcript.set_failure(match state {
                JobStatus::Error => {
                    Some(Failure::new("subagent", task.error_message.as_ref().unwrap_or(&task.status)))
                }
                JobStatus::Cancelled => Some(Failure::new("aborted", "Cancelled")),
                JobStatus::Running | JobStatus::Completed => None,
            });
            transcript.end_run();
        });
        let metadata =
            json::object(&Completion { source: "subagent", child: &child.id, agent: task.agent(), state });
        let text = format!(
            "<subagent sessionID=\"{}\">\n{}\n</subagent>",
            child.id,
            result.unwrap_or_else(|| task.status.clone())
        );
        let payload =
            Payload { text, description: Some(task.title()), metadata: Some(metadata), ..Payload::default() };
        self.edit(|transcript| transcript.post(None, payload));
    }

    /// Has the parent's agent do something to this subagent.
    pub(super) async fn ask_parent(&self, link: &TaskLink, request: Extension<'_>) -> Result<(), ApiError> {
        let agent = self.sessions().held(&link.parent).and_then(|parent| parent.agent());
        let agent =
            agent.ok_or_else(|| ApiError::refused("The agent that started this subagent is not running"))?;
        let answer: Value =
            agent.call(Command::ExtensionRequest(request)).await.map_err(ApiError::refused)?;
        match answer["kind"].as_str() {
            Some(kind @ ("not_found" | "invalid_arguments" | "unavailable")) => {
                Err(ApiError::refused(format!("The agent refused: {kind}")))
            }
            _ => Ok(()),
        }
    }
}

/// Looks in each of the agent's task stores.
fn find_transcript(parent_file: &str, task: &Task) -> Option<String> {
    let id = Some(&task.task_id)
        .filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)))?;
    let home = files::sessions_root(parent_file)?.parent()?.to_owned();
    let read = |path: PathBuf| {
        json::decode::<Value>(&crate::workspace::files::read(&path, MAX_RECORD_BYTES).ok()?).ok()
    };
    let entries =
        |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let registered = read(home.join("rpc/task-stores.json")).unwrap_or_default();
    let registered =
        registered["stores"].as_object().into_iter().flat_map(|stores| stores.keys()).map(PathBuf::from);
    let mut stores =
        entries(home.join("projects")).map(|project| project.join("senpi-task")).chain(registered);
    let ending =
        task.child_session_id.as_ref().map_or(".jsonl".to_owned(), |child| format!("_{child}.jsonl"));
    stores.find_map(|store| {
        let hosted = read(store.join(format!("tasks/{id}.json")))
            .and_then(|record| Some(record["host_session"]["session_path"].as_str()?.to_owned()));
        let own = entries(store.join(format!("children/{id}/sessions/{id}")))
            .filter_map(|path| path.into_os_string().into_string().ok());
        hosted
            .into_iter()
            .chain(own.filter(|path| path.ends_with(&ending)))
            .find(|path| Path::new(path).is_file())
    })
}
