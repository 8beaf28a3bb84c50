//! How everyone but a session's own task reaches that session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

use super::error::Error;
use super::machine::{Action, Change, Conversation, Input, KnownSubagents};
use crate::agent::{self, Request, WakeSources};
use crate::board::{WorkEvent, WorkObserver};
use crate::opencode::{Folder, Location, SessionId};
use crate::store::{SessionWrite, Store};
use crate::util::{Millis, lock};
use crate::work::Work;

/// How many controls may wait for a session's task. Further callers wait for room.
const MAX_QUEUED_CONTROLS: usize = 64;
/// How long a caller waits for a session's file to be read. The reading goes on after that.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a caller waits for the sessions of subagents to catch up with their root.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps the session open.
#[derive(Clone)]
pub struct SessionHandle(Arc<Shared>);

/// Does not keep the session open.
pub struct WeakHandle(Weak<Shared>);

struct Shared {
    id: SessionId,
    controls: mpsc::Sender<(SessionHandle, Control)>,
    /// The board must never wait, so this has no limit of its own. The board's limit on running work bounds it.
    work: mpsc::UnboundedSender<(SessionHandle, Arc<Work>, WorkEvent)>,
    status: watch::Receiver<Status>,
    open: OpenSessions,
    store: Store,
}

/// The task's side. Each message comes with a handle, so the session stays open until the message is dealt with.
pub struct Mailbox {
    pub controls: mpsc::Receiver<(SessionHandle, Control)>,
    pub work: mpsc::UnboundedReceiver<(SessionHandle, Arc<Work>, WorkEvent)>,
    pub status: watch::Sender<Status>,
    pub own: WeakHandle,
}

pub type Reply<E = Error> = oneshot::Sender<Result<(), E>>;

pub enum Control {
    /// It is answered when its frames have been sent.
    Input(Input, Reply),
    /// It is answered when the agent is ready.
    StartAgent(Reply),
    /// A request that changes nothing in the conversation. It fails with `Gone` if no agent is running.
    Call(Request, Reply<agent::Error>),
    Query(Box<dyn FnOnce(&Conversation) + Send>),
    /// It is answered when the sessions of the subagents show all that this session knows.
    Drain(oneshot::Sender<()>),
}

/// What can be known of a session without asking its task. It changes together with the frames.
#[derive(Clone, PartialEq)]
pub struct Status {
    pub location: Location,
    pub real_directory: String,
    pub busy: bool,
    /// When the last run ended.
    pub last_idle: Option<Millis>,
    pub agent: AgentPhase,
    /// What will wake its agent. `None` unless that is running.
    pub wake_sources: Option<Arc<WakeSources>>,
    pub subagents: KnownSubagents,
    pub is_reverting: bool,
    pub is_taking_snapshot: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AgentPhase {
    Dormant,
    Importing,
    Starting,
    /// `idle_since` is `None` while it has something to do, apart from any work.
    Live {
        idle_since: Option<Instant>,
    },
    Stopping,
}

impl SessionHandle {
    pub fn id(&self) -> &SessionId {
        &self.0.id
    }

    pub fn status(&self) -> Status {
        self.0.status.borrow().clone()
    }

    pub fn location(&self) -> Location {
        self.status().location
    }

    pub fn folder(&self) -> Folder {
        let Status { location, real_directory, .. } = self.status();
        Folder { location, real: real_directory }
    }

    pub async fn wait_until(&self, wanted: impl FnMut(&Status) -> bool) {
        let _ = self.0.status.clone().wait_for(wanted).await;
    }

    /// Returns when the change is stored and its frames are sent. On an error nothing has changed.
    pub async fn change(&self, change: Change) -> Result<(), Error> {
        self.apply(Input::Change(change)).await
    }

    pub async fn act(&self, action: Action) -> Result<(), Error> {
        self.apply(Input::Action(action)).await
    }

    pub(super) async fn apply(&self, input: Input) -> Result<(), Error> {
        self.exchange(|reply| Control::Input(input, reply)).await?
    }

