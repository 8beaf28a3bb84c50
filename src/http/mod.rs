//! The HTTP interface. One service answers on TCP and on the Unix socket.
//!
//! `api` has OpenCode's routes, `backroom` has our own, and `front` has the table that is used in front of a real
//! OpenCode. The other modules are what those three share.

mod api;
mod auth;
pub mod backroom;
mod credentials;
mod errors;
mod extract;
mod front;
mod listen;
mod owners;
mod passes;
mod paths;
mod query;
mod reply;
mod services;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
pub use credentials::Credentials;
pub use listen::{serve_tcp, serve_unix};
pub use services::Services;

pub fn router(services: Services) -> Router {
    let services = Arc::new(services);
    match services.mirror.clone() {
        Some(mirror) => front::router(services.clone(), mirror, own_routes(services)),
        None => own_routes(services),
    }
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
