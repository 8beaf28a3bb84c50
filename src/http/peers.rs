//! Requests to another backroom server on this machine.

use std::io;
use std::path::Path;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::request::Builder;
use axum::http::{StatusCode, header};
use futures_util::future::join_all;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;

use crate::json;
use crate::process::reachable_socket;
use crate::store::{RunRecord, Store};
use crate::util::spawn;

/// How long another server has to give its part of a list.
const LIST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// Connects to a server's socket. It never blocks, even if a suspended server's backlog is full.
pub fn connect(socket: &Path) -> io::Result<UnixStream> {
    let stream = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
    stream.set_nonblocking(true)?;
    reachable_socket(socket, |path| stream.connect(&socket2::SockAddr::unix(path)?))?;
    UnixStream::from_std(std::os::fd::OwnedFd::from(stream).into())
}

/// Sends one request on a new connection.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    spawn(connection);
    sender.send_request(request).await
}

/// The whole answer of the server at this socket, if it gives one.
pub async fn ask(socket: &Path, request: Builder, body: Body) -> Option<(StatusCode, Bytes)> {
    let request = request.header(header::HOST, "localhost").body(body).ok()?;
    let (head, body) = exchange(connect(socket).ok()?, request).await.ok()?.into_parts();
    Some((head.status, axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES).await.ok()?))
}

/// Each of the other live servers, with its answer to a GET if that came in time.
pub async fn ask_others<T: DeserializeOwned>(store: &Store, path: &str) -> Vec<(RunRecord, Option<T>)> {
    let run = store.state.run();
    let ask_one = async |server: RunRecord| {
        let socket = run.socket(&server.name);
        let answer =
            tokio::time::timeout(LIST_TIMEOUT, ask(&socket, Request::get(path), Body::empty())).await;
        let answer = answer.ok().flatten().filter(|(status, _)| status.is_success());
        (server, answer.and_then(|(_, body)| json::decode(&body).ok()))
    };
    join_all(run.servers().into_iter().filter(|server| server.name != *store.server()).map(ask_one)).await
}
