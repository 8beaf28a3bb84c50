//! Conversations, and the life of their agents.
//!
//! A session is in memory, and this server is its one writer, for as long as something holds it: its agent, its
//! running work, or a request. All other reads go to the store.

mod agenda;
mod audience;
mod cards;
mod catalog;
mod eviction;
mod history;
mod inbox;
mod life;
mod steps;
mod tools;
mod transcript;
mod wording;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

pub use agenda::{Goal, WakeSource};
pub use cards::STOP_NOTE_KEY;
pub use eviction::AgentLimits;
use history::History;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use transcript::{Emitted, Transcript};

use crate::agent::Launcher;
use crate::board::Board;
use crate::events::Bus;
use crate::json::Object;
use crate::opencode::{
    ApiError, Durable, Failure, Frame, Location, Message, ModelRef, SessionData, SessionEvent, SessionId,
    SessionInfo, SessionTime, Tokens, VERSION,
};
use crate::store::{Claim, SessionRecord, Store};
use crate::util::{Millis, lock, now_millis};

/// A server that died may have sent frames that it did not get to store. `seq` skips past them.
const SEQ_MARGIN: u64 = 10_000;

#[derive(Clone)]
pub struct Sessions(Arc<Shared>);

struct Shared {
    store: Store,
    bus: Bus,
    board: Board,
    launcher: Option<Launcher>,
    limits: AgentLimits,
    /// One for each agent that may still start.
    seats: Arc<tokio::sync::Semaphore>,
    held: Mutex<HashMap<SessionId, Weak<Session>>>,
    /// Keeps two requests from taking up one session twice.
    claiming: tokio::sync::Mutex<()>,
    surveyed: catalog::Surveyed,
    closing: CancellationToken,
    /// One task for each running agent.
    tasks: TaskTracker,
}

pub struct Session {
    pub id: SessionId,
    pub location: Location,
    shared: Arc<Shared>,
    transcript: Mutex<Transcript>,
    running: watch::Sender<bool>,
    live: Mutex<Option<life::Live>>,
    news: Mutex<audience::News>,
    /// Held while an agent starts or ends.
    starting: tokio::sync::Mutex<()>,
    /// Held while the inbox is written to the agent.
    dispatching: tokio::sync::Mutex<()>,
}

/// What a client may choose about a new session.
#[derive(Default, Deserialize)]
pub struct NewSession {
    pub id: Option<SessionId>,
    #[serde(rename = "parentID")]
    pub parent: Option<SessionId>,
    pub title: Option<String>,
    pub agent: Option<String>,
    pub model: Option<ModelRef>,
    pub metadata: Option<Object>,
    pub location: Option<Location>,
}

impl Sessions {
    pub fn new(
        store: Store,
        bus: Bus,
        board: Board,
        launcher: Option<Launcher>,
        limits: AgentLimits,
    ) -> Self {
        let seats =
            Arc::new(tokio::sync::Semaphore::new(limits.count.min(tokio::sync::Semaphore::MAX_PERMITS)));
        let (held, claiming, surveyed, closing, tasks) = Default::default();
        Self(Arc::new(Shared {
            store,
            bus,
            board,
            launcher,
            limits,
            seats,
            held,
            claiming,
            surveyed,
            closing,
            tasks,
        }))
    }

    pub fn agent_name(&self) -> Option<String> {
        self.0.launcher.as_ref().map(Launcher::name)
    }

    /// Creating an id that exists gives that session.
    pub async fn create(&self, new: NewSession, location: Location) -> Result<SessionInfo, ApiError> {
        let _alone = self.0.claiming.lock().await;
        let NewSession { id, parent, title, agent, model, metadata, .. } = new;
        if let Some(id) = &id
            && let Some(existing) = self.0.store.session(id).await?
        {
            return Ok(existing.info);
        }
        if let Some(parent) = &parent {
            self.record(parent).await?;
        }
        let (id, project, now) = (id.unwrap_or_else(SessionId::mint), location.project_id(), now_millis());
        let time = SessionTime { created: now, updated: now, ..SessionTime::default() };
        let (cost, tokens, real_directory) = (0.0, Tokens::default(), location.real());
        let info = SessionInfo {
            id,
            parent,
            project,
            location,
            title,
            agent,
            model,
            metadata,
            cost,
            tokens,
            outcome: None,
            time,
        };
        let record = SessionRecord::new(info.clone(), real_directory);
        let SessionInfo { id, parent, project, location, title, agent, model, metadata, .. } = info.clone();
        let created = SessionEvent::Created {
            project,
            parent,
            location,
            slug: id.to_string(),
            version: VERSION,
            title,
            agent,
            model,
            metadata,
        };
        self.take_up(History { record, open: None }).edit(|transcript| transcript.emit(created));
        Ok(info)
    }

    /// The session, if something holds it.
    pub fn held(&self, id: &SessionId) -> Option<Arc<Session>> {
        lock(&self.0.held).get(id)?.upgrade()
    }

