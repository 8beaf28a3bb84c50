//! The pipe to an agent: JSON lines out, and answers and events in.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::commands::Command;
use super::wire::{Event, Response};
use crate::json;
use crate::lines::{Line, Lines};
use crate::util::lock;

/// The longest line that an agent may write. A longer one is skipped.
const MAX_FRAME_BYTES: usize = 64 << 20;
/// How many commands may wait to be written to an agent that does not read.
const MAX_UNWRITTEN_COMMANDS: usize = 64;
/// How many events may wait for the session. Past that, the agent's pipe fills.
const MAX_UNREAD_EVENTS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("the agent did not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error("the agent has ended")]
    Gone,
    #[error("the agent's answer has an unexpected shape: {0}")]
    Garbled(serde_json::Error),
}

/// Calls run side by side, so a Stop never queues behind a prompt.
pub struct Rpc {
    lines: mpsc::Sender<String>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
}

/// The calls that have no answer yet. `None` once the agent's output has ended.
type Waiting = Mutex<Option<HashMap<String, oneshot::Sender<Response>>>>;

#[derive(Serialize)]
struct Numbered<'a> {
    id: &'a str,
    #[serde(flatten)]
    command: &'a Command<'a>,
}

impl Rpc {
    /// Returns the handle, the events, and the future that reads them until the output ends.
    pub fn connect(
        mut input: impl AsyncWrite + Unpin + Send + 'static,
        output: impl AsyncRead + Unpin,
    ) -> (Self, mpsc::Receiver<Event>, impl Future<Output = ()>) {
        let (lines, mut unwritten) = mpsc::channel::<String>(MAX_UNWRITTEN_COMMANDS);
        tokio::spawn(async move {
            while let Some(line) = unwritten.recv().await
                && input.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let (events, unread) = mpsc::channel(MAX_UNREAD_EVENTS);
        let reader = Reader { waiting: waiting.clone(), events };
        (Self { lines, waiting, next_id: AtomicU64::new(1) }, unread, reader.read(output))
    }

    pub async fn call<T: DeserializeOwned>(&self, command: Command<'_>) -> Result<T, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed).to_string();
        let (waiter, answer) = oneshot::channel();
        {
            let mut waiting = lock(&self.waiting);
            let waiting = waiting.as_mut().ok_or(Error::Gone)?;
            waiting.retain(|_, waiter| !waiter.is_closed());
            waiting.insert(id.clone(), waiter);
        }
        let exchange = async {
            self.send(&id, &command).await?;
            answer.await.map_err(|_| Error::Gone)
        };
        let timeout = command.timeout();
        match tokio::time::timeout(timeout, exchange).await.map_err(|_| Error::Silent(timeout))?? {
            Response { success: true, data, .. } => T::deserialize(data).map_err(Error::Garbled),
            Response { error, .. } => Err(Error::Refused(error)),
        }
    }

    /// Writes a line that gets no answer.
    pub async fn send(&self, id: &str, command: &Command<'_>) -> Result<(), Error> {
        self.lines.send(json::line(&Numbered { id, command })).await.map_err(|_| Error::Gone)
    }
}

struct Reader {
    waiting: Arc<Waiting>,
    events: mpsc::Sender<Event>,
}

impl Reader {
    async fn read(self, output: impl AsyncRead + Unpin) {
        let mut lines = Lines::new(output, MAX_FRAME_BYTES);
        let (mut unknown, mut unreadable) = (0u64, 0u64);
        while let Some(line) = lines.next().await {
            let event = match line {
                Line::Whole(bytes) => json::decode(&bytes).map_err(|error| error.to_string()),
                Line::TooLong => Err(format!("it has more than {MAX_FRAME_BYTES} bytes")),
            };
            match event {
                Ok(Event::Response(response)) => {
                    let waiter =
                        lock(&self.waiting).as_mut().and_then(|waiting| waiting.remove(&response.id));
                    waiter.map(|waiter| waiter.send(response));
                }
                Ok(Event::Unknown) => unknown += 1,
                Ok(event) => drop(self.events.send(event).await),
                Err(reason) => {
                    unreadable += 1;
                    if unreadable.is_power_of_two() {
                        tracing::warn!("skipped a line from the agent ({unreadable} so far): {reason}");
                    }
                }
            }
        }
        tracing::debug!(
            "the agent sent {unknown} events that we do not use, and {unreadable} unreadable lines"
        );
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        *lock(&self.waiting) = None;
    }
}
