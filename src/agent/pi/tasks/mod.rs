//! OmO's subagents, which it calls tasks.
//!
//! Newer versions send snapshots of a session's direct subagents. Deeper ones, and all those of OmO 4.19, are only in
//! the records of its store, which also holds the transcripts. `known` puts these accounts together, and `Tasks` does
//! the I/O for it.

mod calls;
mod channel;
mod graph;
mod isolation;
mod known;
mod places;
mod records;
mod requests;
mod scans;
mod task;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use calls::Calls;
pub use channel::{Caller, Channel, Listener};
use indexmap::IndexSet;
pub use isolation::isolate;
use known::{Change, KnownTasks};
use records::{Records, Search};
pub use requests::{cancel, send};
use scans::Scans;
use serde_json::Value;
use task::Task;

use super::client::{Agent, CompanionHost};
use super::commands::{Command, Extension};
use super::wire::Event;
use crate::agent::{AgentEvent, Error};
use crate::util::folder;

const MAX_NAMED_STORES: usize = 16;
/// How many channels may wait for their task to become known, and for how long.
const MAX_WAITING_CHANNELS: usize = 64;
const CHANNEL_WAIT: Duration = Duration::from_secs(30);
/// How long the start of a resumed agent waits for the records of its earlier subagents.
const FIRST_SCAN_TIMEOUT: Duration = Duration::from_secs(3);

/// A way to learn of a subagent's background work.
pub enum WorkAccess {
    Channel(Channel),
    /// No companion runs where the subagent does, but its terminal manifest is beside this file.
    Manifest(SessionFile),
}

pub struct SessionFile {
    pub path: String,
    pub session_id: String,
    /// The session is loaded in some process, so it can start work.
    pub is_loaded: bool,
}

pub struct Tasks {
    known: KnownTasks,
    calls: Calls,
    scans: Scans,
    /// `None` if the agent has no companion for its subagents to inherit.
    listener: Option<Listener>,
    /// Each comes with the time at which it is given up.
    waiting_channels: Vec<(Channel, Instant)>,
    named_stores: IndexSet<PathBuf>,
    /// Something was learned since the last report.
    has_news: bool,
}

impl Tasks {
    /// The subagents of a `resumed` session are read now, so that the session knows them before its first turn.
    pub async fn open(
        agent: &Agent,
        directory: &str,
        listener: Option<Listener>,
        resumed: bool,
    ) -> Result<Self, Error> {
        let project = PathBuf::from(directory);
        let file = agent.state.session_file.as_ref().map(|file| project.join(file));
        let (session, started_at) = (agent.state.session_id.clone(), agent.started_at);
        let records =
            folder::look(directory, move || Records::new(project, file.as_deref(), session, started_at))
                .await?;
        let mut tasks = Self {
            known: KnownTasks::default(),
            calls: Calls::default(),
            scans: Scans::new(records),
            listener: listener.filter(|_| agent.companion == Some(CompanionHost::Omo)),
            waiting_channels: Vec::new(),
            named_stores: IndexSet::new(),
            has_news: false,
        };
        if resumed && agent.companion != Some(CompanionHost::Pi) {
            let _ = tokio::time::timeout(FIRST_SCAN_TIMEOUT, tasks.read_earlier(agent)).await;
        }
        Ok(tasks)
    }

