//! Creates, opens and deletes sessions. Of the servers that share a state directory, one at a time has each open.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::Instrument;

use super::error::Error;
use super::handle::{AgentPhase, OpenSessions, SessionHandle};
use super::machine::{Action, AgentInput, Change, Conversation, Input};
use super::relay::{ChildSessions, Relay};
use super::task::{self, Context, SessionTask};
use super::unconfirmed;
use crate::agent::{AgentEvent, WakeSources};
use crate::json::RawObject;
use crate::opencode::{
    Durable, EventId, Folder, Frame, Location, ModelRef, Project, SessionData, SessionEvent, SessionId,
    SessionInfo, VERSION,
};
use crate::process::{Process, children};
use crate::store::{Claim, SessionRecord, SessionWrite, StoredSession, SubagentLink, SubagentRecord};
use crate::util::{blocking, now_millis, spawn};

/// A server that died may have sent frames that it did not get to store. `seq` skips past them.
const SEQ_MARGIN: u64 = 10_000;

#[derive(Clone)]
pub struct Sessions {
    context: Arc<Context>,
    open: OpenSessions,
    idle_timeout: Duration,
    /// Keeps two requests from opening one session twice.
    opening: Arc<tokio::sync::Mutex<()>>,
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
    pub metadata: Option<RawObject>,
    pub location: Option<Location>,
    pub permissions: Option<Vec<IgnoredAny>>,
}

impl Sessions {
    pub(super) fn new(context: Context, open: OpenSessions, idle_timeout: Duration) -> Self {
        Self { context: Arc::new(context), open, idle_timeout, opening: Arc::default() }
    }

    /// Creating an id that exists gives that session.
    pub async fn create(&self, new: NewSession, folder: Folder) -> Result<SessionInfo, Error> {
        let NewSession { id, parent, title, agent, model, metadata, .. } = new;
        if let Some(parent) = &parent {
            self.record(parent).await?;
        }
        let project = Project::find(&folder.location).await?.id;
        let fresh =
            SessionInfo::new(id.unwrap_or_else(SessionId::mint), folder.location, project, now_millis());
        let info = SessionInfo { parent, title, agent, model, metadata, ..fresh };
        let record = SessionRecord {
            titled_by_user: info.title.is_some(),
            ..SessionRecord::new(info.clone(), folder.real)
        };
        if self.add(record, Vec::new(), Some(created(&info))).await? {
            return Ok(info);
        }
        Ok(self.record(&info.id).await?.info)
    }

    /// Stores a new session with `more` writes, and sends `first_frame` for it. Returns false if its id is taken.
    pub(super) async fn add(
        &self,
        mut record: SessionRecord,
        more: Vec<SessionWrite>,
        first_frame: Option<SessionEvent>,
    ) -> Result<bool, Error> {
        record.seq = first_frame.is_some().into();
        let (id, location) = (record.info.id.clone(), record.info.location.clone());
        let is_new = self.context.store.sessions.create(record, more).await?;
        if let (true, Some(event)) = (is_new, first_frame) {
            let (name, version) = event.signature();
            let durable = version.map(|version| Durable { session: &id, seq: 0, version });
            let frame = Frame::new(name, Some(&location), SessionData { session: &id, event: &event });
            self.context.bus.publish(&Frame { durable, ..frame });
        }
        Ok(is_new)
    }

    /// Ends the agents and the work of a session and its descendants, and forgets them. The agent's files stay.
    pub(super) async fn delete(&self, id: &SessionId) -> Result<(), Error> {
        let mut sessions = vec![self.open(id).await?];
        for descendant in self.context.store.sessions.lineage(id).await?.iter().filter(|other| *other != id) {
            sessions.push(self.open(descendant).await?);
        }
        for session in sessions.iter().rev() {
            session.change(Change::Delete).await?;
            self.open.remove(session.id());
        }
        let ids: Vec<_> = sessions.iter().map(|session| session.id().clone()).collect();
        Ok(self.context.board.stop_sessions(&ids).await?)
    }

    pub async fn record(&self, id: &SessionId) -> Result<SessionRecord, Error> {
        self.context.store.sessions.get(id).await?.ok_or_else(|| Error::UnknownSession(id.clone()))
    }

    /// The session, if this server has it open.
    pub fn get_open(&self, id: &SessionId) -> Option<SessionHandle> {
        self.open.get(id)
    }

    pub fn all_open(&self) -> Vec<SessionHandle> {
        self.open.all()
    }

    /// What will wake the session's agent. `None` unless that agent is running in this server.
    pub fn wake_sources(&self, id: &SessionId) -> Option<Arc<WakeSources>> {
        self.get_open(id)?.status().wake_sources
    }

    pub async fn open(&self, id: &SessionId) -> Result<SessionHandle, Error> {
        self.find(id).await?.ok_or_else(|| Error::UnknownSession(id.clone()))
    }

    /// Opens the session. `None` if it is unknown, and an error if another server has it open.
    pub async fn find(&self, id: &SessionId) -> Result<Option<SessionHandle>, Error> {
        if let Some(session) = self.get_open(id) {
            return Ok(Some(session));
        }
        // A claim must be followed by its task, also when the caller stops waiting.
        let (sessions, claimed) = (self.clone(), id.clone());
        let opened = spawn(async move { sessions.claim(claimed).await }).await;
        opened.map_err(|_| Error::TaskEnded(id.clone()))?
    }

