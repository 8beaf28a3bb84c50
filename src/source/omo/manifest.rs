//! The terminal manifest that newer agents keep beside the session file. It has pids, and no output.

use std::io::Read;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::facts::{Fact, List, NativeId, Observation};
use crate::agent::pi::Agent;
use crate::json;
use crate::util::Millis;
use crate::work::{Details, Kind};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;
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

pub struct Manifest {
    path: PathBuf,
    /// Entries from before this are what a crashed agent left.
    since: Millis,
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
struct Monitor {
    description: String,
    command: Option<String>,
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
    pub fn of(agent: &Agent) -> Option<Self> {
        let folder = Path::new(agent.state.session_file.as_ref()?).parent()?;
        let name = utf8_percent_encode(agent.state.session_id.as_ref()?, COMPONENT);
        Some(Self { path: folder.join(format!("extensions/terminal/{name}.json")), since: agent.started_at })
    }

    /// A manifest that is missing or half written says nothing, so it ends nothing.
    pub fn facts(&self) -> Vec<Fact> {
        let Some(content) = self.read() else { return Vec::new() };
        let mut facts = Vec::new();
        let mut listed = Vec::new();
        for terminal in
            content.background_sessions.into_iter().filter(|entry| entry.started_at_ms >= self.since)
        {
            let argv = terminal.runtime.as_ref().map_or(&[][..], |runtime| &runtime.argv);
            let description = Some(terminal.command).filter(|text| argv.last() != Some(text));
            let observation = Observation {
                command: argv.last().cloned(),
                shell: argv.first().cloned(),
                started_at: Some(terminal.started_at_ms),
                pid: terminal.runtime.as_ref().map(|runtime| runtime.pid),
                details: Details { description, ..Details::default() },
                ..Observation::new(&terminal.id, Kind::Terminal)
            };
            facts.push(observation.into());
            listed.push(terminal.id);
        }
        facts.push(Fact::Listed(List::Manifest, listed));
        facts.extend(content.monitors.into_iter().filter_map(|Monitor { description, command, runtime }| {
            let pid = runtime.filter(|runtime| runtime.started_at_ms >= self.since)?.pid;
            Some(Fact::MonitorProcess { description, command, pid })
        }));
        facts
    }

    fn read(&self) -> Option<Content> {
        let mut bytes = Vec::new();
        std::fs::File::open(&self.path).ok()?.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes).ok()?;
        json::decode(&bytes).ok()
    }
}
