//! Checks each session's stored history against the frames that were sent for it.
//!
//! A server that is killed may have sent a frame that it had not stored, or stored one that it had not sent. So a
//! checkpoint is made just before each kill, and only what happened between it and the next server is excused.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use indexmap::IndexMap;

use super::world::World;
use crate::support::*;

/// A change that was committed and announced. All frames before its own have been stored and have arrived.
pub struct Checkpoint {
    frames: Arc<Mutex<Vec<Value>>>,
    confirmed: usize,
    time: u64,
}

/// The frames of one server.
pub struct Recording {
    frames: Arc<Mutex<Vec<Value>>>,
    /// How many came before its checkpoint.
    confirmed: usize,
    /// The time from the checkpoint until we were subscribed to the next server.
    unobserved: RangeInclusive<u64>,
}

/// What the frames say of one message.
#[derive(Default)]
struct Announced {
    kind: String,
    text: Option<Value>,
    /// Of a step: its texts and tool calls in the order in which they began, each with its result once it succeeds.
    parts: IndexMap<String, Option<Value>>,
    ended: bool,
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

impl Checkpoint {
    pub fn new(server: &Server) -> Self {
        let time = now();
        let commit = || {
            until("a change to be committed", || {
                server.ask("POST /api/session", json!({"title": "Checkpoint"})).json["data"]
                    .get("id")
                    .cloned()
            })
        };
        // A message from before `time` may be committed along with the first change, and be announced just after it.
        commit();
        let marker = commit();
        let frames = server.frames_handle();
        let confirmed = until("the checkpoint's frame", || {
            frames.lock().unwrap().iter().rposition(|frame| frame["data"]["sessionID"] == marker)
        });
        Self { frames, confirmed, time }
    }