    /// Closes the runs that dead servers left open.
    pub async fn recover_abandoned(&self) {
        for id in self.context.store.sessions.abandoned().await.unwrap_or_default() {
            if let Err(error) = self.find(&id).await {
                tracing::warn!(session = %id, "could not take over the session: {error}");
            }
        }
    }

    /// Lets the commands that we run for the session's tool calls go on without those calls.
    pub fn release_foreground_work(&self, id: &SessionId) {
        task::release_foreground_work(&self.context.board, id);
    }

    /// Ends the agents that have nothing to do: those in one directory, or all.
    pub async fn evict_idle(&self, folder: Option<&Folder>) {
        for session in self.all_open() {
            if folder.is_none_or(|folder| session.folder().real == folder.real) {
                let _ = session.act(Action::Evict).await;
            }
        }
    }

    /// Ends every agent, and returns once their work has ended.
    pub async fn shut_down(&self) {
        self.context.launcher.close();
        let shut_down = async |session: SessionHandle| {
            let _ = session.act(Action::Shutdown).await;
            session
                .wait_until(|status| matches!(status.agent, AgentPhase::Dormant | AgentPhase::Importing))
                .await;
        };
        join_all(self.all_open().into_iter().map(shut_down)).await;
    }

    /// Waits until every open session has dealt with all that the board has told it.
    pub async fn drain(&self) {
        join_all(self.all_open().iter().map(SessionHandle::drain)).await;
    }

    async fn claim(&self, id: SessionId) -> Result<Option<SessionHandle>, Error> {
        let _alone = self.opening.lock().await;
        if let Some(session) = self.get_open(&id) {
            return Ok(Some(session));
        }
        let store = &self.context.store;
        let mut stored = match store.sessions.claim(&id).await? {
            Claim::Granted(stored) => *stored,
            Claim::HeldBy(owner) => {
                return Err(Error::HeldElsewhere { session: id, server: store.state.run().describe(&owner) });
            }
            Claim::Unknown => return Ok(None),
        };
        let abandoned = stored.abandoned;
        let taken = if abandoned { self.clean_up_after_dead_server(&mut stored).await } else { Vec::new() };
        let conversation = Conversation::new(stored, self.idle_timeout, EventId::mint, task::now());
        let (session, mailbox) = self.open.insert(id.clone(), task::status_of(&conversation), store.clone());
        let task =
            SessionTask::new(self.context.clone(), conversation, mailbox, Relay::new(Arc::new(self.clone())));
        spawn(task.run().instrument(tracing::info_span!(parent: None, "session", %id)));
        session.apply(Input::Opened { abandoned }).await?;
        for accepted in taken {
            session.apply(Input::Agent(AgentInput::Event(accepted))).await?;
        }
        Ok(Some(session))
    }

    /// Ends the session's agent in case its keeper died too. Returns its confirmations that the dead server missed.
    async fn clean_up_after_dead_server(
        &self,
        StoredSession { record, inbox, .. }: &mut StoredSession,
    ) -> Vec<AgentEvent> {
        let mut taken = Vec::new();
        record.seq += SEQ_MARGIN;
        if let (Some(files), Some(resume)) = (self.context.agents.files_of(record), record.resume.clone()) {
            let waiting = inbox.iter().filter_map(|(_, entry)| entry.message()).cloned().collect();
            taken = unconfirmed::find(files.clone(), resume.clone(), waiting).await;
            record.resume = Some(blocking(move || files.mark_read(&resume)).await);
        }
        if let Some(agent) = record.agent_process.as_ref().and_then(Process::from_identity) {
            let id = record.info.id.clone();
            spawn(async move { children::end_agent_remains(agent, &id).await });
        }
        taken
    }
}

#[async_trait]
impl ChildSessions for Sessions {
    async fn create_child(&self, root: &SessionId, subagent: &SubagentRecord) -> Result<(), Error> {
        let of_root = self.record(root).await?;
        let info = SessionInfo {
            parent: Some(subagent.parent.clone()),
            title: Some(subagent.title.clone()),
            agent: Some(subagent.kind.clone()),
            ..SessionInfo::new(
                subagent.session.clone(),
                of_root.info.location,
                of_root.info.project,
                now_millis(),
            )
        };
        let first_frame = created(&info);
        let link = SubagentLink { root: root.clone(), id: subagent.id.clone() };
        let record = SessionRecord {
            agent: of_root.agent,
            subagent: Some(link),
            ..SessionRecord::new(info, of_root.real_directory)
        };
        self.add(record, Vec::new(), Some(first_frame)).await.map(drop)
    }

    async fn find_child(&self, id: &SessionId) -> Result<Option<SessionHandle>, Error> {
        self.find(id).await
    }
}

pub(super) fn created(info: &SessionInfo) -> SessionEvent {
    let SessionInfo { id, parent, project, location, title, agent, model, metadata, .. } = info.clone();
    SessionEvent::Created {
        project,
        parent,
        location,
        slug: id.to_string(),
        version: VERSION,
        title,
        agent,
        model,
        metadata,
    }
}
