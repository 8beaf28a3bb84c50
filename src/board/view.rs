//! Work as clients see it: OpenCode's `Shell.Info`, and our own item with its signs of life.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::Board;
use crate::json;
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
pub(super) type Listing = ((u64, String), Arc<RawValue>);

/// `metadata.backroom`
#[skip_serializing_none]
#[derive(Serialize)]
struct Ours {
    kind: Kind,
    stoppable: bool,
    cause: Option<&'static str>,
}

impl Board {
    pub fn info(&self, work: &Work) -> ShellInfo {
        let ours = Ours {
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
        let (key, mut kept) = ((*self.0.revision.borrow(), real_directory), lock(&self.0.listing));
        kept.take_if(|(made_for, _)| *made_for != key);
        let encode = || {
            let infos: Vec<_> = self
                .running(|work| work.real_directory == key.1)
                .iter()
                .map(|work| self.info(work))
                .collect();
            (key.clone(), json::raw(&infos).into())
        };
        kept.get_or_insert_with(encode).1.clone()
    }

    pub fn item(&self, work: &Work) -> Item {
        let mut details = work.details.clone();
        details.takes_input.take_if(|_| work.ending.is_some());
        Item {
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
            last_output_at: self.log(&work.id).last_written(),
            server: None,
            details,
            usage: Usage::default(),
        }
    }

    /// Items with their signs of life. Processes are sampled here and nowhere else, so only while someone asks.
    pub async fn sampled_items(&self, mut works: Vec<Arc<Work>>) -> Vec<Item> {
        // Work that ended while the list was gathered is in it twice.
        let mut seen = std::collections::HashSet::new();
        works.retain(|work| seen.insert(work.id.clone()));
        let wanted: Vec<_> = {
            let state = self.state();
            works
                .iter()
                .filter_map(|work| Some((work.id.clone(), state.links.get(&work.id)?.reach?)))
                .collect()
        };
        let shared = self.0.clone();
        let sample = move || {
            if wanted.is_empty() { Default::default() } else { lock(&shared.sampler).sample(&wanted) }
        };
        let mut usages = tokio::task::spawn_blocking(sample).await.unwrap_or_default();
        let item = |work: &Arc<Work>| {
            // It may have ended during the sampling, and a read must reflect every frame sent.
            let work = self.state().ledger.get(&work.id).unwrap_or(work).clone();
            let usage =
                usages.remove(&work.id).or_else(|| self.state().links.get(&work.id)?.reported_usage.clone());
            let mut usage = usage.filter(|_| work.ending.is_none()).unwrap_or_default();
            usage.waiting_for_input.take_if(|_| work.details.takes_input != Some(true));
            Item { usage, ..self.item(&work) }
        };
        works.iter().map(item).collect()
    }
}

fn is_stoppable(work: &Work) -> bool {
    work.ending.is_none() && work.unstoppable.is_none()
}
