//! Passes a client's request on, and its answer back. Bodies stream, and are never looked at.

use axum::body::Body;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;

use super::{Client, Error};
use crate::util::spawn;

/// These headers describe one connection, and so end with it. `Connection` may name more.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone)]
pub struct Proxy {
    pub(super) client: Client,
}

impl Proxy {
    /// The client's own credentials never go on. A `trusted` request gets the upstream's password in their place.
    pub async fn forward(&self, mut request: Request<Body>, trusted: bool) -> Result<Response<Body>, Error> {
        let chunked = request.headers().contains_key(header::TRANSFER_ENCODING);
        let client = request.extensions_mut().remove::<OnUpgrade>();
        remove_hop_headers(request.headers_mut(), client.is_some());
        request.headers_mut().remove(header::AUTHORIZATION);
        if chunked {
            // Without this, hyper takes a GET of unknown length to have no body.
            request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if let Some(uri) = without_auth_token(request.uri()) {
            *request.uri_mut() = uri;
        }

        let mut response = self.client.send(request, trusted).await?;
        let client = if response.status() == StatusCode::SWITCHING_PROTOCOLS { client } else { None };
        remove_hop_headers(response.headers_mut(), client.is_some());
        *response.version_mut() = hyper::Version::HTTP_11;
        if let Some(client) = client {
            spawn(splice(client, hyper::upgrade::on(&mut response)));
        }
        Ok(response.map(Body::new))
    }
}

/// Removes the hop-by-hop headers. An upgrade is asked for again on the next hop, if we can carry it.
fn remove_hop_headers(headers: &mut HeaderMap, upgrading: bool) {
    let protocol = if upgrading { headers.get(header::UPGRADE).cloned() } else { None };
    let named: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    let named = named.iter().filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','));
    for name in named.map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

/// The URI without our password, if its query holds it. The other pairs stay as they were written.
fn without_auth_token(uri: &Uri) -> Option<Uri> {
    let is_token =
        |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name == "auth_token");
    let (tokens, kept): (Vec<_>, Vec<_>) = uri.query()?.split('&').partition(is_token);
    if tokens.is_empty() {
        None
    } else if kept.is_empty() {
        uri.path().parse().ok()
    } else {
        format!("{}?{}", uri.path(), kept.join("&")).parse().ok()
    }
}

async fn splice(client: OnUpgrade, upstream: OnUpgrade) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream)
        && let Err(error) =
            tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream)).await
    {
        tracing::debug!("an upgraded connection failed: {error}");
    }
}
