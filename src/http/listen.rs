//! Accepts connections. Each gets a task, and a failed accept does not end the server.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::process::children::descriptor_limit;
use crate::util::spawn;

/// How long a connection may take to send its next request's headers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A connection that is quiet this long is probed, so that a reporter whose machine has vanished is noticed.
const PROBE_AFTER: Duration = Duration::from_secs(60);

/// What a request knows of its connection.
#[derive(Clone)]
pub struct Peer {
    /// It came by the Unix socket, which only our own user can open.
    pub trusted: bool,
    /// Drops the connection, even while it is blocked on a write.
    pub hang_up: CancellationToken,
}

/// A connection that has sent no request yet.
struct Silent {
    spoke: Arc<AtomicBool>,
    hang_up: CancellationToken,
}

/// Anyone can connect and say nothing, so such connections get a share of our descriptors, and the oldest goes first.
pub async fn serve_tcp(listener: TcpListener, router: Router) {
    let (mut silent, most_silent) = (VecDeque::new(), descriptor_limit() / 4);
    loop {
        silent.extend(
            serve(listener.accept().await.and_then(|(stream, _)| tuned(stream)), &router, false).await,
        );
        if silent.len() > most_silent {
            silent.retain(|peer| !peer.spoke.load(Ordering::Relaxed) && !peer.hang_up.is_cancelled());
            silent.drain(..silent.len().saturating_sub(most_silent)).for_each(|peer| peer.hang_up.cancel());
            // Their tasks have to run for their descriptors to close.
            tokio::task::yield_now().await;
        }
    }
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER))?;
    Ok(stream)
}

pub async fn serve_unix(listener: UnixListener, router: Router) {
    loop {
        serve(listener.accept().await.map(|(stream, _)| stream), &router, true).await;
    }
}

async fn serve(
    accepted: io::Result<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    router: &Router,
    trusted: bool,
) -> Option<Silent> {
    let stream = match accepted {
        Ok(stream) => stream,
        Err(error) => {
            tracing::warn!("could not accept a connection: {error}");
            tokio::time::sleep(ACCEPT_PAUSE).await;
            return None;
        }
    };
    let (hang_up, router) = (CancellationToken::new(), TowerToHyperService::new(router.clone()));
    let peer = Peer { trusted, hang_up: hang_up.clone() };
    let silent = Silent { spoke: Arc::default(), hang_up: hang_up.clone() };
    let spoke = silent.spoke.clone();
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        spoke.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(peer.clone());
        // The query is left out, since it may hold a credential.
        let span = tracing::info_span!("request", method = %request.method(), path = request.uri().path());
        router.call(request).instrument(span)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let connection = builder.serve_connection(TokioIo::new(stream), service).with_upgrades();
    spawn(async move {
        if let Some(Err(error)) = hang_up.run_until_cancelled(connection).await {
            tracing::debug!("a connection failed: {error}");
        }
        hang_up.cancel();
    });
    Some(silent)
}
