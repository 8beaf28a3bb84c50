//! A small HTTP client, for the subcommands that talk to a running server.

use std::path::PathBuf;

use anyhow::{Context, bail};
use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::json;
use crate::lines::{BodyLines, Lines};
use crate::process::reachable_socket;

/// The longest line of a streamed answer.
const MAX_LINE_BYTES: usize = 16 << 20;

pub enum Client {
    Socket(PathBuf),
    Tcp { address: String, password: String },
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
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
    pub async fn converse(&self, path: &str, body: Body) -> anyhow::Result<BodyLines> {
        Ok(Lines::of_body(self.send(Method::POST, path, body).await?, MAX_LINE_BYTES))
    }

    /// The body of a successful answer. A refusal becomes an error with the server's own words.
    async fn send(&self, method: Method, path: &str, body: Body) -> anyhow::Result<Incoming> {
        let request = Request::builder().method(method).uri(path).header(header::HOST, "localhost");
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let response = match self {
            Self::Socket(socket) => {
                let stream = reachable_socket(socket, |path| std::os::unix::net::UnixStream::connect(path));
                let stream =
                    stream.with_context(|| format!("cannot reach the server at {}", socket.display()))?;
                stream.set_nonblocking(true)?;
                exchange(UnixStream::from_std(stream)?, request.body(body)?).await
            }
            Self::Tcp { address, password } => {
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("opencode:{password}")));
                exchange(
                    TcpStream::connect(address).await?,
                    request.header(header::AUTHORIZATION, basic).body(body)?,
                )
                .await
            }
        };
        let response = response.context("the server went away")?;
        if !response.status().is_success() {
            bail!(decode::<Refusal>(response.into_body()).await?.message);
        }
        Ok(response.into_body())
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    sender.send_request(request).await
}

async fn decode<T: DeserializeOwned>(body: Incoming) -> anyhow::Result<T> {
    let bytes = body.collect().await.context("the server went away")?.to_bytes();
    Ok(json::decode(if bytes.is_empty() { b"null" } else { &bytes })?)
}
