//! The state that every handler shares.

use std::sync::Arc;

use axum::http::HeaderValue;

use super::credentials::Credentials;
use crate::agent::Watching;
use crate::board::Board;
use crate::events::Bus;
use crate::session::SessionServices;
use crate::source::command::Commands;
use crate::source::service::ServiceManager;
use crate::source::upstream::Mirror;
use crate::store::Store;

/// What handlers work with. They keep no state of their own.
pub struct Services {
    pub board: Board,
    pub bus: Bus,
    pub commands: Commands,
    pub service_manager: ServiceManager,
    pub sessions: SessionServices,
    /// The upstream, if we front one.
    pub mirror: Option<Mirror>,
    pub watching: Watching,
    pub store: Store,
    pub credentials: Credentials,
    /// The origins whose pages may call this server.
    pub cors_origins: Vec<HeaderValue>,
    pub url: String,
    /// The location of a request that names none.
    pub directory: String,
}

pub type App = axum::extract::State<Arc<Services>>;
