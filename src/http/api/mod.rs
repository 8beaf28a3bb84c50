//! The routes of OpenCode's API that we serve with our own agents. `docs/api.md` describes them.

mod branches;
pub(super) mod catalog;
mod dialogs;
pub(super) mod events;
mod files;
mod generate;
mod history;
mod instructions;
pub(super) mod jobs;
pub(super) mod messages;
mod projects;
mod sessions;
pub(super) mod shells;
mod transcripts;
mod vcs;
mod workspace;

use std::sync::Arc;

use axum::extract::Request;
use axum::routing::{get, post};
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
        .merge(sessions::routes())
        .merge(branches::routes())
        .merge(messages::routes())
        .merge(history::routes())
        .merge(transcripts::routes())
        .merge(instructions::routes())
        .merge(dialogs::routes())
        .merge(generate::routes())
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
        .layer(Extension(workspace::Workspace::new()))
}

/// Every route of OpenCode's declares a 400, so a client can show why. Any other path is a 404.
pub async fn unsupported(request: Request) -> ApiError {
    let path = request.uri().path();
    let group = path.strip_prefix("/api/").and_then(|rest| rest.split('/').next());
    let reason = format!("backroom does not support {} {path}", request.method());
    if group.is_some_and(|group| OPENCODE_GROUPS.contains(&group)) {
        ApiError::refused(reason)
    } else {
        ApiError::no_route(reason)
    }
}
