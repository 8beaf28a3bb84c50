//! Writes JSON objects to an agent, and matches its replies to the calls that are waiting for them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::within;
use crate::agent::Error;
use crate::json::{self, Object};
use crate::util::{blocking, lock};

/// How many frames may wait to be written to an agent that does not read, and how long a further one waits for room.
const MAX_UNWRITTEN_FRAMES: usize = 64;
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// A frame that an agent writes.
pub trait Incoming: DeserializeOwned + Send + 'static {
    type Reply: Send + 'static;

    /// Gives the router what is a reply or is unknown. Returns the frame that the driver should see, if there is one.
    fn route(self, router: &mut Router<Self::Reply>) -> Option<Self>;

    /// If the agent wrote this frame and then did not become ready: why, for people.
    fn obstacle_to_start(&self) -> Option<String> {
        None
    }
}

type Waiting<Reply> = Mutex<HashMap<String, oneshot::Sender<Reply>>>;

/// The callers' side. Calls run side by side, so a Stop never waits behind a prompt.
pub struct Rpc<Reply> {
    frames: mpsc::Sender<Object>,
    waiting: Weak<Waiting<Reply>>,
    next_id: AtomicU64,
}

/// The side that reads the agent's output. Dropping it fails every call, now and later, with `Error::Gone`.
pub struct Router<Reply> {
    waiting: Arc<Waiting<Reply>>,
    unknown: u64,
}

/// The receiver gives the frames to write to the agent.
pub fn channel<Reply>() -> (Rpc<Reply>, Router<Reply>, mpsc::Receiver<Object>) {
    let (frames, unwritten) = mpsc::channel(MAX_UNWRITTEN_FRAMES);
    let router = Router { waiting: Arc::default(), unknown: 0 };
    (Rpc { frames, waiting: Arc::downgrade(&router.waiting), next_id: AtomicU64::new(1) }, router, unwritten)
}

/// Writes each frame as a line. A frame may be large, so it is encoded off the runtime thread.
pub async fn write_lines(mut input: impl AsyncWrite + Unpin, mut frames: mpsc::Receiver<Object>) {
    // Lines for an agent that has closed its input are dropped, so its callers wait for its exit or their deadline.
    while let Some(frame) = frames.recv().await {
        let line = blocking(move || json::line(&frame)).await;
        let _ = input.write_all(line.as_bytes()).await;
    }
}

impl<Reply> Rpc<Reply> {
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Writes a frame that gets no reply. It must be a JSON object.
    pub async fn write(&self, frame: &impl Serialize) -> Result<(), Error> {
        let frame = json::object(frame);
        within(WRITE_TIMEOUT, async { self.frames.send(frame).await.map_err(|_| Error::Gone) }).await
    }

    /// Writes a frame, and waits for the reply that has this id.
    pub async fn call(&self, id: &str, frame: &impl Serialize, timeout: Duration) -> Result<Reply, Error> {
        let (waiter, reply) = oneshot::channel();
        {
            let waiting = self.waiting.upgrade().ok_or(Error::Gone)?;
            let mut waiting = lock(&waiting);
            waiting.retain(|_, waiter| !waiter.is_closed());
            waiting.insert(id.to_owned(), waiter);
        }
        let exchange = async {
            self.write(frame).await?;
            reply.await.map_err(|_| Error::Gone)
        };
        within(timeout, exchange).await
    }
}

impl<Reply> Router<Reply> {
    /// A reply that nobody waits for is dropped.
    pub fn resolve(&self, id: &str, reply: Reply) {
        if let Some(waiter) = lock(&self.waiting).remove(id) {
            let _ = waiter.send(reply);
        }
    }

    pub fn count_unknown(&mut self) {
        self.unknown += 1;
        tracing::trace!("skipped a frame that we do not use ({} so far)", self.unknown);
    }
}
