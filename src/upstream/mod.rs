//! The client for a real OpenCode: the requests that we pass on, our own calls, and its frames.

mod address;
mod api;
mod frames;
mod proxy;
mod sessions;
mod subagents;
mod supervisor;
mod turns;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use address::Address;
pub use api::Synthetic;
use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use frames::{Call, Event, Exit};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rand::distr::{Alphanumeric, SampleString};
pub use subagents::NoteError;
pub use supervisor::Supervisor;
use tokio::sync::watch;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for an OpenCode that we are starting.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// Shorter than a server's usual 5 s, so that no request is sent on a connection that it is closing.
const POOL_IDLE_TIME: Duration = Duration::from_secs(4);
/// A connection that is quiet this long is probed, so that no request waits for ever on a machine that is gone.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
const MAX_IDLE_CONNECTIONS: usize = 32;

#[derive(Clone)]
pub struct Upstream(Arc<Shared>);

struct Shared {
    /// Completes "The upstream OpenCode …", for errors.
    name: String,
    availability: watch::Sender<Availability>,
    pool: Client<HttpConnector, Body>,
    authorization: HeaderValue,
    /// Our entry in `Via`, by which we recognise a request that has looped back to us.
    via: HeaderValue,
    sessions: Mutex<sessions::SessionCache>,
    subagent_notes: Mutex<subagents::HeldNotes>,
    turns: Mutex<turns::Turns>,
}

enum Availability {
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
enum Fault {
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

impl Error {
    /// Nothing listens there, as opposed to something that is slow or confused.
    pub fn is_down(&self) -> bool {
        matches!(self.fault, Fault::Down(_))
    }
}

impl Upstream {
    /// An upstream that someone else runs.
    pub fn at(address: Address, password: &str) -> Self {
        Self::new(format!("at {address}"), Availability::Listening(address), password)
    }

    fn new(name: String, availability: Availability, password: &str) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE_TIME));
        let pool = Client::builder(TokioExecutor::new())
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
        Self(Arc::new(Shared {
            name,
            availability,
            pool,
            authorization,
            via,
            sessions: Mutex::default(),
            subagent_notes: Mutex::default(),
            turns: Mutex::default(),
        }))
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
    async fn send(&self, mut request: Request<Body>, trusted: bool) -> Result<Response<Incoming>, Error> {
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

    fn error(&self, fault: Fault) -> Error {
        Error { name: self.0.name.clone(), fault }
    }
}

/// Whether a browser sent the request for a page's script. OpenCode refuses those with no `WWW-Authenticate`.
pub fn is_from_a_script(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-mode").is_some_and(|mode| mode != "navigate")
}