    pub fn into_recording(self) -> Recording {
        Recording { frames: self.frames, confirmed: self.confirmed, unobserved: self.time..=now() }
    }
}

impl Recording {
    pub fn frames(&self) -> Vec<Value> {
        self.frames.lock().unwrap().clone()
    }
}

/// Returns the recordings, with that of the living server last.
pub fn check(world: &World, server: &Server, mut recordings: Vec<Recording>) -> Vec<Recording> {
    for session in &world.sessions {
        server.turn(session, "The last prompt.");
    }
    let checkpoint = Checkpoint::new(server);
    // Work that ends from now on may still add messages.
    let unobserved = checkpoint.time..=u64::MAX;
    recordings.push(Recording { unobserved, ..checkpoint.into_recording() });

    let mut checked = 0;
    for session in &world.sessions {
        let history = read_history(server, session);
        let announced = fold_frames(session, &recordings);
        check_announced_are_stored(&announced, &history);
        check_stored_were_announced(&announced, &history, &recordings);
        check_frames_and_prompts(world, server, session, &history, &recordings);
        checked += announced.len();
    }
    assert!(checked >= 3 * world.sessions.len());
    println!("{checked} messages agree with their frames");
    recordings
}

pub fn read_history(server: &Server, session: &str) -> IndexMap<String, Value> {
    let mut history = IndexMap::new();
    let mut position = "order=asc".to_owned();
    loop {
        let page =
            server.ask(&format!("GET /api/session/{session}/message?limit=20&{position}"), Value::Null).json;
        let messages = page["data"].as_array().unwrap();
        if messages.is_empty() {
            return history;
        }
        for message in messages {
            assert!(history.insert(text(&message["id"]), message.clone()).is_none(), "twice: {message}");
        }
        position = format!("cursor={}", text(&page["cursor"]["next"]));
    }
}

/// The messages that the confirmed frames describe, in order, as a client would build them.
fn fold_frames(session: &str, recordings: &[Recording]) -> IndexMap<String, Announced> {
    let mut messages = IndexMap::<String, Announced>::new();
    let mut queued = HashMap::new();
    for recording in recordings {
        let frames = recording.frames.lock().unwrap();
        // A step that spans two servers has lost frames, so only this server's steps are followed.
        let first_own = messages.len();
        for frame in
            frames[..recording.confirmed].iter().filter(|frame| frame["data"]["sessionID"] == session)
        {
            let data = &frame["data"];
            let derived_id = text(&frame["id"]).replace("evt_", "msg_");
            let new = |kind: &str, text| Announced { kind: kind.to_owned(), text, ..Announced::default() };
            let added = match text(&frame["type"]).trim_start_matches("session.") {
                "inbox.enqueued" => {
                    queued.insert(text(&data["inboxID"]), data["item"]["payload"]["text"].clone());
                    None
                }
                "inbox.delivered" => {
                    let id = text(&data["inboxID"]);
                    Some((id.clone(), new("", queued.remove(&id))))
                }
                "synthetic" => Some((derived_id, new("synthetic", Some(data["text"].clone())))),
                "model.selected" => Some((derived_id, new("model-switched", None))),
                "execution.succeeded" | "execution.failed" | "execution.interrupted" => {
                    Some((derived_id, new("idle", None)))
                }
                "step.started" => Some((text(&data["assistantMessageID"]), new("assistant", None))),
                name => {
                    if let Some(id) = data["assistantMessageID"].as_str()
                        && let Some((index, _, step)) = messages.get_full_mut(id)
                        && index >= first_own
                    {
                        step.apply(name, data);
                    }
                    None
                }
            };
            if let Some((id, message)) = added {
                assert!(messages.insert(id, message).is_none(), "announced twice: {frame}");
            }
        }
    }
    messages
}

impl Announced {
    fn apply(&mut self, name: &str, data: &Value) {
        if self.ended {
            return;
        }
        let key = data.get("id").unwrap_or(&data["ordinal"]).to_string();
        let result = match name {
            "text.started" | "tool.input.started" => None,
            "text.ended" => Some(json!(["text", data["text"]])),
            "tool.success" => Some(json!([data["id"], data["content"]])),
            "step.ended" | "step.failed" => {
                self.ended = true;
                return;
            }
            _ => return,
        };
        // Only the first result counts. A later success just marks a shell as being in the background.
        let part = self.parts.entry(key).or_default();
        if part.is_none() {
            *part = result;
        }
    }
}

fn parts_of(message: &Value) -> Vec<Value> {
    let outline = |part: &Value| match part["type"].as_str() {
        Some("text") => Some(json!(["text", part["text"]])),
        Some("tool") if part["state"]["status"] == "completed" => {
            Some(json!([part["id"], part["state"]["content"]]))
        }
        _ => None,
    };
    message["content"].as_array().into_iter().flatten().filter_map(outline).collect()
}

fn check_announced_are_stored(announced: &IndexMap<String, Announced>, history: &IndexMap<String, Value>) {
    let mut previous = None;
    for (id, expected) in announced {
        let Some((position, _, stored)) = history.get_full(id) else {
            panic!("{id} ({}) was announced, and is not in history", expected.kind)
        };
        assert!(previous < Some(position), "{id} is stored out of order");
        previous = Some(position);
        assert!(expected.kind.is_empty() || stored["type"] == expected.kind, "{id} is a {}", stored["type"]);
        assert!(expected.text.as_ref().is_none_or(|text| stored["text"] == *text), "{stored}");
        let parts = parts_of(stored);
        let sent: Vec<_> = expected.parts.values().flatten().cloned().collect();
        let agrees =
            if expected.ended { parts == sent } else { sent.iter().all(|part| parts.contains(part)) };
        assert!(
            agrees,
            "{id} has {:.900}, and its frames had {:.900}",
            json!(parts).to_string(),
            json!(sent).to_string()
        );
    }
}

fn check_stored_were_announced(
    announced: &IndexMap<String, Announced>,
    history: &IndexMap<String, Value>,
    recordings: &[Recording],
) {
    for (id, stored) in history {
        let created = stored["time"]["created"].as_u64().unwrap();
        let excused = recordings.iter().any(|recording| recording.unobserved.contains(&created));
        assert!(excused || announced.contains_key(id), "{:.900} had no frame", stored.to_string());
    }
}

/// Promise 9: an accepted prompt is in history, in the inbox, or visibly cancelled. And since clients drop a frame
/// whose `seq` does not rise, it must rise through every crash.
fn check_frames_and_prompts(
    world: &World,
    server: &Server,
    session: &str,
    history: &IndexMap<String, Value>,
    recordings: &[Recording],
) {
    let inbox = server.get(&format!("/api/session/{session}/inbox"));
    let mut accounted: HashSet<_> = inbox.as_array().unwrap().iter().map(|item| text(&item["id"])).collect();
    let mut last_seq = None;
    for recording in recordings {
        let frames = recording.frames.lock().unwrap();
        for frame in frames.iter().filter(|frame| frame["durable"]["aggregateID"] == session) {
            let seq = frame["durable"]["seq"].as_u64();
            assert!(seq > last_seq, "{} has seq {seq:?}, after {last_seq:?}", frame["type"]);
            last_seq = seq;
            if frame["type"] == "session.inbox.cancelled" {
                accounted.insert(text(&frame["data"]["inboxID"]));
            }
        }
    }
    for (_, id) in world.prompts.lock().unwrap().iter().filter(|(of, _)| of == session) {
        assert!(history.contains_key(id) || accounted.contains(id), "the prompt {id} was accepted and lost");
    }
}
