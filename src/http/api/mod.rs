//! The routes of OpenCode's API that stand on our own agent. `docs/api.md` describes them.

pub(super) mod catalog;
mod chores;
mod dialogs;
pub(super) mod events;
mod files;
pub(super) mod jobs;
pub(super) mod messages;
mod projects;
mod sessions;
pub(super) mod shells;
mod vcs;
mod workspace;

use std::sync::Arc;

use axum::extract::Request;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};

use super::services::Services;
use crate::opencode::ApiError;

/// The first segments of OpenCode's paths under `/api/`.
const OPENCODE_GROUPS: [&str; 27] = [
    "agent",
    "command",
    "config",
    "credential",
    "debug",
    "event",
    "experimental",
    "form",
    "fs",
    "info",
    "integration",
    "location",
    "mcp",
    "model",
    "pair",
    "permission",
    "plugin",
    "project",
    "provider",
    "pty",
    "reference",
    "session",
    "shell",
    "skill",
    "vcs",
    "websearch",
    "worktree",
];

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .merge(shells::routes())
        .merge(files::routes())
        .merge(vcs::routes())
        .merge(projects::routes())
        .route("/api/info", get(catalog::info))
        .route("/api/event", get(events::stream))
        .route("/api/config", get(catalog::config))
        .route("/api/agent", get(catalog::agents))
        .route("/api/agent/{id}", get(catalog::agent))
        .route("/api/model", get(catalog::models))
        .route("/api/model/default", get(catalog::default_model))
        .route("/api/provider", get(catalog::providers))
        .route("/api/command", get(catalog::commands))
        .route("/api/skill", get(catalog::skills))
        .route("/api/plugin", get(catalog::plugins))
        .route("/api/plugin/check", post(catalog::check_plugins))
        .route("/api/experimental/usage/limits", get(catalog::usage_limits))
        .route("/api/websearch/provider", get(catalog::empty_at_location))
        .route("/api/integration", get(catalog::empty_at_location))
        .route("/api/reference", get(catalog::empty_at_location))
        .route("/api/mcp", get(catalog::empty_at_location))
        .route("/api/mcp/resource", get(catalog::no_resources))
        .route("/api/credential", get(catalog::empty))
        .route("/api/experimental/session/{id}/terminal", get(catalog::empty))
        .route("/api/experimental/migration/v1", get(catalog::migration))
        .route("/api/experimental/job", get(jobs::list))
        .route("/api/experimental/job/{id}/cancel", post(jobs::cancel))
        .route("/api/session", get(sessions::list).post(sessions::create))
        .route("/api/session/active", get(sessions::active))
        .route("/api/session/{id}", get(sessions::get).patch(sessions::update).delete(sessions::delete))
        .route("/api/session/{id}/model", post(sessions::select_model))
        .route("/api/session/{id}/agent", post(sessions::select_agent))
        .route("/api/session/{id}/view", post(sessions::view))
        .route("/api/session/{id}/interrupt", post(sessions::interrupt))
        .route("/api/session/{id}/background", post(sessions::background))
        .route("/api/session/{id}/fork", post(sessions::fork))
        .route("/api/session/{id}/revert", delete(sessions::clear_revert))
        .route("/api/session/{id}/revert/stage", post(sessions::stage_revert))
        .route("/api/session/{id}/revert/commit", post(sessions::commit_revert))
        .route("/api/experimental/session/{id}/wait", post(sessions::wait))
        .route("/api/session/{id}/prompt", post(messages::prompt))
        .route("/api/session/{id}/command", post(messages::command))
        .route("/api/session/{id}/synthetic", post(messages::synthetic))
        .route("/api/session/{id}/inbox", get(messages::inbox))
        .route("/api/session/{id}/inbox/{message}", delete(messages::take_back).patch(messages::redeliver))
        .route("/api/session/{id}/message", get(messages::list))
        .route("/api/session/{id}/message/{message}", get(messages::get))
        .route("/api/session/{id}/shell", post(chores::shell))
        .route("/api/session/{id}/compact", post(chores::compact))
        .route("/api/experimental/session/{id}/instructions/entries", get(chores::instructions))
        .route(
            "/api/experimental/session/{id}/instructions/entries/{key}",
            put(chores::instruct).delete(chores::retract),
        )
        .route("/api/permission/request", get(dialogs::permissions))
        .route("/api/session/{id}/permission", get(dialogs::session_permissions))
        .route("/api/session/{id}/permission/{request}", get(dialogs::permission))
        .route("/api/session/{id}/permission/{request}/reply", post(dialogs::decide))
        .route("/api/form", get(dialogs::forms))
        .route("/api/session/{id}/form", get(dialogs::session_forms))
        .route("/api/session/{id}/form/{form}", get(dialogs::form).delete(dialogs::dismiss))
        .route("/api/session/{id}/form/{form}/reply", post(dialogs::answer))
        .layer(Extension(workspace::Workspace::new()))
}

/// Every route of OpenCode's declares a 400, so a client can show why. Any other path is a 404.
pub async fn unsupported(request: Request) -> ApiError {
    let (path, method) = (request.uri().path(), request.method());
    let group = path.strip_prefix("/api/").and_then(|rest| rest.split('/').next());
    let reason = format!("backroom does not support {method} {path}");
    if group.is_some_and(|group| OPENCODE_GROUPS.contains(&group)) {
        ApiError::refused(reason)
    } else {
        ApiError::no_route(reason)
    }
}
