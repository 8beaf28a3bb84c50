//! The sessions that work can belong to.

use super::{Answer, Services};
use crate::opencode::{ApiError, SessionId};
use crate::source::Owner;

/// `None` if the session is unknown.
pub async fn find(app: &Services, id: &SessionId) -> Answer<Option<Owner>> {
    let session = app.sessions.find(id).await?;
    Ok(session.map(|session| Owner {
        session: id.clone(),
        location: Some(session.location.clone()),
        audience: session,
    }))
}

pub async fn open(app: &Services, id: &SessionId) -> Answer<Owner> {
    find(app, id).await?.ok_or_else(|| ApiError::no_session(id))
}
