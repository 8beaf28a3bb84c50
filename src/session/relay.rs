//! Carries what a root session has for its subagents' sessions to those sessions, in order.
//!
//! Waits go one way. The relay waits for a child session, and a child session waits for no other. The root never
//! waits for the relay: while that is behind, the root leaves its agent's events unread and serves everything else.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::Instrument;

use super::error::Error;
use super::handle::SessionHandle;
use super::machine::{ChildInput, ChildUpdate, Input};
use crate::board::WorkEvent;
use crate::opencode::SessionId;
use crate::store::SubagentRecord;
use crate::util::spawn;
use crate::work::Work;

/// With this many messages on their way, the root's agent is paused. The board's limit bounds those about work.
const MAX_BACKLOG: usize = 256;

/// What the relay needs of the registry of sessions.
#[async_trait]
pub trait ChildSessions: Send + Sync {
    async fn create_child(&self, root: &SessionId, subagent: &SubagentRecord) -> Result<(), Error>;

    /// `None` if the person has deleted it.
    async fn find_child(&self, id: &SessionId) -> Result<Option<SessionHandle>, Error>;
}

pub enum Message {
    Update(ChildUpdate),
    Work(SessionId, Arc<Work>, WorkEvent),
    /// It is answered when all before it has been shown.
    Drain(oneshot::Sender<()>),
}

/// The root session's end. Its task starts with the first message.
pub struct Relay {
    sessions: Arc<dyn ChildSessions>,
    queue: Option<mpsc::UnboundedSender<(Ticket, Message)>>,
    backlog: watch::Sender<usize>,
}

/// Counts a message in the backlog, and keeps the root session open, until the message has been dealt with.
struct Ticket {
    root: SessionHandle,
    backlog: watch::Sender<usize>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.backlog.send_modify(|count| *count -= 1);
    }
}

impl Relay {
    pub fn new(sessions: Arc<dyn ChildSessions>) -> Self {
        Self { sessions, queue: None, backlog: watch::Sender::new(0) }
    }

    pub fn has_room(&self) -> bool {
        *self.backlog.borrow() < MAX_BACKLOG
    }

    pub async fn room(&self) {
        let _ = self.backlog.subscribe().wait_for(|count| *count < MAX_BACKLOG).await;
    }

    pub fn send(&mut self, root: SessionHandle, message: Message) {
        self.backlog.send_modify(|count| *count += 1);
        let queue = self.queue.get_or_insert_with(|| {
            let (queue, messages) = mpsc::unbounded_channel();
            let task = RelayTask { sessions: self.sessions.clone(), uncreated: HashMap::new() };
            spawn(task.run(messages).in_current_span());
            queue
        });
        let _ = queue.send((Ticket { root, backlog: self.backlog.clone() }, message));
    }
}

struct RelayTask {
    sessions: Arc<dyn ChildSessions>,
    /// The subagents whose sessions are still to be stored. On a full disk that can take several tries.
    uncreated: HashMap<SessionId, Box<SubagentRecord>>,
}

impl RelayTask {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<(Ticket, Message)>) {
        let mut failures = 0u64;
        while let Some((ticket, message)) = messages.recv().await {
            if let Err(error) = self.pass_on(ticket.root.id(), message).await {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!(
                        "could not update a subagent's session ({failures} times so far): {error}"
                    );
                }
            }
        }
    }

    async fn pass_on(&mut self, root: &SessionId, message: Message) -> Result<(), Error> {
        match message {
            Message::Update(ChildUpdate::Create(subagent)) => {
                let id = subagent.session.clone();
                self.uncreated.insert(id.clone(), subagent);
                self.create_if_new(root, &id).await?;
            }
            Message::Update(ChildUpdate::Input(id, input)) => {
                let Some(child) = self.open(root, &id).await? else { return Ok(()) };
                let has_file = matches!(input, ChildInput::File(_));
                child.apply(Input::Child(input)).await?;
                if has_file {
                    child.catch_up().await?;
                }
            }
            Message::Work(id, work, event) => {
                let Some(child) = self.open(root, &id).await? else { return Ok(()) };
                // The call that started the work belongs before it, and may be in the subagent's file by now.
                if matches!(event, WorkEvent::Listed) {
                    let _ = child.catch_up().await;
                }
                child.send_work(work, event);
                child.query(|_| ()).await?;
            }
            Message::Drain(done) => {
                let _ = done.send(());
            }
        }
        Ok(())
    }

    async fn open(&mut self, root: &SessionId, id: &SessionId) -> Result<Option<SessionHandle>, Error> {
        self.create_if_new(root, id).await?;
        self.sessions.find_child(id).await
    }

    async fn create_if_new(&mut self, root: &SessionId, id: &SessionId) -> Result<(), Error> {
        if let Some(subagent) = self.uncreated.get(id) {
            self.sessions.create_child(root, subagent).await?;
            self.uncreated.remove(id);
        }
        Ok(())
    }
}
