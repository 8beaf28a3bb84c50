//! What we need to know of the upstream's sessions: where each is, and which are beneath it.
//!
//! Answers are kept until a frame or a new connection invalidates them, so they outlast an outage.

use std::collections::HashMap;
use std::sync::Mutex;

use serde::Deserialize;

use super::{Client, Error, frames};
use crate::opencode::{Data, Location, SessionId};
use crate::util::lock;

/// When this many are cached, the cache is cleared.
const MAX_CACHED: usize = 10_000;
/// How many sessions a lineage may have. The nearest are taken.
const MAX_LINEAGE: usize = 1000;

pub struct Sessions {
    client: Client,
    cache: Mutex<SessionCache>,
}

#[derive(Default)]
struct SessionCache {
    sessions: HashMap<SessionId, Session>,
    /// Rises with each invalidation, so that an answer which was already on its way is not kept.
    generation: u64,
}

#[derive(Clone, Deserialize)]
struct Session {
    id: SessionId,
    location: Location,
    #[serde(rename = "parentID")]
    parent: Option<SessionId>,
    #[serde(skip)]
    children: Option<Vec<SessionId>>,
}

#[derive(Deserialize)]
struct Changed {
    #[serde(rename = "sessionID")]
    session: SessionId,
    #[serde(rename = "parentID")]
    parent: Option<SessionId>,
}

impl Sessions {
    pub(super) fn new(client: Client) -> Self {
        Self { client, cache: Mutex::default() }
    }

    /// `None` if the session is unknown.
    pub async fn location(&self, id: &SessionId) -> Result<Option<Location>, Error> {
        Ok(self.session(id).await?.map(|session| session.location))
    }

    pub async fn is_subagent(&self, id: &SessionId) -> Result<bool, Error> {
        Ok(self.session(id).await?.is_some_and(|session| session.parent.is_some()))
    }

    /// The session and all beneath it. It is empty if the session is unknown.
    pub async fn lineage(&self, id: &SessionId) -> Result<Vec<SessionId>, Error> {
        let mut lineage = Vec::from_iter(self.session(id).await?.map(|session| session.id));
        let mut visited = 0;
        while let Some(parent) = lineage.get(visited)
            && lineage.len() < MAX_LINEAGE
        {
            lineage.extend(self.children(parent).await?);
            visited += 1;
        }
        lineage.truncate(MAX_LINEAGE);
        Ok(lineage)
    }

    pub(super) fn observe(&self, name: &str, frame: &[u8]) {
        if matches!(name, "session.created" | "session.moved" | "session.deleted")
            && let Some(Changed { session, parent }) = frames::data(frame)
        {
            let mut cache = lock(&self.cache);
            cache.generation += 1;
            cache.sessions.remove(&session);
            if let Some(parent) = parent {
                cache.sessions.remove(&parent);
            }
        }
    }

    pub(super) fn forget_all(&self) {
        let mut cache = lock(&self.cache);
        *cache = SessionCache { generation: cache.generation + 1, ..SessionCache::default() };
    }

    async fn session(&self, id: &SessionId) -> Result<Option<Session>, Error> {
        if let Some(session) = lock(&self.cache).sessions.get(id) {
            return Ok(Some(session.clone()));
        }
        let generation = lock(&self.cache).generation;
        let session =
            self.client.get::<Data<Session>>(&format!("/api/session/{id}")).await?.map(|found| found.data);
        self.store(generation, session.clone());
        Ok(session)
    }

    async fn children(&self, id: &SessionId) -> Result<Vec<SessionId>, Error> {
        let generation = lock(&self.cache).generation;
        let parent = match self.session(id).await? {
            Some(parent @ Session { children: None, .. }) => parent,
            known => return Ok(known.and_then(|parent| parent.children).unwrap_or_default()),
        };
        let target = format!("/api/session?parentID={id}&limit={MAX_LINEAGE}");
        let listed =
            self.client.get::<Data<Vec<Session>>>(&target).await?.map(|page| page.data).unwrap_or_default();
        let children: Vec<_> = listed.into_iter().map(|child| child.id).collect();
        self.store(generation, Some(Session { children: Some(children.clone()), ..parent }));
        Ok(children)
    }

    fn store(&self, generation: u64, session: Option<Session>) {
        let mut cache = lock(&self.cache);
        if cache.sessions.len() >= MAX_CACHED {
            cache.sessions.clear();
        }
        if let Some(session) = session
            && cache.generation == generation
        {
            cache.sessions.insert(session.id.clone(), session);
        }
    }
}
