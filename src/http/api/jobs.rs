//! Jobs: sessions' background shells and subagents, in one list and with one way to stop them.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, Data, Payload, RequestPart, SessionId, ShellId, ShellStatus, ShellTime};
use crate::session::SUBAGENT_NOTE_KEY;
use crate::store::{SubagentRecord, SubagentState};
use crate::work::{Outcome, Role, Stopper, Work};

const LISTED_ENDINGS: u32 = 100;

/// A job has the id of its shell, or of its subagent's session.
pub enum JobId {
    Shell(ShellId),
    Subagent(SessionId),
}

impl JobId {
    pub fn parse(id: &str) -> Option<Self> {
        id.parse().map(Self::Shell).or_else(|_| id.parse().map(Self::Subagent)).ok()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JobStatus {
    Running,
    Completed,
    Error,
    Cancelled,
}

#[derive(Serialize)]
pub struct Job {
    id: String,
    #[serde(rename = "sessionID")]
    session: SessionId,
    status: JobStatus,
    time: ShellTime,
    #[serde(flatten)]
    subject: Subject,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Subject {
    Shell {
        #[serde(rename = "shellID")]
        shell: ShellId,
        command: String,
    },
    Subagent {
        #[serde(rename = "childSessionID")]
        child: SessionId,
        agent: String,
        description: String,
    },
}

pub async fn list(State(app): App, query: Query) -> Answer<Json<Data<Vec<Job>>>> {
    let kind = query.text("kind");
    let status = query.choice::<JobStatus>("status")?;
    let sessions = match (query.parse::<SessionId>("sessionID")?, query.parse("descendants")?) {
        (Some(id), Some(true)) => {
            Some(app.store.sessions.lineage(&app.sessions.registry.record(&id).await?.info.id).await?)
        }
        (Some(id), _) => Some(vec![app.sessions.registry.record(&id).await?.info.id]),
        (None, _) => None,
    };
    let mut jobs = Vec::new();
    if kind.is_none_or(|kind| kind == "shell") {
        let ended =
            app.store.endings.newest(sessions.as_deref(), LISTED_ENDINGS).await?.into_iter().map(Arc::new);
        jobs.extend(
            app.board
                .running(|work| work.role != Role::Foreground)
                .into_iter()
                .chain(ended)
                .filter_map(|work| of_work(&work)),
        );
    }
    if kind.is_none_or(|kind| kind == "subagent") {
        let subagents = match &sessions {
            Some(parents) => app.sessions.subagents.started_by(parents).await?,
            None => app.sessions.subagents.of_live_agents(),
        };
        jobs.extend(subagents.into_iter().map(|known| of_subagent(Arc::unwrap_or_clone(known))));
    }
    jobs.retain(|job| {
        status.is_none_or(|status| status == job.status)
            && sessions.as_ref().is_none_or(|ids| ids.contains(&job.session))
    });
    Ok(Json(Data { data: jobs }))
}

/// The person's Stop. A job that has already ended stays as it is.
pub async fn cancel(State(app): App, Ids(id): Ids<String>) -> Answer<StatusCode> {
    match JobId::parse(&id) {
        Some(JobId::Shell(shell)) => stop_shell(&app, &app.board.get(&shell).await?.id).await,
        Some(JobId::Subagent(child)) => {
            if app.sessions.registry.record(&child).await?.info.parent.is_none() {
                return Err(ApiError::refused(format!("{child} is not a subagent's session")));
            }
            let session = app.sessions.registry.open(&child).await?;
            run_to_completion(async move { app.sessions.prompting.interrupt(&session, false).await }).await?;
            Ok(StatusCode::NO_CONTENT)
        }
        None => {
            Err(ApiError::malformed(RequestPart::Params, "id: expected the id of a shell or of a session"))
        }
    }
}

pub async fn stop_shell(app: &Services, id: &ShellId) -> Answer<StatusCode> {
    app.board.stop(id, Stopper::User).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The child session that a synthetic message says was stopped, if it is a subagent's stop note.
pub fn stopped_subagent(payload: &Payload) -> Answer<Option<SessionId>> {
    #[derive(Deserialize)]
    struct Named {
        #[serde(rename = "sessionID")]
        child: SessionId,
    }
    let Some(named) =
        payload.metadata.as_ref().and_then(|metadata| metadata.get::<serde_json::Value>(SUBAGENT_NOTE_KEY))
    else {
        return Ok(None);
    };
    match Named::deserialize(named) {
        Ok(Named { child }) => Ok(Some(child)),
        Err(error) => {
            Err(ApiError::malformed(RequestPart::Payload, format!("metadata.{SUBAGENT_NOTE_KEY}: {error}")))
        }
    }
}

fn of_work(work: &Work) -> Option<Job> {
    let status = match work.status() {
        ShellStatus::Running => JobStatus::Running,
        ShellStatus::Killed => JobStatus::Cancelled,
        _ if work.outcome() == Some(&Outcome::Lost) => JobStatus::Error,
        _ => JobStatus::Completed,
    };
    let time =
        ShellTime { started: work.started_at, completed: work.ending.as_ref().map(|ending| ending.at) };
    let subject = Subject::Shell { shell: work.id.clone(), command: work.command.clone() };
    Some(Job { id: work.id.to_string(), session: work.session.clone()?, status, time, subject })
}

/// Jobs have no paused state. A paused subagent has done what it will do by itself, so it counts as completed.
fn of_subagent(known: SubagentRecord) -> Job {
    let status = match known.state {
        SubagentState::Pending | SubagentState::Running => JobStatus::Running,
        SubagentState::Paused | SubagentState::Completed => JobStatus::Completed,
        SubagentState::Failed => JobStatus::Error,
        SubagentState::Cancelled => JobStatus::Cancelled,
    };
    let id = known.session.to_string();
    let time = ShellTime { started: known.started_at, completed: known.ended_at };
    let subject = Subject::Subagent { child: known.session, agent: known.kind, description: known.title };
    Job { id, session: known.parent, status, time, subject }
}
