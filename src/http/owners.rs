//! The sessions that work can belong to: our own, or else the upstream's.

use super::reply::Answer;
use super::services::Services;
use crate::opencode::{ApiError, SessionId};
use crate::source::Owner;

/// `None` if the session is unknown. While the upstream is down, the id is taken on trust.
pub async fn find(app: &Services, id: &SessionId) -> Answer<Option<Owner>> {
    let owner = |folder, observer| Owner { session: id.clone(), folder, observer };
    let Some(mirror) = &app.mirror else {
        return Ok(app
            .sessions
            .registry
            .find(id)
            .await?
            .map(|session| owner(Some(session.folder()), session.observer())));
    };
    Ok(match mirror.upstream.sessions.location(id).await {
        Ok(None) => None,
        Ok(Some(location)) => Some(owner(Some(location.resolve_or_assume().await), mirror.observer.clone())),
        Err(_) => Some(owner(None, mirror.observer.clone())),
    })
}

pub async fn open(app: &Services, id: &SessionId) -> Answer<Owner> {
    find(app, id).await?.ok_or_else(|| ApiError::no_session(id))
}

/// The session and all beneath it. While the upstream is down, a session that has work is known by that.
pub async fn lineage(app: &Services, id: &SessionId) -> Answer<Vec<SessionId>> {
    let lineage = match &app.mirror {
        None => app.store.sessions.lineage(id).await?,
        Some(mirror) => match mirror.upstream.sessions.lineage(id).await {
            Err(_) if has_work(app, id).await? => vec![id.clone()],
            lineage => lineage?,
        },
    };
    if lineage.is_empty() { Err(ApiError::no_session(id)) } else { Ok(lineage) }
}

async fn has_work(app: &Services, id: &SessionId) -> Answer<bool> {
    Ok(!app.board.running(|work| work.session.as_ref() == Some(id)).is_empty()
        || !app.store.endings.newest(Some(std::slice::from_ref(id)), 1).await?.is_empty())
}
