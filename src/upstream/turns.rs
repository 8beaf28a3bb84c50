//! Ends, for clients, the turns that were running when the upstream died. It cannot do that itself.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::Api;
use crate::events::Bus;
use crate::opencode::{Durable, Failure, FailureKind, Frame, SessionId};
use crate::util::lock;

const MAX_RUNNING_TURNS: usize = 10_000;

pub struct Turns {
    api: Api,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each session that has a turn running, and the `seq` of its latest durable frame.
    running: HashMap<SessionId, u64>,
    /// The pid of the upstream that runs them.
    pid: Option<Value>,
}

impl Turns {
    pub(super) fn new(api: Api) -> Self {
        Self { api, seen: Mutex::default() }
    }

    /// Takes note of a durable frame of a session.
    pub(super) fn observe(&self, name: &str, session: SessionId, seq: u64) {
        let running = &mut lock(&self.seen).running;
        match name {
            "session.execution.succeeded"
            | "session.execution.failed"
            | "session.execution.interrupted"
            | "session.deleted" => {
                running.remove(&session);
            }
            "session.execution.started" if running.len() < MAX_RUNNING_TURNS => {
                running.insert(session, seq);
            }
            _ => {
                running.entry(session).and_modify(|latest| *latest = seq);
            }
        }
    }

    /// Call this after each attempt to connect to the event stream.
    ///
    /// A stream that merely dropped ends nothing: the upstream must refuse connections, or be another process.
    pub async fn end_abandoned(&self, bus: &Bus) {
        let pid = match self.api.info().await {
            Ok(info) => info.and_then(|mut info| info.remove("pid")),
            Err(error) if error.is_down() => return self.fail_all(bus, &error.to_string()),
            Err(_) => return,
        };
        if lock(&self.seen).pid != pid {
            self.fail_all(
                bus,
                &format!("The upstream OpenCode {} ended, and was started again", self.api.client.name()),
            );
        }
        // Turns may have begun and ended while we had no frames.
        let running = self.api.running_sessions().await;
        let mut seen = lock(&self.seen);
        seen.pid = pid;
        if let Ok(running) = running {
            seen.running.retain(|session, _| running.contains(session));
            for session in running.into_iter().take(MAX_RUNNING_TURNS) {
                seen.running.entry(session).or_default();
            }
        }
    }

    fn fail_all(&self, bus: &Bus, cause: &str) {
        for (session, seq) in lock(&self.seen).running.drain() {
            let error = Failure::new(FailureKind::UpstreamExit, format!("The turn was cut off. {cause}"));
            let data = json!({"sessionID": session, "error": error});
            // Clients drop an ending whose `seq` does not rise. The next turn starts later than this, after its prompt.
            let durable = Some(Durable { session: &session, seq: seq.saturating_add(1), version: 1 });
            bus.publish(&Frame { durable, ..Frame::new("session.execution.failed", None, data) });
        }
    }
}
