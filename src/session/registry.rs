//! Which sessions this server holds, and how sessions come and go.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::history::History;
use super::{Session, Sessions};
use crate::json::Object;
use crate::opencode::{ApiError, Location, Message, ModelRef, SessionEvent, SessionId, SessionInfo, VERSION};
use crate::store::{Claim, SessionRecord};
use crate::util::{lock, now_millis};

/// A server that died may have sent frames that it did not get to store. `seq` skips past them.
const SEQ_MARGIN: u64 = 10_000;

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
    pub permissions: Option<Vec<IgnoredAny>>,
}

impl Sessions {
    /// Creating an id that exists gives that session.
    pub async fn create(&self, new: NewSession, location: Location) -> Result<SessionInfo, ApiError> {
        let NewSession { id, parent, title, agent, model, metadata, .. } = new;
        if let Some(parent) = &parent {
            self.record(parent).await?;
        }
        let fresh = SessionInfo::new(id.unwrap_or_else(SessionId::mint), location, now_millis());
        let info = SessionInfo { parent, title, agent, model, metadata, ..fresh };
        let record = SessionRecord { titled_by_user: info.title.is_some(), ..SessionRecord::new(info) };
        Ok(self.add(record, true).await?.read(|transcript| transcript.record().info.clone()))
    }

    /// Stores a new session, or opens the one that has its id.
    pub(super) async fn add(&self, record: SessionRecord, announce: bool) -> Result<Arc<Session>, ApiError> {
        let alone = self.0.claiming.lock().await;
        if self.0.store.session(&record.info.id).await?.is_some() {
            drop(alone);
            return self.open(&record.info.id).await;
        }
        let SessionInfo { id, parent, project, location, title, agent, model, metadata, .. } =
            record.info.clone();
        let session = self.take_up(History::new(record, None));
        session.edit(|transcript| {
            transcript.bulk_mut();
            if announce {
                let (slug, version) = (id.to_string(), VERSION);
                transcript.emit(SessionEvent::Created {
                    project,
                    parent,
                    location,
                    slug,
                    version,
                    title,
                    agent,
                    model,
                    metadata,
                });
            }
        });
        Ok(session)
    }

    /// Ends the agents and the work of a session and its descendants, and forgets them. The agent's files stay.
    pub async fn delete(&self, id: &SessionId) -> Result<(), ApiError> {
        let mut doomed = vec![self.open(id).await?];
        for descendant in self.0.store.lineage(id).await?.iter().filter(|other| *other != id) {
            doomed.push(self.open(descendant).await?);
        }
        for session in doomed.iter().rev() {
            if let Some(link) = session.read(|transcript| transcript.record().task.clone()) {
                let _ = session
                    .ask_parent(&link, crate::agent::pi::Extension::CancelTask { task_id: &link.id })
                    .await;
            }
            session.cancel_dialogs();
            session.edit(|transcript| transcript.emit(SessionEvent::Deleted {}));
            session.deleted.store(true, Ordering::Relaxed);
            session.evict();
            lock(&self.0.held).remove(&session.id);
            self.0.store.delete_session(&session.id);
        }
        let ids: Vec<_> = doomed.iter().map(|session| session.id.clone()).collect();
        Ok(self.0.board.stop_sessions(&ids).await?)
    }

    /// The session, if something holds it.
    pub fn held(&self, id: &SessionId) -> Option<Arc<Session>> {
        lock(&self.0.held).get(id)?.upgrade()
    }

    pub fn all_held(&self) -> Vec<Arc<Session>> {
        lock(&self.0.held).values().filter_map(Weak::upgrade).collect()
    }

    /// The record without its inbox and its instructions.
    pub async fn record(&self, id: &SessionId) -> Result<SessionRecord, ApiError> {
        self.0.store.session(id).await?.ok_or_else(|| ApiError::no_session(id))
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
        (record.inbox, record.instructions) = store.bulk(id).await?;
        record.seq += if abandoned { SEQ_MARGIN } else { 0 };
        let open = match &record.open_message {
            Some(open) => store.message(id, open).await?,
            None => None,
        };
        let open =
            open.and_then(|message| if let Message::Assistant(open) = message { Some(open) } else { None });
        let session = self.take_up(History::new(record, open));
        if abandoned {
            session.take_over();
        }
        Ok(Some(session))
    }

    pub async fn open(&self, id: &SessionId) -> Result<Arc<Session>, ApiError> {
        self.find(id).await?.ok_or_else(|| ApiError::no_session(id))
    }

    /// The sessions in which a turn is running.
    pub fn active(&self) -> Vec<SessionId> {
        self.all_held()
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

    fn take_up(&self, history: History) -> Arc<Session> {
        let session = Arc::new(Session::new(self.0.clone(), history));
        lock(&self.0.held).insert(session.id.clone(), Arc::downgrade(&session));
        session
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.deleted.load(Ordering::Relaxed) {
            lock(&self.shared.held).remove(&self.id);
            self.shared.store.release_session(&self.id);
        }
    }
}
