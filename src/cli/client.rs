//! A small HTTP client, for the subcommands that talk to a running server.

use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;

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
    #[error("cannot reach {0}")]
    Unreachable(String, #[source] std::io::Error),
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
        decode(self.send(Method::GET, path, Body::empty()).await?).await
    }

    /// An answer with no body decodes as `()`.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        decode(self.send(Method::POST, path, json::encode(body).into()).await?).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(Method::DELETE, path, Body::empty()).await.map(drop)
    }

    pub async fn lines(&self, path: &str) -> anyhow::Result<BodyLines> {
        Ok(Lines::of_body(self.send(Method::GET, path, Body::empty()).await?, MAX_LINE_BYTES))
    }

    /// Posts a stream, and gives the lines of the answer while the stream is still being sent.
    pub async fn post_stream(&self, path: &str, body: Body) -> anyhow::Result<BodyLines> {
        Ok(Lines::of_body(self.send(Method::POST, path, body).await?, MAX_LINE_BYTES))
    }

    /// Fails only if the server takes longer than `limit`. One that has gone is noticed by the next request.
    pub async fn ping(&self, limit: Duration) -> Result<(), Error> {
        let answer = timeout(limit, self.request(Method::GET, "/api/info", Body::empty())).await;
        answer.map(drop).map_err(|_| Error::Silent(self.to_string()))
    }

    /// The body of a successful answer.
    async fn send(&self, method: Method, path: &str, body: Body) -> anyhow::Result<Incoming> {
        let response = tokio::select! {
            biased;
            response = self.request(method, path, body) => response?,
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

    async fn request(&self, method: Method, path: &str, body: Body) -> anyhow::Result<Response<Incoming>> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json");
        let unreachable = |error| Error::Unreachable(self.to_string(), error);
        let response = match self {
            Self::Socket { state, server } => {
                let stream = connect(&state.run().socket(&server.name)).map_err(unreachable)?;
                exchange(stream, request.body(body)?).await
            }
            Self::Tcp { address, password } => {
                let stream = TcpStream::connect(address).await.map_err(unreachable)?;
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("opencode:{password}")));
                exchange(stream, request.header(header::AUTHORIZATION, basic).body(body)?).await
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

/// Whether the server has gone, or no longer has the work. `servers::rediscover` finds the one that has it now.
pub fn is_disconnect(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Unreachable(..) | Error::Disconnected(_)))
        || refusal_code(error) == Some("other-server")
}

async fn decode<T: DeserializeOwned>(body: Incoming) -> anyhow::Result<T> {
    let bytes = body.collect().await.map_err(Error::from)?.to_bytes();
    Ok(json::decode(if bytes.is_empty() { b"null" } else { &bytes })?)
}
