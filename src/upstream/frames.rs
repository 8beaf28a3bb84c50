//! The upstream's event stream. Each frame keeps its bytes, and the few that concern shells are also decoded.

use std::time::Duration;

use axum::body::Body;
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Error, Fault, Upstream};
use crate::json;
use crate::lines::{BodyLines, Line, Lines};
use crate::opencode::{Data, Located, Location, SessionId, ShellId, ShellInfo, ShellStatus};

const MAX_FRAME_BYTES: usize = 64 << 20;
/// OpenCode sends a heartbeat every 15 s. A stream that has missed two is taken for dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(35);

pub struct Frames {
    upstream: Upstream,
    lines: BodyLines,
}

pub struct Frame {
    pub name: String,
    /// The frame's JSON as it came, on one line.
    pub json: Vec<u8>,
    pub event: Option<Event>,
}

pub enum Event {
    ShellCreated(Location, Box<ShellInfo>),
    ShellExited(Exit),
    ShellDeleted(ShellId),
    /// A tool call will wait for this command.
    Awaited {
        call: Call,
        command: String,
    },
    /// A tool call is over. It may have left its shell running in the background.
    Settled {
        call: Call,
        background: Option<ShellId>,
    },
    /// The upstream has dropped a location, and forgotten the shells there with no frame for them.
    LocationClosed,
}

#[derive(Clone, Deserialize)]
pub struct Exit {
    pub id: ShellId,
    pub status: ShellStatus,
    pub exit: Option<i32>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct Call {
    #[serde(rename = "sessionID")]
    pub session: SessionId,
    id: String,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "type")]
    name: String,
    #[serde(default, deserialize_with = "json::lenient")]
    durable: Option<Position>,
}

/// A frame's place among those of its session.
#[derive(Deserialize)]
struct Position {
    #[serde(rename = "aggregateID")]
    session: SessionId,
    seq: u64,
}

#[derive(Deserialize)]
struct Created {
    info: Box<ShellInfo>,
}

#[derive(Deserialize)]
struct Deleted {
    id: ShellId,
}

#[derive(Deserialize)]
struct Called {
    #[serde(flatten)]
    call: Call,
    input: ShellInput,
}

#[derive(Deserialize)]
struct ShellInput {
    command: String,
    background: Option<bool>,
}

#[derive(Deserialize)]
struct Settled {
    #[serde(flatten)]
    call: Call,
    #[serde(default, deserialize_with = "json::lenient")]
    metadata: Option<Marker>,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Marker {
    Running {
        #[serde(rename = "shellID")]
        shell: ShellId,
    },
}

impl Frames {
    pub async fn open(upstream: &Upstream) -> Result<Self, Error> {
        let client = &upstream.client;
        let opened = timeout(SILENCE_TIMEOUT, client.open(Method::GET, "/api/event", Body::empty())).await;
        let body = opened.map_err(|_| client.error(Fault::Timeout(SILENCE_TIMEOUT)))??;
        let missing =
            || Fault::Unexpected(format!("{} for /api/event. Is it OpenCode 2?", StatusCode::NOT_FOUND));
        let lines = Lines::of_body(body.ok_or_else(|| client.error(missing()))?, MAX_FRAME_BYTES);
        upstream.sessions.forget_all();
        Ok(Self { upstream: upstream.clone(), lines })
    }

    /// The end of the stream is an error.
    pub async fn next(&mut self) -> Result<Frame, Error> {
        loop {
            let json = self.next_data().await?;
            match json::decode(&json) {
                Ok(Head { name, durable }) => {
                    if let Some(Position { session, seq }) = durable {
                        self.upstream.turns.observe(&name, session, seq);
                    }
                    self.upstream.sessions.observe(&name, &json);
                    return Ok(Frame { event: Event::of(&name, &json), name, json });
                }
                Err(error) => tracing::warn!("dropped a frame of the upstream: {error}"),
            }
        }
    }

    /// The data of the next server-sent event. Several lines of it are joined with spaces, which JSON allows.
    async fn next_data(&mut self) -> Result<Vec<u8>, Error> {
        let mut data = Vec::new();
        loop {
            let line = timeout(SILENCE_TIMEOUT, self.lines.next()).await;
            let broken = |reason: String| Err(self.upstream.client.error(Fault::Broken(reason)));
            let line = match line.map_err(|_| self.upstream.client.error(Fault::Timeout(SILENCE_TIMEOUT)))? {
                Some(Line::Whole(line)) if data.len() + line.len() <= MAX_FRAME_BYTES => line,
                // Connecting anew makes clients read again what the frame would have told them.
                Some(_) => return broken(format!("a frame had more than {MAX_FRAME_BYTES} bytes")),
                None => return broken("its event stream ended".to_owned()),
            };
            match line.strip_prefix(b"data:") {
                Some(part) => {
                    if !data.is_empty() {
                        data.push(b' ');
                    }
                    data.extend_from_slice(part.trim_ascii());
                }
                None if line.trim_ascii().is_empty() && !data.is_empty() => return Ok(data),
                None => {}
            }
        }
    }
}

impl Event {
    fn of(name: &str, frame: &[u8]) -> Option<Self> {
        Some(match name {
            "shell.created" => {
                let Located { location, data: Created { info } } = json::decode(frame).ok()?;
                Self::ShellCreated(location, info)
            }
            "shell.exited" => Self::ShellExited(data(frame)?),
            "shell.deleted" => Self::ShellDeleted(data::<Deleted>(frame)?.id),
            "session.tool.called" => {
                let Called { call, input } = data(frame)?;
                if input.background == Some(true) {
                    return None;
                }
                Self::Awaited { call, command: input.command }
            }
            "session.tool.success" | "session.tool.failed" => {
                let Settled { call, metadata } = data(frame)?;
                Self::Settled { call, background: metadata.map(|Marker::Running { shell }| shell) }
            }
            "location.shutdown" => Self::LocationClosed,
            _ => return None,
        })
    }
}

pub(super) fn data<T: DeserializeOwned>(frame: &[u8]) -> Option<T> {
    json::decode::<Data<T>>(frame).ok().map(|frame| frame.data)
}
