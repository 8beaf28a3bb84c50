//! A connection to Codex's daemon, which speaks the app server's protocol over a WebSocket.
//!
//! A subscriber is also sent the daemon's requests for approval. They are the person's, so none is ever answered.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc, watch};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::task::AbortOnDropHandle;

use super::commands::Commands;
use super::subscriptions::{Interface, Subscriptions};
use crate::agent::Error;
use crate::agent::codex::app_server::{AppServer, Reply};
use crate::agent::codex::wire::CodexFrame;
use crate::agent::codex::work::Terminals;
use crate::agent::shared::rpc::{self, Router};
use crate::agent::shared::watch::folder;
use crate::agent::shared::within;
use crate::json::{self, Object};
use crate::store::StateDir;
use crate::util::{lock, spawn};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Notifications that we do not use, and that are large or frequent.
const UNWANTED: [&str; 5] = [
    "item/agentMessage/delta",
    "item/plan/delta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
];
/// After one of these, our subscriptions may have to change.
const THREAD_NEWS: [&str; 3] = ["thread/started", "thread/status/changed", "thread/closed"];

/// Dropping it closes the connection, which ends our subscriptions.
pub struct Daemon {
    pub terminals: Terminals,
    pub commands: Arc<Mutex<Commands>>,
    /// Has the subscriptions looked at again.
    pub news: Arc<Notify>,
    reading: AbortOnDropHandle<()>,
    _subscribing: AbortOnDropHandle<()>,
}

impl Daemon {
    pub async fn join(interfaces: watch::Receiver<Vec<Interface>>, state: StateDir) -> Result<Self, Error> {
        let socket = within(CALL_TIMEOUT, open_socket()).await?;
        let (rpc, router, to_send) = rpc::channel();
        let (commands, news): (Arc<Mutex<Commands>>, Arc<Notify>) = Default::default();
        let reading =
            AbortOnDropHandle::new(spawn(exchange(socket, to_send, router, commands.clone(), news.clone())));

        let server = AppServer { rpc, call_timeout: CALL_TIMEOUT };
        server.initialize(&UNWANTED).await?;
        let terminals = Terminals(Arc::new(server));
        let subscriptions = Subscriptions::new(terminals.clone(), commands.clone(), state);
        let subscribing = AbortOnDropHandle::new(spawn(subscriptions.run(interfaces, news.clone())));
        Ok(Self { terminals, commands, news, reading, _subscribing: subscribing })
    }

    pub fn is_open(&self) -> bool {
        !self.reading.is_finished()
    }
}

async fn open_socket() -> Result<WebSocketStream<UnixStream>, Error> {
    let link = folder("CODEX_HOME", ".codex").join("app-server-control/app-server-control.sock");
    let unreachable = |error: &dyn std::error::Error| Error::Refused(format!("{}: {error}", link.display()));
    // Unlike the link's path, the socket's own is always short enough to connect to.
    let socket = tokio::fs::canonicalize(&link).await.map_err(|error| unreachable(&error))?;
    let stream = UnixStream::connect(socket).await.map_err(|error| unreachable(&error))?;
    let opened = tokio_tungstenite::client_async("ws://localhost/", stream).await;
    Ok(opened.map_err(|error| unreachable(&error))?.0)
}

async fn exchange(
    mut socket: WebSocketStream<UnixStream>,
    mut to_send: mpsc::Receiver<Object>,
    router: Router<Reply>,
    commands: Arc<Mutex<Commands>>,
    news: Arc<Notify>,
) {
    #[derive(Deserialize)]
    struct Notification {
        method: String,
    }
    loop {
        let text = tokio::select! {
            Some(message) = to_send.recv() => match socket.send(Message::text(json::encode(&message))).await {
                Ok(()) => continue,
                Err(_) => break,
            },
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => break,
            },
        };
        match json::decode(text.as_bytes()) {
            Ok(CodexFrame::Response { id, result }) => router.resolve(&id, result),
            Ok(CodexFrame::Event { thread, event, .. }) => lock(&commands).observe(thread, event),
            Ok(CodexFrame::Request { .. } | CodexFrame::Warning(_)) | Err(_) => {}
            Ok(CodexFrame::Unknown) => {
                if json::decode(text.as_bytes())
                    .is_ok_and(|Notification { method }| THREAD_NEWS.contains(&&*method))
                {
                    news.notify_one();
                }
            }
        }
    }
    lock(&commands).pause(None, "the connection to Codex's daemon has ended, and with it the live output");
}
