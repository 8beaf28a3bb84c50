//! `GET /api/experimental/session/:id/export`: a session and its finished messages, streamed as one document.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::pages::{PAGE_BYTES, Pages};
use crate::http::api::workspace::Workspace;
use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::Answer;
use crate::http::services::App;
use crate::json;
use crate::opencode::{ApiError, SessionId};
use crate::util::blocking;

const REDACTED: &str = "[redacted]";
/// The keys whose text says nothing about the person's work. A sanitized export keeps no other text but tools' names.
const KEPT_KEYS: [&str; 15] = [
    "agent",
    "finish",
    "id",
    "messageID",
    "mime",
    "outcome",
    "parentID",
    "projectID",
    "providerID",
    "reason",
    "sessionID",
    "shellID",
    "status",
    "type",
    "variant",
];

/// The state of the stream of messages.
struct Export {
    pages: Pages,
    sanitize: bool,
    wrote_a_message: bool,
    _permit: OwnedSemaphorePermit,
}

pub async fn export(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Ids(id): Ids<SessionId>,
    query: Query,
) -> Answer<impl IntoResponse> {
    let sanitize = query.parse("sanitize")?.unwrap_or(false);
    app.sessions.importer.refresh(&app.sessions.registry.record(&id).await?).await;
    let info = app.sessions.registry.record(&id).await?.info;
    let export = Export {
        pages: Pages::new(app.store.clone(), id),
        sanitize,
        wrote_a_message: false,
        _permit: workspace.reserve(PAGE_BYTES).await?,
    };
    let info = blocking(move || {
        let info = json::encode(&info);
        if sanitize { decode(&info).map(sanitized) } else { Ok(info) }
    })
    .await?;

    let start = stream::iter([Ok(format!(r#"{{"data":{{"info":{info},"messages":["#))]);
    let end = stream::iter([Ok("]}}".to_owned())]);
    // An error breaks the connection, so a client cannot take a part for the whole.
    let body = Body::from_stream(start.chain(stream::try_unfold(export, Export::next_chunk)).chain(end));
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

impl Export {
    async fn next_chunk(mut self) -> Answer<Option<(String, Self)>> {
        let Some(page) = self.pages.next().await? else { return Ok(None) };
        blocking(move || Ok(Some((self.encode(&page)?, self)))).await
    }

    fn encode(&mut self, page: &[Box<RawValue>]) -> Answer<String> {
        let mut chunk = String::new();
        for stored in page {
            let message = decode(stored.get())?;
            if !is_finished(&message) {
                continue;
            }
            if self.wrote_a_message {
                chunk.push(',');
            }
            self.wrote_a_message = true;
            if self.sanitize {
                chunk.push_str(&sanitized(message));
            } else {
                chunk.push_str(stored.get());
            }
        }
        Ok(chunk)
    }
}

fn decode(stored: &str) -> Answer<Value> {
    json::decode_record(stored.as_bytes()).map_err(ApiError::internal)
}

fn is_finished(message: &Value) -> bool {
    match message["type"].as_str() {
        Some("assistant") => !message["time"]["completed"].is_null(),
        _ => message["status"] != "running",
    }
}

fn sanitized(mut value: Value) -> String {
    redact(&mut value);
    json::encode(&value)
}

/// Replaces all text but what is known to be harmless, and keeps the shape that clients decode.
fn redact(value: &mut Value) {
    match value {
        Value::String(text) if !text.is_empty() => *text = REDACTED.to_owned(),
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => {
            let is_tool_call = fields.get("type").is_some_and(|kind| kind == "tool");
            for (key, field) in fields {
                match key.as_str() {
                    "name" if is_tool_call => {}
                    key if KEPT_KEYS.contains(&key) && field.is_string() => {}
                    // The keys of these objects are not ours, and may be private too.
                    "metadata" | "input" if field.is_object() => *field = json!({"redacted": true}),
                    "data" => *field = json!(""),
                    "directory" => *field = json!(format!("/{REDACTED}")),
                    _ => redact(field),
                }
            }
        }
        _ => {}
    }
}