    /// Starts or resumes the agent, unless it is running.
    pub async fn start_agent(&self) -> Result<(), Error> {
        self.exchange(Control::StartAgent).await?
    }

    /// Fails with `agent::Error::Gone` if no agent is running.
    pub(super) async fn call_agent(&self, request: Request) -> Result<(), agent::Error> {
        self.exchange(|reply| Control::Call(request, reply)).await.unwrap_or(Err(agent::Error::Gone))
    }

    /// Looks at the conversation, after all that the board has told it so far.
    pub async fn query<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Conversation) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.exchange(|reply| {
            Control::Query(Box::new(|conversation| {
                let _ = reply.send(look(conversation));
            }))
        })
        .await
    }

    /// Shows what others have added to the agent's session file. While our own agent runs, nothing is read.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        let is_read = |status: &Status| status.agent != AgentPhase::Importing;
        let read = async {
            // A reading that is under way may have begun before the newest entry.
            self.wait_until(is_read).await;
            self.act(Action::Refresh).await?;
            self.wait_until(is_read).await;
            Ok(())
        };
        tokio::time::timeout(IMPORT_TIMEOUT, read).await.map_err(|_| Error::Busy(self.id().clone()))?
    }

    /// Waits until the session and those of its subagents have dealt with all that the board has told them.
    pub(super) async fn drain(&self) {
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.exchange(Control::Drain)).await;
    }

    pub(super) fn send_work(&self, work: Arc<Work>, event: WorkEvent) {
        let _ = self.0.work.send((self.clone(), work, event));
    }

    pub fn observer(&self) -> Arc<dyn WorkObserver> {
        Arc::new(self.clone())
    }

    /// The control is carried out even if the caller stops waiting.
    async fn exchange<T>(&self, control: impl FnOnce(oneshot::Sender<T>) -> Control) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.controls.send((self.clone(), control(reply))).await;
        answer.await.map_err(|_| Error::TaskEnded(self.id().clone()))
    }
}

impl WorkObserver for SessionHandle {
    fn notify(self: Arc<Self>, work: &Work, event: WorkEvent) {
        self.send_work(Arc::new(work.clone()), event);
    }
}

impl WeakHandle {
    pub fn upgrade(&self) -> Option<SessionHandle> {
        self.0.upgrade().map(SessionHandle)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let mut open = lock(&self.open.0);
        // A deleted session was removed earlier, and its id may belong to a new one by now.
        if open.get(&self.id).is_some_and(|entry| std::ptr::eq(entry.as_ptr(), self)) {
            open.remove(&self.id);
            self.store.sessions.save(&self.id, vec![SessionWrite::Release]);
        }
    }
}

/// The sessions that this server has open.
#[derive(Clone, Default)]
pub struct OpenSessions(Arc<Mutex<HashMap<SessionId, Weak<Shared>>>>);

impl OpenSessions {
    pub fn get(&self, id: &SessionId) -> Option<SessionHandle> {
        let shared = lock(&self.0).get(id)?.upgrade();
        shared.map(SessionHandle)
    }

    pub fn all(&self) -> Vec<SessionHandle> {
        lock(&self.0).values().filter_map(Weak::upgrade).map(SessionHandle).collect()
    }

    /// The caller must have claimed the session in the store, and must give the mailbox to a task.
    pub(super) fn insert(&self, id: SessionId, status: Status, store: Store) -> (SessionHandle, Mailbox) {
        let (control_sender, controls) = mpsc::channel(MAX_QUEUED_CONTROLS);
        let (work_sender, work) = mpsc::unbounded_channel();
        let (status, watched) = watch::channel(status);
        let shared = Arc::new(Shared {
            id: id.clone(),
            controls: control_sender,
            work: work_sender,
            status: watched,
            open: self.clone(),
            store,
        });
        lock(&self.0).insert(id, Arc::downgrade(&shared));
        let own = WeakHandle(Arc::downgrade(&shared));
        (SessionHandle(shared), Mailbox { controls, work, status, own })
    }

    pub(super) fn remove(&self, id: &SessionId) {
        lock(&self.0).remove(id);
    }
}
