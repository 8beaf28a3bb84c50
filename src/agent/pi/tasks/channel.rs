//! The channel to the companion in a subagent's own process, whose standard streams belong to OmO.
//!
//! Each agent has a Unix socket for this. A companion connects, and names its session folder in the first line. From
//! then on the channel carries the agent's own RPC protocol, with extension events and extension requests only.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use crate::agent::Error;
use crate::agent::pi::commands::{Command, Numbered};
use crate::agent::pi::wire::{Event, Response};
use crate::agent::shared::rpc::{self, Incoming, Router, Rpc};
use crate::json;
use crate::lines::{Line, Lines};
use crate::process::reachable_socket;
use crate::store::SUBAGENT_SOCKET_EXTENSION;
use crate::util::{Jobs, spawn};

/// A terminal's first piece of output can have a million characters, each written as an escape.
const MAX_LINE_BYTES: usize = 8 << 20;
/// How many connections may be waiting to send their first line.
const MAX_UNINTRODUCED: usize = 16;
/// A process that is starting on a busy machine can be slow to send its first line.
const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it removes the socket.
pub struct Listener {
    path: PathBuf,
    socket: UnixListener,
    introductions: Jobs<Option<Channel>>,
}

pub struct Channel {
    pub(super) task: String,
    /// The store that holds the subagent's session folder.
    pub(super) store: PathBuf,
    caller: Arc<Caller>,
    router: Router<Response>,
    lines: Lines<OwnedReadHalf>,
    _writer: AbortOnDropHandle<()>,
}

/// Makes calls over a channel. They are answered only while `Channel::next` is being called.
pub struct Caller(Rpc<Response>);

impl Listener {
    /// Makes a socket beside the server's own.
    pub fn bind(server_socket: &Path) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let path = server_socket.with_extension(format!("{number}.{SUBAGENT_SOCKET_EXTENSION}"));
        let socket = reachable_socket(&path, |path| UnixListener::bind(path))?;
        let listener = Self { path, socket, introductions: Jobs::default() };
        std::fs::set_permissions(&listener.path, Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for a companion to introduce itself. It is safe to cancel.
    pub async fn next(&mut self) -> Channel {
        loop {
            tokio::select! {
                accepted = self.socket.accept(), if self.introductions.count() < MAX_UNINTRODUCED => match accepted {
                    Ok((stream, _)) => self.introductions.spawn(Channel::open(stream)),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
                opened = self.introductions.next() => {
                    if let Some(channel) = opened {
                        return channel;
                    }
                }
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Channel {
    async fn open(stream: UnixStream) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Introduction {
            /// `<store>/children/<task>/sessions/<task>`
            session_folder: PathBuf,
        }
        let (reader, writer) = stream.into_split();
        let mut lines = Lines::new(reader, MAX_LINE_BYTES);
        let Line::Whole(first) = tokio::time::timeout(INTRODUCTION_TIMEOUT, lines.next()).await.ok()?? else {
            return None;
        };
        let folder = json::decode::<Introduction>(&first).ok()?.session_folder;
        let (rpc, router, unwritten) = rpc::channel();
        Some(Self {
            task: folder.file_name()?.to_str()?.to_owned(),
            store: folder.ancestors().nth(4)?.to_owned(),
            caller: Arc::new(Caller(rpc)),
            router,
            lines,
            _writer: AbortOnDropHandle::new(spawn(rpc::write_lines(writer, unwritten))),
        })
    }

    pub fn caller(&self) -> Arc<Caller> {
        self.caller.clone()
    }

    /// The next event, or `None` once the subagent's process has ended. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            let Line::Whole(line) = self.lines.next().await? else { continue };
            match json::decode(&line).map(|event: Event| event.route(&mut self.router)) {
                Ok(Some(event)) => return Some(event),
                Ok(None) => {}
                Err(error) => tracing::debug!("skipped a line from the subagent {}: {error}", self.task),
            }
        }
    }
}

impl Caller {
    pub async fn call<T: DeserializeOwned>(&self, command: Command<'_>) -> Result<T, Error> {
        let id = self.0.next_id().to_string();
        self.0.call(&id, &Numbered { id: &id, command: &command }, command.timeout()).await?.into_result()
    }
}
