//! The two cases in which the upstream decides on access: its public routes, and clients that have paired with it.

use axum::Extension;
use axum::extract::Request;
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::http::auth::Paired;
use crate::http::credentials::{basic_password, header_text};
use crate::http::query::Query;
use crate::http::reply::Answer;
use crate::http::services::Services;
use crate::source::upstream::Mirror;
use crate::upstream::Upstream;

/// The start of the name of the cookie that a pairing link sets.
const PAIRING_COOKIE: &str = "opencode_session";

/// What OpenCode serves without a password goes on without one: its web app, a pairing link, a CORS preflight, and a
/// terminal's socket that comes with a ticket.
pub async fn pass_if_public(
    Extension(mirror): Extension<Mirror>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let query = Query::of(request.uri());
    let anonymous =
        !request.headers().contains_key(header::AUTHORIZATION) && query.text("auth_token").is_none();
    let public = match *request.method() {
        Method::OPTIONS => true,
        Method::GET | Method::HEAD if !is_under("/api", &request) => true,
        Method::GET => request.uri().path().ends_with("/connect") && query.text("ticket").is_some(),
        _ => false,
    };
    if anonymous && public {
        Ok(mirror.upstream.proxy.forward(request, false).await?)
    } else {
        Ok(next.run(request).await)
    }
}

/// Marks a request for OpenCode's API whose pairing cookie or token the upstream accepts.
pub async fn admit_if_paired(app: &Services, upstream: &Upstream, mut request: Request) -> Answer<Request> {
    if is_under("/api", &request) && claims_pairing(&request) && !app.credentials.admit(&request) {
        let headers = request.headers().clone();
        if upstream.api.accepts_pairing(&headers).await? {
            request.extensions_mut().insert(Paired);
        }
    }
    Ok(request)
}

/// A wrong password is never shown to the upstream, so anything else in the `Authorization` header rules pairing out.
fn claims_pairing(request: &Request) -> bool {
    let Some(authorization) = header_text(request.headers(), "authorization") else {
        let cookies = request.headers().get_all(header::COOKIE).iter().filter_map(|list| list.to_str().ok());
        return cookies
            .flat_map(|list| list.split(';'))
            .any(|cookie| cookie.trim().starts_with(PAIRING_COOKIE));
    };
    let password = authorization.strip_prefix("Basic ").and_then(basic_password).unwrap_or_default();
    is_pairing_token(&String::from_utf8_lossy(&password))
}

/// A token is its expiry in seconds, a dot, and a signature of 32 bytes in base64.
fn is_pairing_token(text: &str) -> bool {
    text.split_once('.')
        .is_some_and(|(expiry, signature)| expiry.parse::<u64>().is_ok() && signature.len() == 43)
}

pub fn is_under(path: &str, request: &Request) -> bool {
    request.uri().path().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
