//! Matches an agent's replies to the calls that are waiting for them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::agent::Error;
use crate::util::lock;

type Waiting<T> = Mutex<HashMap<String, oneshot::Sender<T>>>;

/// The callers' side. Calls run side by side, so a Stop never waits behind a prompt.
pub struct Replies<T> {
    waiting: Weak<Waiting<T>>,
    next_id: AtomicU64,
}

/// The side that reads the agent's output. Dropping it fails every call, now and later, with `Error::Gone`.
pub struct ReplyRouter<T>(Arc<Waiting<T>>);

pub fn channel<T>() -> (Replies<T>, ReplyRouter<T>) {
    let waiting = Arc::default();
    (Replies { waiting: Arc::downgrade(&waiting), next_id: AtomicU64::new(1) }, ReplyRouter(waiting))
}

impl<T> Replies<T> {
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Runs `send`, and waits for the reply that has this id.
    pub async fn call(
        &self,
        id: &str,
        timeout: Duration,
        send: impl Future<Output = Result<(), Error>>,
    ) -> Result<T, Error> {
        let (waiter, reply) = oneshot::channel();
        {
            let waiting = self.waiting.upgrade().ok_or(Error::Gone)?;
            let mut waiting = lock(&waiting);
            waiting.retain(|_, waiter| !waiter.is_closed());
            waiting.insert(id.to_owned(), waiter);
        }
        let exchange = async {
            send.await?;
            reply.await.map_err(|_| Error::Gone)
        };
        tokio::time::timeout(timeout, exchange).await.map_err(|_| Error::Timeout(timeout))?
    }
}

impl<T> ReplyRouter<T> {
    /// A reply that nobody waits for is dropped.
    pub fn resolve(&self, id: &str, reply: T) {
        if let Some(waiter) = lock(&self.0).remove(id) {
            let _ = waiter.send(reply);
        }
    }
}
