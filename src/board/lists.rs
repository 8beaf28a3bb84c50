//! Lists of work for clients. Both cost enough to keep something from one request to the next.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::value::RawValue;

use super::description::{Item, shell_info};
use super::runner::{Runner, UsageSource};
use crate::json;
use crate::log::LogDir;
use crate::opencode::ShellId;
use crate::process::{Family, Meter, Subject, Usage};
use crate::store::StateDir;
use crate::util::{blocking, lock};
use crate::work::Work;

pub struct Lists {
    runner: Runner,
    state: StateDir,
    meter: Arc<Mutex<Meter>>,
    last_shells: Mutex<Option<EncodedShells>>,
}

/// With the revision and the directory that the list was made for.
struct EncodedShells {
    revision: u64,
    real_directory: String,
    shells: Arc<RawValue>,
}

impl Lists {
    pub(super) fn new(runner: Runner, state: StateDir) -> Self {
        let folders = state.clone();
        let meter = Meter::new(move |id| (folders.log(id), folders.keeper(id)));
        Self { runner, state, meter: Arc::new(Mutex::new(meter)), last_shells: Mutex::default() }
    }

    /// The `Shell.Info` of all running work in a directory, encoded. It is kept until any work changes.
    pub fn shells(&self, real_directory: String) -> Arc<RawValue> {
        let revision = *self.runner.revision().borrow();
        let mut last = lock(&self.last_shells);
        if let Some(last) = &*last
            && last.revision == revision
            && last.real_directory == real_directory
        {
            return last.shells.clone();
        }
        let works = self.runner.running(|work| work.real_directory == real_directory);
        let infos: Vec<_> = works.iter().map(|work| shell_info(work, &self.state.log(&work.id))).collect();
        let shells: Arc<RawValue> = json::raw(&infos).into();
        *last = Some(EncodedShells { revision, real_directory, shells: shells.clone() });
        shells
    }

    /// The processes of running work, if they are on this machine and known.
    pub fn family(&self, id: &ShellId) -> Option<Family> {
        match self.runner.usage_source(id)? {
            UsageSource::Processes(family) => Some(family),
            UsageSource::Reported(_) => None,
        }
    }

    /// Items with their usage. It is measured here and nowhere else, so only while someone asks.
    pub async fn sampled_items(&self, mut works: Vec<Arc<Work>>) -> Vec<Item> {
        // Work that ended while the list was gathered is in it twice.
        let mut seen = HashSet::new();
        works.retain(|work| seen.insert(work.id.clone()));
        let subject = |work: &Arc<Work>| {
            let takes_input = work.details.takes_input == Some(true);
            Some(Subject { id: work.id.clone(), family: self.family(&work.id)?, takes_input })
        };
        let subjects: Vec<_> = works.iter().filter_map(subject).collect();
        let logs: Vec<_> = works.iter().map(|work| self.state.log(&work.id)).collect();
        let meter = self.meter.clone();
        let (mut usages, output_times) = blocking(move || {
            let usages = if subjects.is_empty() { HashMap::new() } else { lock(&meter).measure(&subjects) };
            (usages, logs.iter().map(LogDir::last_written).collect::<Vec<_>>())
        })
        .await;

        let mut items = Vec::with_capacity(works.len());
        for (mut work, last_output_at) in works.into_iter().zip(output_times) {
            if work.ending.is_none() {
                // It may have ended during the sampling, and a read must reflect every frame sent.
                work = self.runner.known(&work.id).unwrap_or(work);
            }
            let mut usage = match self.runner.usage_source(&work.id) {
                _ if work.ending.is_some() => Usage::default(),
                Some(UsageSource::Reported(usage)) => usage,
                Some(UsageSource::Processes(_)) | None => usages.remove(&work.id).unwrap_or_default(),
            };
            if work.details.takes_input != Some(true) {
                usage.waiting_for_input = None;
            }
            let stopping = self.runner.is_stopping(&work.id).then_some(true);
            items.push(Item { usage, last_output_at, stopping, ..Item::of(&work) });
        }
        items
    }
}
