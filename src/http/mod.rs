//! The HTTP interface. One service answers on TCP and on the Unix socket.
//!
//! `api` has OpenCode's routes, `backroom` has our own, and `front` has the table that is used in front of a real
//! OpenCode. The other modules are what those three share.

mod api;
mod auth;
pub mod backroom;
mod changes;
mod credentials;
mod errors;
mod extract;
mod front;
mod listen;
mod owners;
mod passes;
mod paths;
pub mod peers;
mod query;
mod reply;
mod services;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
pub use changes::Changes;
pub use credentials::Credentials;
pub use listen::{serve_tcp, serve_unix};
pub use passes::{Passes, Secrets};
pub use services::Services;
use tower_http::cors::{AllowHeaders, AllowMethods, CorsLayer};

/// How long a browser may remember the answer to a preflight.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

pub fn router(services: Services) -> Router {
    let services = Arc::new(services);
    let origins = services.cors_origins.clone();
    let router = match services.mirror.clone() {
        Some(mirror) => front::router(services.clone(), mirror, own_routes(services)),
        None => own_routes(services),
    };
    if origins.is_empty() {
        return router;
    }
    // This is outside the guard, since a preflight has no password. A page must send the password itself: the
    // browser's stored credentials are not allowed.
    let cors = CorsLayer::new()
        .allow_origin(origins)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .max_age(PREFLIGHT_LIFETIME);
    router.layer(cors)
}

fn own_routes(services: Arc<Services>) -> Router {
    api::routes()
        .merge(backroom::routes())
        .fallback(api::unsupported)
        .method_not_allowed_fallback(api::unsupported)
        .layer(from_fn_with_state(services.clone(), auth::guard))
        .layer(from_fn(errors::add_code))
        .with_state(services)
}
