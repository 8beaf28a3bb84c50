//! Conversations, and the life of their agents.
//!
//! A session is in memory, and this server is its one writer, for as long as something holds it: its agent, its
//! running work, or a request. All other reads go to the store.

mod agenda;
pub mod attachments;
mod audience;
mod branches;
mod cards;
mod catalog;
mod chores;
mod dialogs;
mod eviction;
mod history;
mod import;
mod inbox;
mod life;
mod questions;
mod registry;
mod steps;
pub mod subagents;
mod tools;
mod transcript;
mod upstream;
mod wording;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

pub use agenda::{Goal, WakeSource};
pub use cards::STOP_NOTE_KEY;
pub use chores::mark_typed;
pub use eviction::AgentLimits;
use history::History;
pub use registry::NewSession;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use transcript::{Emitted, Transcript};
pub use upstream::UpstreamSessions;

use crate::agent::pi::{Command, Launcher};
use crate::board::Board;
use crate::events::Bus;
use crate::opencode::{ApiError, Durable, Frame, Location, Message, SessionData, SessionEvent, SessionId};
use crate::store::Store;
use crate::util::{lock, now_millis};

const NO_AGENT: &str = "backroom has no agent to prompt. Install omo, senpi or pi \
    (npm install -g @earendil-works/pi-coding-agent), or name one with --agent or BACKROOM_AGENT, and restart it";

#[derive(Clone)]
pub struct Sessions(Arc<Shared>);

struct Shared {
    store: Store,
    bus: Bus,
    board: Board,
    launcher: Option<Launcher>,
    limits: AgentLimits,
    /// One for each agent that may still start.
    seats: Arc<Semaphore>,
    held: Mutex<HashMap<SessionId, Weak<Session>>>,
    /// Keeps two requests from taking up one session twice.
    claiming: tokio::sync::Mutex<()>,
    surveys: catalog::Surveys,
    /// Held while the agent's folder of sessions is searched.
    scanning: tokio::sync::Mutex<()>,
    scanned_at: Mutex<Option<Instant>>,
    closing: CancellationToken,
    /// One task for each running agent and subagent.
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
    dialogs: Mutex<dialogs::Dialogs>,
    /// Held while an agent starts or ends.
    starting: tokio::sync::Mutex<()>,
    /// Held while the inbox is written to the agent.
    dispatching: tokio::sync::Mutex<()>,
    /// Nothing more is stored or sent.
    deleted: AtomicBool,
}

impl Sessions {
    pub fn new(
        store: Store,
        bus: Bus,
        board: Board,
        launcher: Option<Launcher>,
        limits: AgentLimits,
    ) -> Self {
        let seats = Arc::new(Semaphore::new(limits.count.min(Semaphore::MAX_PERMITS)));
        let (held, claiming, surveys, scanning, scanned_at, closing, tasks) = Default::default();
        Self(Arc::new(Shared {
            store,
            bus,
            board,
            launcher,
            limits,
            seats,
            held,
            claiming,
            surveys,
            scanning,
            scanned_at,
            closing,
            tasks,
        }))
    }

    pub fn launcher(&self) -> Result<&Launcher, ApiError> {
        self.0.launcher.as_ref().ok_or_else(|| ApiError::refused(NO_AGENT))
    }

    /// Ends every agent, and returns once their work is settled.
    pub async fn shut_down(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}

impl Session {
    fn new(shared: Arc<Shared>, history: History) -> Self {
        let (id, location) = (history.record.info.id.clone(), history.record.info.location.clone());
        let (running, transcript) =
            (watch::Sender::new(history.record.running), Mutex::new(Transcript::new(history)));
        let (live, news, dialogs, starting, dispatching, deleted) = Default::default();
        Self {
            id,
            location,
            shared,
            transcript,
            running,
            live,
            news,
            dialogs,
            starting,
            dispatching,
            deleted,
        }
    }

    /// The assistant message that is being written, with the text that has streamed so far.
    pub fn open_message(&self) -> Option<Message> {
        self.read(|transcript| transcript.history.open.clone().map(Message::Assistant))
    }

    /// A change that is nothing but its frame, such as new metadata.
    pub fn announce(&self, event: SessionEvent) {
        self.edit(|transcript| transcript.emit(event));
    }

    /// A running agent is told too, so that its own list of sessions agrees.
    pub fn rename(&self, title: String) {
        self.edit(|transcript| {
            transcript.record_mut().titled_by_user = true;
            transcript.emit(SessionEvent::Renamed { title: title.clone() });
        });
        if let Some(agent) = self.agent() {
            tokio::spawn(async move { agent.ask(Command::SetSessionName { name: &title }).await });
        }
    }

    fn sessions(&self) -> Sessions {
        Sessions(self.shared.clone())
    }

    fn read<T>(&self, look: impl FnOnce(&Transcript) -> T) -> T {
        look(&lock(&self.transcript))
    }

    /// Changes the conversation, then stores and sends what came of it.
    fn edit<T>(&self, change: impl FnOnce(&mut Transcript) -> T) -> T {
        let mut transcript = lock(&self.transcript);
        transcript.now = now_millis();
        let result = change(&mut transcript);
        let outbox = std::mem::take(&mut transcript.outbox);
        let deleted = self.deleted.load(Ordering::Relaxed);
        if !deleted {
            self.keep(&transcript, outbox);
        }
        let running = transcript.record().running && !deleted;
        self.running.send_if_modified(|was| std::mem::replace(was, running) != running);
        result
    }

    fn keep(&self, transcript: &Transcript, outbox: transcript::Outbox) {
        let Shared { store, bus, .. } = &*self.shared;
        if outbox.record_changed {
            let open = transcript.history.open.clone().map(Message::Assistant);
            outbox.messages.iter().chain(&open).for_each(|message| store.save_message(&self.id, message));
            outbox.anchors.into_iter().for_each(|(id, anchor)| store.save_anchor(&self.id, id, anchor));
            store.save_session(transcript.record());
        }
        if outbox.bulk_changed {
            store.save_bulk(transcript.record());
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
    }
}
