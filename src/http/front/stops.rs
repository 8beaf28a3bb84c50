//! Stops and their notes in front of an upstream. Its agent hears of a stop only if the stop happens.

use axum::Extension;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::http::api::jobs::{self, JobId};
use crate::http::api::messages::{Submission, hold_stop_note, stopped_shells};
use crate::http::extract::{Ids, read_body};
use crate::http::owners;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::App;
use crate::json;
use crate::opencode::{ApiError, Author, Created, Data, InboxItem, Payload, SessionId};
use crate::source::upstream::Mirror;
use crate::upstream::Synthetic;
use crate::util::now_millis;

/// A stop note is held here until its stop. Any other message goes on as it came.
pub async fn synthetic(
    State(app): App,
    Extension(mirror): Extension<Mirror>,
    request: Request,
) -> Answer<Response> {
    let (mut head, body) = request.into_parts();
    let body = read_body(body).await?;
    if let Ok(submission) = json::decode::<Submission>(&body) {
        let (id, message, _) = submission.into_parts(Author::Synthetic);
        let Ids(session) = Ids::<SessionId>::from_request_parts(&mut head, &app).await?;
        if let Some(shells) = stopped_shells(&message.payload)? {
            owners::open(&app, &session).await?;
            let data = hold_stop_note(&app, &session, &shells, id, message).await?;
            return Ok(Json(Data { data }).into_response());
        }
        if let Some(child) = jobs::stopped_subagent(&message.payload)? {
            owners::open(&app, &session).await?;
            let Payload { text, description, metadata, .. } = message.payload.clone();
            let note = Synthetic { id: Some(id.clone()), text, description, metadata, resume: false };
            mirror.upstream.subagents.hold_note(&session, child, note).await?;
            let data = InboxItem { id, session, time: Created { created: now_millis() }, message };
            return Ok(Json(Data { data }).into_response());
        }
    }
    Ok(mirror.upstream.proxy.forward(Request::from_parts(head, Body::from(body)), true).await?)
}

/// We make the call ourselves only if a note waits for its result.
pub async fn interrupt(
    Extension(mirror): Extension<Mirror>,
    Ids(session): Ids<String>,
    query: Query,
    request: Request,
) -> Answer<Response> {
    match session.parse::<SessionId>() {
        Ok(session) if mirror.upstream.subagents.holds_note_for(&session) => {
            let resume = query.parse("resume")?.unwrap_or(false);
            let interrupted = interrupt_to_completion(&mirror, session, resume).await?;
            Ok(Json(json!({"interrupted": interrupted})).into_response())
        }
        _ => Ok(mirror.upstream.proxy.forward(request, true).await?),
    }
}

/// A job that is neither a shell on our record nor a subagent is the upstream's to cancel.
pub async fn cancel_job(
    State(app): App,
    Extension(mirror): Extension<Mirror>,
    Ids(id): Ids<String>,
    request: Request,
) -> Answer<Response> {
    match JobId::parse(&id) {
        Some(JobId::Shell(shell)) if app.board.find(&shell).await?.is_some() => {
            Ok(jobs::stop_shell(&app, &shell).await?.into_response())
        }
        Some(JobId::Subagent(child)) if mirror.upstream.sessions.is_subagent(&child).await? => {
            interrupt_to_completion(&mirror, child, false).await?;
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        _ => Ok(mirror.upstream.proxy.forward(request, true).await?),
    }
}

/// The note must follow the interrupt even if the client hangs up.
async fn interrupt_to_completion(mirror: &Mirror, session: SessionId, resume: bool) -> Answer<bool> {
    let upstream = mirror.upstream.clone();
    run_to_completion(async move {
        upstream.subagents.interrupt(&session, resume).await?.ok_or_else(|| ApiError::no_session(&session))
    })
    .await
}
