//! The HTTP connection to the upstream: its address, its password, and the deadline of each call.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::client::legacy::Client as Pool;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rand::distr::{Alphanumeric, SampleString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::Address;
use crate::json;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for an OpenCode that we are starting.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// Shorter than a server's usual 5 s, so that no request is sent on a connection that it is closing.
const POOL_IDLE_TIME: Duration = Duration::from_secs(4);
/// A connection that is quiet this long is probed, so that no request waits for ever on a machine that is gone.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
const MAX_IDLE_CONNECTIONS: usize = 32;
/// Short enough for a stop to make two calls and still end the processes itself.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// How much of an unexpected answer is quoted.
const MAX_QUOTE_BYTES: usize = 300;

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    /// Completes "The upstream OpenCode …", for errors.
    name: String,
    availability: watch::Sender<Availability>,
    pool: Pool<HttpConnector, Body>,
    authorization: HeaderValue,
    /// Our entry in `Via`, by which we recognise a request that has looped back to us.
    via: HeaderValue,
}

pub(super) enum Availability {
    Starting,
    Listening(Address),
    /// Holds the reason.
    Down(String),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("The upstream OpenCode {name} {fault}")]
pub struct Error {
    name: String,
    fault: Fault,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("is down: {0}")]
    Down(String),
    #[error("did not answer within {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("broke off: {0}")]
    Broken(String),
    #[error("refuses our password. Give its own as upstream_password")]
    Password,
    #[error("leads back to this backroom server")]
    Loop,
    #[error("gave an unexpected answer: {0}")]
    Unexpected(String),
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

impl Error {
    /// Nothing listens there, as opposed to something that is slow or confused.
    pub fn is_down(&self) -> bool {
        matches!(self.fault, Fault::Down(_))
    }
}

impl Client {
    pub(super) fn new(name: String, availability: Availability, password: &str) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE_TIME));
        let pool = Pool::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE_TIME)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .build(connector);
        let value = |text: String| HeaderValue::try_from(text).expect("base64 and letters fit in a header");
        let mut authorization =
            value(format!("Basic {}", BASE64_STANDARD.encode(format!("opencode:{password}"))));
        authorization.set_sensitive(true);
        let via = value(format!("1.1 backroom-{}", Alphanumeric.sample_string(&mut rand::rng(), 8)));
        let availability = watch::Sender::new(availability);
        Self(Arc::new(Shared { name, availability, pool, authorization, via }))
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn set_availability(&self, availability: Availability) {
        self.0.availability.send_replace(availability);
    }

    /// Refuses a request that we ourselves have sent.
    pub fn ensure_no_loop(&self, headers: &HeaderMap) -> Result<(), Error> {
        let ours = |via: &HeaderValue| memchr::memmem::find(via.as_bytes(), self.0.via.as_bytes()).is_some();
        if headers.get_all(header::VIA).iter().any(ours) { Err(self.error(Fault::Loop)) } else { Ok(()) }
    }

    /// Waits while the upstream is starting.
    pub async fn address(&self) -> Result<Address, Error> {
        let mut availability = self.0.availability.subscribe();
        let decided = availability.wait_for(|now| !matches!(now, Availability::Starting));
        match tokio::time::timeout(START_TIMEOUT, decided).await.ok().and_then(Result::ok).as_deref() {
            Some(Availability::Listening(address)) => Ok(address.clone()),
            Some(Availability::Down(reason)) => Err(self.error(Fault::Down(reason.clone()))),
            _ => Err(self.error(Fault::Timeout(START_TIMEOUT))),
        }
    }

    /// Sends a request whose URI is a path and a query. A `trusted` one carries the upstream's password.
    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
        trusted: bool,
    ) -> Result<Response<Incoming>, Error> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let uri = Uri::builder().scheme("http").authority(self.address().await?.0).path_and_query(target);
        *request.uri_mut() = uri.build().map_err(|error| self.error(Fault::Broken(error.to_string())))?;
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        headers.append(header::VIA, self.0.via.clone());
        if trusted {
            headers.insert(header::AUTHORIZATION, self.0.authorization.clone());
        }
        let from_a_script = is_from_a_script(headers);

        let response = self.0.pool.request(request).await.map_err(|error| {
            let fault = if error.is_connect() { Fault::Down } else { Fault::Broken };
            self.error(fault(anyhow::Error::new(error).root_cause().to_string()))
        })?;
        // If this were passed on, the client would ask its user again for a password that was right.
        let challenged = response.headers().contains_key(header::WWW_AUTHENTICATE);
        if trusted && (challenged || from_a_script) && response.status() == StatusCode::UNAUTHORIZED {
            return Err(self.error(Fault::Password));
        }
        Ok(response)
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, target: &str) -> Result<Option<T>, Error> {
        self.call(Method::GET, target, Body::empty(), CALL_TIMEOUT).await
    }

    /// The body of a successful answer, still to be read.
    pub(super) async fn open(
        &self,
        method: Method,
        target: &str,
        body: Body,
    ) -> Result<Option<Incoming>, Error> {
        let request =
            Request::builder().method(method).uri(target).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(body).expect("ids and escaped text make a valid target");
        let (head, body) = self.send(request, true).await?.into_parts();
        match head.status {
            status if status.is_success() => Ok(Some(body)),
            StatusCode::NOT_FOUND => Ok(None),
            status => {
                let message = self.decode(body).await.map(|Refusal { message }| message).unwrap_or_default();
                let quote = &message[..message.floor_char_boundary(MAX_QUOTE_BYTES)];
                Err(self.error(Fault::Unexpected(format!("{status} {quote:?}"))))
            }
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Body,
        timeout: Duration,
    ) -> Result<Option<T>, Error> {
        let call = async {
            match self.open(method, target, body).await? {
                Some(body) => self.decode(body).await.map(Some),
                None => Ok(None),
            }
        };
        self.within(timeout, call).await
    }

    pub(super) async fn within<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::time::timeout(timeout, call).await.map_err(|_| self.error(Fault::Timeout(timeout)))?
    }

    pub(super) async fn decode<T: DeserializeOwned>(&self, body: Incoming) -> Result<T, Error> {
        let bytes = axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES).await;
        let bytes = bytes.map_err(|error| self.error(Fault::Broken(error.to_string())))?;
        json::decode(if bytes.is_empty() { b"null" } else { &bytes })
            .map_err(|error| self.error(Fault::Unexpected(error.to_string())))
    }

    pub(super) fn error(&self, fault: Fault) -> Error {
        Error { name: self.0.name.clone(), fault }
    }
}

/// Whether a browser sent the request for a page's script. OpenCode refuses those with no `WWW-Authenticate`.
pub fn is_from_a_script(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-mode").is_some_and(|mode| mode != "navigate")
}