    pub async fn record(&self, id: &SessionId) -> Result<SessionRecord, ApiError> {
        match self.held(id) {
            Some(session) => Ok(session.read(|transcript| transcript.record().clone())),
            None => self.0.store.session(id).await?.ok_or_else(|| ApiError::no_session(id)),
        }
    }

    /// The session, to be changed. `None` if it is unknown, and an error if another server holds it.
    pub async fn find(&self, id: &SessionId) -> Result<Option<Arc<Session>>, ApiError> {
        if let Some(session) = self.held(id) {
            return Ok(Some(session));
        }
        let _alone = self.0.claiming.lock().await;
        if let Some(session) = self.held(id) {
            return Ok(Some(session));
        }
        let store = &self.0.store;
        let (mut record, abandoned) = match store.claim_session(id).await? {
            Claim::Granted { record, abandoned } => (*record, abandoned),
            Claim::HeldBy(owner) => {
                return Err(ApiError::refused(format!("{id} is live in {}", store.state.describe(&owner))));
            }
            Claim::Unknown => return Ok(None),
        };
        record.seq += if abandoned { SEQ_MARGIN } else { 0 };
        let open = match &record.open_message {
            Some(open) => store.message(id, open).await?,
            None => None,
        };
        let open =
            open.and_then(|message| if let Message::Assistant(open) = message { Some(open) } else { None });
        let session = self.take_up(History { record, open });
        if abandoned {
            session.edit(|transcript| {
                transcript.record_mut();
                transcript.cut(Failure::new(
                    "agent-exit",
                    "The server ended during this turn, and the agent with it",
                ));
            });
        }
        Ok(Some(session))
    }

    pub async fn open(&self, id: &SessionId) -> Result<Arc<Session>, ApiError> {
        self.find(id).await?.ok_or_else(|| ApiError::no_session(id))
    }

    /// The sessions in which a turn is running.
    pub fn active(&self) -> Vec<SessionId> {
        self.0
            .all_held()
            .iter()
            .filter(|session| *session.running.borrow())
            .map(|session| session.id.clone())
            .collect()
    }

    /// Closes the turns that dead servers left open.
    pub async fn settle_abandoned(&self) {
        for id in self.0.store.sessions_held_elsewhere().await.unwrap_or_default() {
            // One that a living server holds is refused, and so left alone.
            let _ = self.find(&id).await;
        }
    }

    /// Ends every agent, and returns once their work is settled.
    pub async fn shut_down(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    fn take_up(&self, history: History) -> Arc<Session> {
        let session = Arc::new(Session {
            id: history.record.info.id.clone(),
            location: history.record.info.location.clone(),
            shared: self.0.clone(),
            running: watch::Sender::new(history.record.running),
            transcript: Mutex::new(Transcript::new(history)),
            live: Mutex::default(),
            news: Mutex::default(),
            starting: Default::default(),
            dispatching: Default::default(),
        });
        lock(&self.0.held).insert(session.id.clone(), Arc::downgrade(&session));
        session
    }
}

impl Shared {
    fn all_held(&self) -> Vec<Arc<Session>> {
        lock(&self.held).values().filter_map(Weak::upgrade).collect()
    }
}

impl Session {
    /// The assistant message that is being written, with the text that has streamed so far.
    pub fn open_message(&self) -> Option<Message> {
        self.read(|transcript| transcript.history.open.clone().map(Message::Assistant))
    }

    pub fn mark_viewed(&self, idle: Millis) {
        self.edit(|transcript| transcript.emit(SessionEvent::Viewed { idle }));
    }

    fn read<T>(&self, look: impl FnOnce(&Transcript) -> T) -> T {
        look(&lock(&self.transcript))
    }

    /// Changes the conversation, then stores and sends what came of it.
    fn edit<T>(&self, change: impl FnOnce(&mut Transcript) -> T) -> T {
        let Shared { store, bus, .. } = &*self.shared;
        let mut transcript = lock(&self.transcript);
        transcript.now = now_millis();
        let result = change(&mut transcript);
        let outbox = std::mem::take(&mut transcript.outbox);
        if outbox.record_changed {
            let open = transcript.history.open.clone().map(Message::Assistant);
            outbox.messages.iter().chain(&open).for_each(|message| store.save_message(&self.id, message));
            store.save_session(transcript.record());
        }
        for Emitted { id, event, seq } in outbox.frames {
            let (name, version) = event.signature();
            let durable = version.map(|version| Durable { session: &self.id, seq, version });
            let data = SessionData { session: &self.id, event: &event };
            bus.publish(&Frame {
                id,
                created: Some(transcript.now),
                name,
                location: Some(&self.location),
                data,
                durable,
            });
        }
        let running = transcript.record().running;
        self.running.send_if_modified(|was| std::mem::replace(was, running) != running);
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        lock(&self.shared.held).remove(&self.id);
        self.shared.store.release_session(&self.id);
    }
}
