//! A small HTTP client, for the subcommands that talk to a running server.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::{Method, Request, Response, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::http::peers::{connect, exchange};
use crate::json;
use crate::lines::{BodyLines, Lines};
use crate::store::{RunRecord, StateDir};

/// The longest line of a streamed answer.
const MAX_LINE_BYTES: usize = 16 << 20;
/// An answer may take any time, but meanwhile the server is pinged this often, and must answer that in time.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub enum Client {
    Socket { state: StateDir, server: RunRecord },
    Tcp { address: String, password: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was not carried out.
    #[error("cannot reach {0}")]
    Unreachable(String, #[source] io::Error),
    /// The request may have been carried out.
    #[error("the server went away")]
    Disconnected(#[from] hyper::Error),
    #[error("{0} does not answer. It may be suspended")]
    Silent(String),
    #[error(transparent)]
    Refused(Refusal),
}

/// An error answer, in the server's own words.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    message: String,
    #[serde(default)]
    code: String,
}

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        decode(self.send(request(Method::GET, path, Body::empty())?).await?).await
    }

    /// An answer with no body decodes as `()`. The body is sent only once the server has asked for it, so a server
    /// that goes away before that is known to have done nothing.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        let (asked, body) = (CancellationToken::new(), json::encode(body));
        let body = asked.clone().cancelled_owned().map(|()| Ok::<_, Infallible>(body)).into_stream();
        let mut request = request(Method::POST, path, Body::from_stream(body))?;
        request.headers_mut().insert(header::EXPECT, HeaderValue::from_static("100-continue"));
        let ask = asked.clone();
        hyper::ext::on_informational(&mut request, move |_| ask.cancel());
        let answer = self.send(request).await;
        decode(answer.map_err(|error| if asked.is_cancelled() { error } else { self.before_body(error) })?)
            .await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(request(Method::DELETE, path, Body::empty())?).await.map(drop)
    }

    pub async fn lines(&self, path: &str) -> anyhow::Result<BodyLines> {
        Ok(Lines::of_body(self.send(request(Method::GET, path, Body::empty())?).await?, MAX_LINE_BYTES))
    }

    /// Posts a stream, which must be empty until this returns, and gives the lines of the answer as they come.
    pub async fn post_stream(&self, path: &str, body: Body) -> anyhow::Result<BodyLines> {
        let answer = self.send(request(Method::POST, path, body)?).await;
        Ok(Lines::of_body(answer.map_err(|error| self.before_body(error))?, MAX_LINE_BYTES))
    }

    /// Fails only if the server takes longer than `limit`. One that has gone is noticed by the next request.
    pub async fn ping(&self, limit: Duration) -> Result<(), Error> {
        let info = async { self.exchange(request(Method::GET, "/api/info", Body::empty())?).await };
        let answer = timeout(limit, info).await;
        answer.map(drop).map_err(|_| Error::Silent(self.to_string()))
    }

    /// A server that went away before it had the body of a request was not reached.
    fn before_body(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast() {
            Ok(Error::Disconnected(cause)) => {
                Error::Unreachable(self.to_string(), io::Error::other(cause)).into()
            }
            Ok(other) => other.into(),
            Err(other) => other,
        }
    }

    /// The body of a successful answer.
    async fn send(&self, request: Request<Body>) -> anyhow::Result<Incoming> {
        let response = tokio::select! {
            biased;
            response = self.exchange(request) => response?,
            error = self.watch_for_silence() => return Err(error.into()),
        };
        if !response.status().is_success() {
            return Err(Error::Refused(decode(response.into_body()).await?).into());
        }
        Ok(response.into_body())
    }

    async fn watch_for_silence(&self) -> Error {
        loop {
            tokio::time::sleep(PING_INTERVAL).await;
            if let Err(error) = self.ping(PING_TIMEOUT).await {
                return error;
            }
        }
    }

    async fn exchange(&self, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        let unreachable = |error| Error::Unreachable(self.to_string(), error);
        let response = match self {
            Self::Socket { state, server } => {
                let stream = connect(&state.run().socket(&server.name)).map_err(unreachable)?;
                exchange(stream, request).await
            }
            Self::Tcp { address, password } => {
                let stream = TcpStream::connect(address).await.map_err(unreachable)?;
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("opencode:{password}")));
                request.headers_mut().insert(header::AUTHORIZATION, basic.try_into()?);
                exchange(stream, request).await
            }
        };
        Ok(response.map_err(Error::from)?)
    }
}

impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Socket { server, .. } => write!(f, "the server at {} (pid {})", server.url, server.pid),
            Self::Tcp { address, .. } => write!(f, "the server at {address}"),
        }
    }
}

/// The stable name of the cause, if the error is a server's refusal.
pub fn refusal_code(error: &anyhow::Error) -> Option<&str> {
    match error.downcast_ref()? {
        Error::Refused(refusal) => Some(&refusal.code),
        _ => None,
    }
}

/// Whether the request was not carried out, because the server has gone or has left the work to another.
pub fn was_missed(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Unreachable(..)))
        || refusal_code(error) == Some("other-server")
}

/// Whether the server has gone, or no longer has the work. `servers::rediscover` finds the one that has it now.
pub fn is_disconnect(error: &anyhow::Error) -> bool {
    was_missed(error) || matches!(error.downcast_ref(), Some(Error::Disconnected(_)))
}

fn request(method: Method, path: &str, body: Body) -> anyhow::Result<Request<Body>> {
    let request = Request::builder().method(method).uri(path).header(header::HOST, "localhost");
    Ok(request.header(header::CONTENT_TYPE, "application/json").body(body)?)
}

async fn decode<T: DeserializeOwned>(body: Incoming) -> anyhow::Result<T> {
    let bytes = body.collect().await.map_err(Error::from)?.to_bytes();
    Ok(json::decode(if bytes.is_empty() { b"null" } else { &bytes })?)
}
