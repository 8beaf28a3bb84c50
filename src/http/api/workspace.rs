//! The state that the routes for files, git and projects share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use indexmap::IndexMap;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::http::reply::Answer;
use crate::http::services::Services;
use crate::json;
use crate::opencode::{ApiError, Location};
use crate::util::{Millis, blocking, lock, now_millis};
use crate::workspace::watches::Watches;

/// How much memory file reads, writes, searches, diffs and exports may hold together.
const MAX_BUFFERED_BYTES: usize = 192 << 20;
/// The share of one diff or export while it is built.
const LARGE_ANSWER_BYTES: usize = 64 << 20;
/// How long a request waits for its share of that memory.
const RESERVE_TIMEOUT: Duration = Duration::from_secs(25);
/// At the limit, the directory that was opened longest ago is forgotten.
const MAX_OPENED: usize = 256;

#[derive(Clone)]
pub struct Workspace {
    pub watches: Watches,
    /// One permit for each byte.
    memory: Arc<Semaphore>,
    /// The directories that clients have opened and not left, and when.
    opened: Arc<Mutex<IndexMap<String, Millis>>>,
}

/// An answer that holds its share of the memory until it has been sent.
struct Reserved {
    json: String,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        self.json.as_bytes()
    }
}

impl Workspace {
    pub fn new() -> Self {
        Self {
            watches: Watches::default(),
            memory: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)),
            opened: Arc::default(),
        }
    }

    /// Waits for the right to hold this many bytes, which lasts until the permit is dropped.
    pub async fn reserve(&self, bytes: usize) -> Answer<OwnedSemaphorePermit> {
        let permit = self.memory.clone().acquire_many_owned(bytes.min(MAX_BUFFERED_BYTES) as u32);
        match tokio::time::timeout(RESERVE_TIMEOUT, permit).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(ApiError::refused(format!(
                "Other requests for files and changes hold the {MAX_BUFFERED_BYTES} bytes that they share. Try again"
            ))),
        }
    }

    /// Builds a large JSON answer within the shared memory, and encodes it off the runtime thread.
    pub async fn large_answer<T: Serialize + Send + 'static>(
        &self,
        build: impl Future<Output = Answer<T>>,
    ) -> Answer<Response> {
        let mut permit = self.reserve(LARGE_ANSWER_BYTES).await?;
        let value = build.await?;
        let json = blocking(move || json::encode(&value)).await;
        // While a slow client reads, only the encoded answer counts.
        drop(permit.split(LARGE_ANSWER_BYTES.saturating_sub(json.len())));
        let body = Bytes::from_owner(Reserved { json, _permit: permit });
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    }

    /// Returns whether the directory was not open before.
    pub fn open(&self, location: &Location) -> bool {
        let mut opened = lock(&self.opened);
        if opened.contains_key(&location.directory) {
            return false;
        }
        if opened.len() >= MAX_OPENED {
            opened.shift_remove_index(0);
        }
        opened.insert(location.directory.clone(), now_millis());
        true
    }

    pub fn close(&self, location: &Location) {
        lock(&self.opened).shift_remove(&location.directory);
    }

    pub fn opened(&self) -> IndexMap<String, Millis> {
        lock(&self.opened).clone()
    }
}

/// Where clients may save attachments. Only our own user can read it.
pub fn temporary_folder(app: &Services) -> PathBuf {
    app.store.state.path().join("tmp")
}
