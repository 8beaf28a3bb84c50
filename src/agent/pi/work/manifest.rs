//! The terminal manifest that newer agents keep beside the session file. It has pids, and no output.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::task::JoinHandle;

use super::facts::{Fact, Feed, List, NativeId, Observation};
use crate::json;
use crate::process::Process;
use crate::util::{Millis, read_limited, sleep_until};
use crate::work::{Details, Kind};

const MAX_MANIFEST_BYTES: usize = 4 << 20;
/// How often to read it when no event gives a reason to.
const READ_INTERVAL: Duration = Duration::from_secs(1);
/// How long an event waits for a read. The result of a slower one comes from `next`.
const READ_TIMEOUT: Duration = Duration::from_millis(250);
/// What JavaScript's `encodeURIComponent` escapes.
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// It is read off the runtime thread, by one read at a time.
pub struct Manifest {
    path: PathBuf,
    /// Entries from before this are what a crashed agent left.
    since: Millis,
    role: Role,
    reading: Option<JoinHandle<Vec<Fact>>>,
    read_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The session's events tell of the same work.
    Supplement,
    OnlySource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    background_sessions: Vec<Terminal>,
    monitors: Vec<Monitor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminal {
    id: NativeId,
    /// Really its description, if it was given one.
    command: String,
    started_at_ms: Millis,
    runtime: Option<Runtime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Monitor {
    monitor_id: Option<NativeId>,
    description: String,
    command: Option<String>,
    filter: Option<String>,
    runtime: Option<Runtime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Runtime {
    pid: i32,
    started_at_ms: Millis,
    #[serde(default)]
    argv: Vec<String>,
}

impl Manifest {
    pub fn beside(session_file: &Path, session_id: &str, since: Millis, role: Role) -> Option<Self> {
        let name = utf8_percent_encode(session_id, COMPONENT);
        let path = session_file.parent()?.join(format!("extensions/terminal/{name}.json"));
        Some(Self { path, since, role, reading: None, read_at: Instant::now() })
    }

    /// What it says now, if that can be read in time.
    pub async fn read_now(&mut self) -> Vec<Fact> {
        let mut facts = Vec::new();
        let read = async {
            // A read that is under way may have begun before the change.
            if self.reading.is_some() {
                facts.extend(self.read().await);
            }
            facts.extend(self.read().await);
        };
        let _ = tokio::time::timeout(READ_TIMEOUT, read).await;
        facts
    }

    /// Waits for the next regular read. It is safe to cancel.
    pub async fn next(&mut self) -> Vec<Fact> {
        if self.reading.is_none() {
            sleep_until(Some(self.read_at)).await;
        }
        self.read().await
    }

    /// Finishes the read that is under way, or else makes one.
    async fn read(&mut self) -> Vec<Fact> {
        let reading = self.reading.get_or_insert_with(|| {
            let (path, since, role) = (self.path.clone(), self.since, self.role);
            tokio::task::spawn_blocking(move || {
                let bytes = read_limited(&path, MAX_MANIFEST_BYTES).unwrap_or_default();
                parse(&bytes, since, role, |pid| Process::of(pid).is_some_and(Process::is_alive))
            })
        });
        let facts = reading.await.unwrap_or_default();
        self.reading = None;
        self.read_at = Instant::now() + READ_INTERVAL;
        facts
    }
}

/// A manifest that is missing or half written says nothing, so it ends nothing.
pub fn parse(bytes: &[u8], since: Millis, role: Role, is_alive: impl Fn(i32) -> bool) -> Vec<Fact> {
    let Ok(content) = json::decode::<Content>(bytes) else { return Vec::new() };
    let mut work: Vec<_> = content.background_sessions.into_iter().map(Terminal::observation).collect();
    let mut processes = Vec::new();
    match role {
        Role::Supplement => {
            processes.extend(content.monitors.into_iter().filter_map(|monitor| monitor.process(since)));
        }
        Role::OnlySource => {
            work.extend(content.monitors.into_iter().filter_map(Monitor::observation));
            // No event would ever end the entries that a crashed process has left.
            work.retain(|observation| observation.pid.is_none_or(&is_alive));
            for observation in &mut work {
                observation.feed = Feed::Nothing;
            }
        }
    }
    work.retain(|observation| observation.started_at.is_none_or(|time| time >= since));
    let listed =
        Fact::Listed(List::Manifest, work.iter().map(|observation| observation.id.clone()).collect());
    work.into_iter().map(Fact::from).chain([listed]).chain(processes).collect()
}

impl Terminal {
    fn observation(self) -> Observation {
        let argv = self.runtime.as_ref().map_or(&[][..], |runtime| &runtime.argv);
        let description = Some(self.command).filter(|text| argv.last() != Some(text));
        Observation {
            command: argv.last().cloned(),
            shell: argv.first().cloned(),
            started_at: Some(self.started_at_ms),
            pid: self.runtime.as_ref().map(|runtime| runtime.pid),
            details: Details { description, ..Details::new(Kind::Terminal) },
            ..Observation::new(self.id, Kind::Terminal)
        }
    }
}

impl Monitor {
    fn process(self, since: Millis) -> Option<Fact> {
        let pid = self.runtime.filter(|runtime| runtime.started_at_ms >= since)?.pid;
        Some(Fact::MonitorProcess { description: self.description, command: self.command, pid })
    }

    fn observation(self) -> Option<Observation> {
        Some(Observation {
            command: self.command,
            started_at: self.runtime.as_ref().map(|runtime| runtime.started_at_ms),
            pid: self.runtime.map(|runtime| runtime.pid),
            details: Details {
                description: Some(self.description),
                ..Details::with_filter(Kind::Monitor, self.filter)
            },
            ..Observation::new(self.monitor_id?, Kind::Monitor)
        })
    }
}
