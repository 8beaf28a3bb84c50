//! Permission requests and forms. They live with their agent, so a page that reloads finds them again.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::Deserialize;

use crate::http::extract::Ids;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{
    Answers, ApiError, Data, Decision, Folder, Form, FormDetail, FormId, Located, PermissionId,
    PermissionRequest, SessionId,
};
use crate::session::{Action, Conversation};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/permission/request", get(permissions))
        .route("/api/session/{id}/permission", get(session_permissions))
        .route("/api/session/{id}/permission/{request}", get(permission))
        .route("/api/session/{id}/permission/{request}/reply", post(decide))
        .route("/api/form", get(forms))
        .route("/api/session/{id}/form", get(session_forms))
        .route("/api/session/{id}/form/{form}", get(form).delete(dismiss))
        .route("/api/session/{id}/form/{form}/reply", post(answer))
}

fn open_permissions(conversation: &Conversation) -> Vec<PermissionRequest> {
    conversation.dialogs().permissions().cloned().collect()
}

fn open_forms(conversation: &Conversation) -> Vec<Form> {
    conversation.dialogs().forms().cloned().collect()
}

async fn of_location<T: Send + 'static>(
    app: &Services,
    Folder { location, real }: Folder,
    look: fn(&Conversation) -> Vec<T>,
) -> Answer<Json<Located<Vec<T>>>> {
    let mut data = Vec::new();
    for session in app.sessions.registry.all_open().iter().filter(|session| session.folder().real == real) {
        data.extend(session.query(look).await?);
    }
    Ok(Json(Located { location, data }))
}

/// A session that is not open has no dialogs.
async fn of_session<T: Default + Send + 'static>(
    app: &Services,
    id: &SessionId,
    look: impl FnOnce(&Conversation) -> T + Send + 'static,
) -> Answer<T> {
    app.sessions.registry.record(id).await?;
    match app.sessions.registry.get_open(id) {
        Some(session) => Ok(session.query(look).await?),
        None => Ok(T::default()),
    }
}

async fn act(app: &Services, session: &SessionId, action: Action) -> Answer<StatusCode> {
    app.sessions.registry.open(session).await?.act(action).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn permissions(State(app): App, folder: Folder) -> Answer<Json<Located<Vec<PermissionRequest>>>> {
    of_location(&app, folder, open_permissions).await
}

async fn session_permissions(
    State(app): App,
    Ids(id): Ids<SessionId>,
) -> Answer<Json<Data<Vec<PermissionRequest>>>> {
    Ok(Json(Data { data: of_session(&app, &id, open_permissions).await? }))
}

async fn permission(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, PermissionId)>,
) -> Answer<Json<Data<PermissionRequest>>> {
    let found =
        of_session(&app, &session, open_permissions).await?.into_iter().find(|request| request.id == id);
    Ok(Json(Data { data: found.ok_or_else(|| ApiError::no_permission(&id))? }))
}

#[derive(Deserialize)]
struct PermissionReply {
    decision: Decision,
    message: Option<String>,
}

async fn decide(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, PermissionId)>,
    Json(PermissionReply { decision, message }): Json<PermissionReply>,
) -> Answer<StatusCode> {
    act(&app, &session, Action::Decide { id, decision, message }).await
}

async fn forms(State(app): App, folder: Folder) -> Answer<Json<Located<Vec<Form>>>> {
    of_location(&app, folder, open_forms).await
}

async fn session_forms(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Json<Data<Vec<Form>>>> {
    Ok(Json(Data { data: of_session(&app, &id, open_forms).await? }))
}

async fn form(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, FormId)>,
) -> Answer<Json<Data<FormDetail>>> {
    let wanted = id.clone();
    let found = of_session(&app, &session, move |conversation| conversation.dialogs().form(&wanted)).await?;
    Ok(Json(Data { data: found.ok_or_else(|| ApiError::no_form(&id))? }))
}

#[derive(Deserialize)]
struct FormReply {
    answer: Answers,
}

async fn answer(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, FormId)>,
    Json(reply): Json<FormReply>,
) -> Answer<StatusCode> {
    act(&app, &session, Action::AnswerForm { id, answers: Some(reply.answer) }).await
}

async fn dismiss(State(app): App, Ids((session, id)): Ids<(SessionId, FormId)>) -> Answer<StatusCode> {
    act(&app, &session, Action::AnswerForm { id, answers: None }).await
}
