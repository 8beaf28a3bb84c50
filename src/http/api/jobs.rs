//! `GET /api/experimental/job`: sessions' background shells and subagents in one list.

use std::sync::Arc;

use axum::extract::State;
use serde::Serialize;

use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::App;
use crate::opencode::{Data, SessionId, ShellId, ShellStatus, ShellTime};
use crate::session::subagents::{JobStatus, Task, child_id};
use crate::work::{Outcome, Role, Work};

const LISTED_ENDINGS: u32 = 100;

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
    let (kind, status) = (query.text("kind"), query.choice::<JobStatus>("status")?);
    let sessions = match (query.parse::<SessionId>("sessionID")?, query.parse("descendants")?) {
        (Some(id), Some(true)) => Some(app.store.lineage(&app.sessions.record(&id).await?.info.id).await?),
        (Some(id), _) => Some(vec![app.sessions.record(&id).await?.info.id]),
        (None, _) => None,
    };
    let mut jobs = Vec::new();
    if kind.is_none_or(|kind| kind == "shell") {
        let ended = app.store.endings(sessions.as_deref(), LISTED_ENDINGS).await?.into_iter().map(Arc::new);
        jobs.extend(
            app.board
                .running(|work| work.role != Role::Foreground)
                .into_iter()
                .chain(ended)
                .filter_map(|work| of_work(&work)),
        );
    }
    if kind.is_none_or(|kind| kind == "subagent") {
        for session in app.sessions.all_held() {
            jobs.extend(session.tasks().iter().map(|task| of_task(&session.id, task)));
        }
    }
    jobs.retain(|job| {
        status.is_none_or(|status| status == job.status)
            && sessions.as_ref().is_none_or(|ids| ids.contains(&job.session))
    });
    Ok(Json(Data { data: jobs }))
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

fn of_task(session: &SessionId, task: &Task) -> Job {
    let child = child_id(session, &task.task_id);
    let time = ShellTime { started: task.first_seen, completed: None };
    let subject = Subject::Subagent { child: child.clone(), agent: task.agent(), description: task.title() };
    Job { id: child.to_string(), session: session.clone(), status: task.job_status(), time, subject }
}