    async fn read_earlier(&mut self, agent: &Agent) {
        self.scans.request();
        self.scan().await;
        if let Some(parent_session_id) = &agent.state.session_id
            && let Ok(snapshot) =
                agent.call(Command::ExtensionRequest(Extension::ListTasks { parent_session_id })).await
        {
            self.take_snapshot(&snapshot);
            if self.known.wants_search() {
                self.scan().await;
            }
        }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Extension { name, data } if name == "omo.task.updated" => self.take_snapshot(data),
            Event::Extension { name, data } if name == "omo.dag.updated" => {
                self.known.take_dependencies(graph::dependencies(data));
                self.has_news = true;
            }
            Event::ToolExecutionStart { tool_call_id, tool_name, args } if tool_name == "task" => {
                self.calls.begin(tool_call_id, args);
                self.scans.poll();
            }
            Event::ToolExecutionUpdate { tool_call_id, partial_result } => {
                self.take_call(tool_call_id, &partial_result.details);
                // A cell reports in this way that it has called `agent()`.
                if partial_result.details.get("statusEvents").is_some() {
                    self.scans.poll();
                }
            }
            Event::ToolExecutionEnd { tool_call_id, tool_name, result, .. } => {
                self.take_call(tool_call_id, &result.details);
                self.calls.end(tool_call_id);
                if ["task", "team", "eval"].iter().any(|family| tool_name.starts_with(family)) {
                    self.refresh();
                }
            }
            Event::AgentSettled => self.calls.end_all(),
            _ => {}
        }
    }

    pub fn has_ended(&self, id: &str) -> bool {
        self.known.has_ended(id)
    }

    /// Reads the records again soon, because something may have changed them.
    pub fn refresh(&mut self) {
        self.scans.request();
    }

    /// Waits until there may be something to report. It is safe to cancel.
    pub async fn step(&mut self) {
        if self.has_news {
            return;
        }
        let Self { known, scans, listener, named_stores, .. } = self;
        let next_channel = async {
            match listener {
                Some(listener) => listener.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            found = scans.next(|| search(known, named_stores)) => self.take_scan(found),
            channel = next_channel => self.take_channel(channel),
        }
    }

    /// Adds the subagents that have changed to `events`, and returns the ways to their work, by the id of each.
    pub fn report(&mut self, events: &mut Vec<AgentEvent>) -> Vec<(String, WorkAccess)> {
        let mut accesses = Vec::new();
        if !std::mem::take(&mut self.has_news) {
            return accesses;
        }
        for Change { id, subagent, file, is_child_process } in self.known.take_changes() {
            let has_companion = is_child_process && self.listener.is_some();
            if let (Some(file), false) = (file, has_companion) {
                accesses.push((id, WorkAccess::Manifest(file)));
            }
            events.extend(subagent.map(AgentEvent::Subagent));
        }
        // Work is listed under the subagent's session, so a channel is read only once that session is on its way.
        for (channel, expiry) in std::mem::take(&mut self.waiting_channels) {
            if self.known.is_reported(&channel.task) {
                accesses.push((channel.task.clone(), WorkAccess::Channel(channel)));
            } else if Instant::now() < expiry {
                self.waiting_channels.push((channel, expiry));
            }
        }
        if self.known.any_active() || !self.waiting_channels.is_empty() {
            self.scans.poll();
        }
        accesses
    }

    /// A task of an unexpected shape costs only itself.
    fn take_snapshot(&mut self, snapshot: &Value) {
        if let Some(tasks) = snapshot["tasks"].as_array() {
            self.known.take_snapshot(tasks.iter().filter_map(Task::read));
            self.note_change();
        }
    }

    fn take_call(&mut self, call: &str, details: &Value) {
        let tasks = self.calls.tasks(call, details);
        if !tasks.is_empty() {
            for task in tasks {
                self.known.take_call(call, task);
            }
            self.note_change();
        }
    }

    fn note_change(&mut self) {
        self.has_news = true;
        if self.known.wants_search() {
            self.scans.request();
        }
    }

    async fn scan(&mut self) {
        let found = self.scans.next(|| search(&mut self.known, &self.named_stores)).await;
        self.take_scan(found);
    }

    fn take_scan(&mut self, found: records::Found) {
        self.known.end_search(found.records, found.transcripts);
        self.note_change();
    }

    fn take_channel(&mut self, channel: Channel) {
        if self.named_stores.len() < MAX_NAMED_STORES {
            self.named_stores.insert(channel.store.clone());
        }
        if self.waiting_channels.len() < MAX_WAITING_CHANNELS {
            self.waiting_channels.push((channel, Instant::now() + CHANNEL_WAIT));
        }
        self.has_news = true;
        self.scans.request();
    }
}

fn search(known: &mut KnownTasks, named_stores: &IndexSet<PathBuf>) -> Search {
    Search { tasks: known.begin_search(), stores: named_stores.iter().cloned().collect() }
}
