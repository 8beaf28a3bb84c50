//! Permission requests and forms. They live with their agent, so a page that reloads finds them again.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;

use crate::http::extract::{Ids, Place};
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{
    Answers, ApiError, Data, Decision, Form, FormDetail, FormId, Located, Location, PermissionId,
    PermissionRequest, SessionId,
};
use crate::session::Session;

fn held_at(app: &Services, location: &Location) -> Vec<Arc<Session>> {
    let (mut held, real) = (app.sessions.all_held(), location.real());
    held.retain(|session| session.location.real() == real);
    held
}

/// A session that nothing holds has no dialogs.
async fn held(app: &Services, id: &SessionId) -> Answer<Option<Arc<Session>>> {
    app.sessions.record(id).await.map(|_| app.sessions.held(id))
}

pub async fn permissions(State(app): App, Place(location): Place) -> Json<Located<Vec<PermissionRequest>>> {
    Json(Located {
        data: held_at(&app, &location).iter().flat_map(|session| session.permissions()).collect(),
        location,
    })
}

pub async fn session_permissions(
    State(app): App,
    Ids(id): Ids<SessionId>,
) -> Answer<Json<Data<Vec<PermissionRequest>>>> {
    Ok(Json(Data { data: held(&app, &id).await?.map(|session| session.permissions()).unwrap_or_default() }))
}

pub async fn permission(
    app: App,
    Ids((session, id)): Ids<(SessionId, PermissionId)>,
) -> Answer<Json<Data<PermissionRequest>>> {
    let Json(Data { data: open }) = session_permissions(app, Ids(session)).await?;
    Ok(Json(Data {
        data: open
            .into_iter()
            .find(|request| request.id == id)
            .ok_or_else(|| ApiError::no_permission(&id))?,
    }))
}

#[derive(Deserialize)]
pub struct Verdict {
    decision: Decision,
    message: Option<String>,
}

pub async fn decide(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, PermissionId)>,
    Json(verdict): Json<Verdict>,
) -> Answer<StatusCode> {
    app.sessions
        .open(&session)
        .await?
        .decide(&id, verdict.decision, verdict.message)
        .map(|()| StatusCode::NO_CONTENT)
}

pub async fn forms(State(app): App, Place(location): Place) -> Json<Located<Vec<Form>>> {
    Json(Located {
        data: held_at(&app, &location).iter().flat_map(|session| session.forms()).collect(),
        location,
    })
}

pub async fn session_forms(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Json<Data<Vec<Form>>>> {
    Ok(Json(Data { data: held(&app, &id).await?.map(|session| session.forms()).unwrap_or_default() }))
}

pub async fn form(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, FormId)>,
) -> Answer<Json<Data<FormDetail>>> {
    let found = held(&app, &session).await?.and_then(|session| session.form(&id));
    Ok(Json(Data { data: found.ok_or_else(|| ApiError::no_form(&id))? }))
}

#[derive(Deserialize)]
pub struct Filled {
    answer: Answers,
}

pub async fn answer(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, FormId)>,
    Json(filled): Json<Filled>,
) -> Answer<StatusCode> {
    app.sessions.open(&session).await?.answer_form(&id, Some(filled.answer)).map(|()| StatusCode::NO_CONTENT)
}

pub async fn dismiss(State(app): App, Ids((session, id)): Ids<(SessionId, FormId)>) -> Answer<StatusCode> {
    app.sessions.open(&session).await?.answer_form(&id, None).map(|()| StatusCode::NO_CONTENT)
}
