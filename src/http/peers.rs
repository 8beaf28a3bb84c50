//! Requests to another backroom server on this machine.

use std::io;
use std::path::Path;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;

use crate::process::reachable_socket;
use crate::util::spawn;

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
