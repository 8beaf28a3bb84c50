//! Work as clients see it: OpenCode's `Shell.Info`, and our own item with its CPU, memory and ports.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::Board;
use crate::json;
use crate::log::LogDir;
use crate::opencode::{SessionId, ShellId, ShellInfo, ShellStatus, ShellTime};
use crate::process::Usage;
use crate::util::{Millis, lock};
use crate::work::{Details, Kind, Outcome, Work};

/// A row of the work-status snapshot and of `backroom ps`. What we do not know is left out.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub id: ShellId,
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
    pub kind: Kind,
    pub command: String,
    pub directory: String,
    pub status: ShellStatus,
    pub stoppable: bool,
    pub pid: Option<i32>,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    pub exit: Option<i32>,
    pub signal: Option<String>,
    pub cause: Option<String>,
    pub last_output_at: Option<Millis>,
    /// The URL of the server that runs it, if that is another live server.
    pub server: Option<String>,
    #[serde(flatten)]
    pub details: Details,
    #[serde(flatten)]
    pub usage: Usage,
}

/// An encoded list of shells, with the revision and the directory that it was made for.
pub(super) struct Listing {
    revision: u64,
    real_directory: String,
    shells: Arc<RawValue>,
}

/// `metadata.backroom`
#[skip_serializing_none]
#[derive(Serialize)]
struct OwnMetadata {
    kind: Kind,
    stoppable: bool,
    cause: Option<&'static str>,
}

impl Board {
    pub fn info(&self, work: &Work) -> ShellInfo {
        let ours = OwnMetadata {
            kind: work.kind,
            stoppable: is_stoppable(work),
            cause: work.outcome().map(Outcome::cause),
        };
        let mut metadata = work.metadata.with("backroom", &ours);
        if let Some(session) = &work.session {
            metadata = metadata.with("sessionID", session);
        }
        ShellInfo {
            id: work.id.clone(),
            status: work.status(),
            command: work.command.clone(),
            cwd: work.cwd.clone(),
            shell: work.shell.clone(),
            file: self.log(&work.id).latest().to_string_lossy().into_owned(),
            pid: work.pid,
            exit: work.exit(),
            signal: work.signal(),
            metadata,
            time: ShellTime {
                started: work.started_at,
                completed: work.ending.as_ref().map(|ending| ending.at),
            },
        }
    }

    /// The `Shell.Info` of all running work in a directory, encoded. It is kept until any work changes.
    pub fn listing(&self, real_directory: String) -> Arc<RawValue> {
        let revision = *self.0.revision.borrow();
        let mut cached = lock(&self.0.listing);
        if let Some(listing) = &*cached
            && listing.revision == revision
            && listing.real_directory == real_directory
        {
            return listing.shells.clone();
        }
        let works = self.running(|work| work.real_directory == real_directory);
        let infos: Vec<_> = works.iter().map(|work| self.info(work)).collect();
        let shells: Arc<RawValue> = json::raw(&infos).into();
        *cached = Some(Listing { revision, real_directory, shells: shells.clone() });
        shells
    }

    pub fn item(&self, work: &Work) -> Item {
        Item { last_output_at: self.log(&work.id).last_written(), ..Item::of(work) }
    }

    /// Items with their usage. Processes are sampled here and nowhere else, so only while someone asks.
    pub async fn sampled_items(&self, mut works: Vec<Arc<Work>>) -> Vec<Item> {
        // Work that ended while the list was gathered is in it twice.
        let mut seen = HashSet::new();
        works.retain(|work| seen.insert(work.id.clone()));
        let reaches: Vec<_> = {
            let state = self.state();
            works
                .iter()
                .filter_map(|work| Some((work.id.clone(), state.links.get(&work.id)?.reach?)))
                .collect()
        };
        let logs: Vec<_> = works.iter().map(|work| self.log(&work.id)).collect();
        let shared = self.0.clone();
        let sample = move || {
            let usages =
                if reaches.is_empty() { HashMap::new() } else { lock(&shared.sampler).sample(&reaches) };
            (usages, logs.iter().map(LogDir::last_written).collect::<Vec<_>>())
        };
        let (mut usages, output_times) = tokio::task::spawn_blocking(sample).await.unwrap_or_default();

        let mut items = Vec::with_capacity(works.len());
        for (index, mut work) in works.into_iter().enumerate() {
            let mut usage = Usage::default();
            if work.ending.is_none() {
                // It may have ended during the sampling, and a read must reflect every frame sent.
                work = self.known(&work.id).unwrap_or(work);
            }
            if work.ending.is_none() {
                let reported = || self.state().links.get(&work.id)?.reported_usage.clone();
                usage = usages.remove(&work.id).or_else(reported).unwrap_or_default();
            }
            if work.details.takes_input != Some(true) {
                usage.waiting_for_input = None;
            }
            let last_output_at = output_times.get(index).copied().flatten();
            items.push(Item { usage, last_output_at, ..Item::of(&work) });
        }
        items
    }
}

impl Item {
    /// The item without what has to be read from the disk or from processes.
    fn of(work: &Work) -> Self {
        let mut details = work.details.clone();
        if work.ending.is_some() {
            details.takes_input = None;
        }
        Self {
            id: work.id.clone(),
            session: work.session.clone(),
            kind: work.kind,
            command: work.command.clone(),
            directory: work.location.directory.clone(),
            status: work.status(),
            stoppable: is_stoppable(work),
            pid: work.pid,
            started_at: work.started_at,
            ended_at: work.ending.as_ref().map(|ending| ending.at),
            exit: work.exit(),
            signal: work.signal(),
            cause: work.outcome().map(|outcome| outcome.cause().to_owned()),
            last_output_at: None,
            server: None,
            details,
            usage: Usage::default(),
        }
    }
}

fn is_stoppable(work: &Work) -> bool {
    work.ending.is_none() && work.unstoppable.is_none()
}
