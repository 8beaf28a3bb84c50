//! Reads the records and finds the transcripts of one session's tasks. These calls block.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::Deserialize;

use super::places;
use super::task::{Placement, Task};
use crate::agent::MAX_FOLLOWED_SUBAGENTS;
use crate::agent::pi::history::files;
use crate::agent::shared::task_id::TaskId;
use crate::process::Process;
use crate::util::{Millis, millis_of, now_millis, parse_millis};

/// A file's time is coarse, so one that was written this recently may change again and keep its time.
const FILE_TIME_MARGIN: Millis = 2000;
/// How many record files one scan considers, over all stores.
const MAX_FILES: usize = 16_384;

#[derive(Clone, PartialEq)]
pub struct Record {
    pub task: Task,
    pub placement: Placement,
}

pub struct Records {
    project: PathBuf,
    agent_home: Option<PathBuf>,
    /// The agent's own id for the session.
    session: Option<String>,
    /// When the session began. Older files cannot be its records.
    since: Millis,
    /// The files that need not be read again while they have this time.
    settled: HashMap<PathBuf, Millis>,
}

/// What a scan should look for besides records.
#[derive(Default)]
pub struct Search {
    /// Tasks whose transcripts are not known.
    pub tasks: Vec<Task>,
    /// Stores that subagents have named themselves.
    pub stores: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Found {
    /// Those that may have changed since the last scan. A parent comes before its children.
    pub records: Vec<Record>,
    pub transcripts: HashMap<TaskId, String>,
}

impl Record {
    /// `None` if the file is damaged or half written.
    pub fn read(path: &Path) -> Option<Self> {
        let value = places::read_json(path)?;
        Some(Self { task: Task::read(&value)?, placement: Placement::deserialize(&value).ok()? })
    }
}

impl Records {
    pub fn new(
        project: PathBuf,
        file: Option<&Path>,
        session: Option<String>,
        agent_started: Millis,
    ) -> Self {
        let began = file.and_then(|file| parse_millis(&files::header(file).ok()?.timestamp?));
        Self {
            project,
            agent_home: file.and_then(|file| Some(files::sessions_root(file)?.parent()?.into())),
            session,
            since: began.unwrap_or(agent_started).min(agent_started) - FILE_TIME_MARGIN,
            settled: HashMap::new(),
        }
    }

    pub fn scan(&mut self, search: Search) -> Found {
        let mut stores = IndexSet::<PathBuf>::from_iter(search.stores);
        stores.extend(places::of_project(&self.project));
        stores.extend(self.agent_home.iter().flat_map(|home| places::of_agent(home)));
        let mut found = Found::default();
        for (store, record) in self.changed_records(&stores) {
            let on_host = record.placement.host_session.as_ref().map(|host| host.session_path.clone());
            let on_host = on_host.filter(|path| Path::new(path).is_file());
            if let Some(transcript) = on_host.or_else(|| find_transcript(store, &record.task)) {
                found.transcripts.insert(record.task.task_id.clone(), transcript);
            }
            found.records.push(record);
        }
        found
            .records
            .sort_by(|a, b| (a.placement.depth, &a.task.task_id).cmp(&(b.placement.depth, &b.task.task_id)));
        let missing: HashMap<_, _> = search.tasks.iter().map(|task| (&*task.task_id, task)).collect();
        for store in stores.iter().take_while(|_| !missing.is_empty()) {
            for folder in places::entries(&store.join("children")) {
                if let Some(task) = folder.file_name().and_then(|name| missing.get(name.to_str()?))
                    && !found.transcripts.contains_key(&task.task_id)
                    && let Some(transcript) = find_transcript(store, task)
                {
                    found.transcripts.insert(task.task_id.clone(), transcript);
                }
            }
        }
        found
    }

    /// The session's records that have changed or are active, each with its store.
    fn changed_records<'a>(&mut self, stores: &'a IndexSet<PathBuf>) -> Vec<(&'a Path, Record)> {
        let since = self.since;
        let recent_time = |path: &Path| {
            Some(millis_of(path.metadata().ok()?.modified().ok()?)).filter(|time| *time >= since)
        };
        let in_use = stores.iter().filter(|store| recent_time(&store.join("tasks")).is_some());
        let files =
            in_use.flat_map(|store| places::entries(&store.join("tasks")).map(move |path| (store, path)));
        let was_settled = std::mem::take(&mut self.settled);
        let mut ids = HashSet::new();
        let mut records = Vec::new();
        for (store, path) in files.take(MAX_FILES) {
            let is_record = path.extension().is_some_and(|extension| extension == "json");
            let Some(time) = recent_time(&path).filter(|_| is_record) else { continue };
            let mut is_settled = time + FILE_TIME_MARGIN < now_millis();
            if was_settled.get(&path) != Some(&time)
                && let Some(mut record) = Record::read(&path)
                && Some(&record.placement.root_session_id) == self.session.as_ref()
                && (records.len() < MAX_FOLLOWED_SUBAGENTS || record.task.state().is_active())
                && ids.insert(record.task.task_id.clone())
            {
                is_settled &= !record.task.state().is_active();
                suspend_if_abandoned(&mut record);
                records.push((&**store, record));
            }
            if is_settled {
                self.settled.insert(path, time);
            }
        }
        records
    }
}

/// A record still says `running` after the process that managed the task has died.
fn suspend_if_abandoned(record: &mut Record) {
    let is_gone = |pid| Process::of(pid).is_none_or(|process| !process.is_alive());
    if record.task.state().is_active() && record.placement.host_pid.is_some_and(is_gone) {
        record.task.residency_state = Some("persisted_only".to_owned());
    }
}

/// File names start with their time, so the greatest is the newest.
fn find_transcript(store: &Path, task: &Task) -> Option<String> {
    let id: &str = &task.task_id;
    let ending =
        task.child_session_id.as_ref().map_or(".jsonl".to_owned(), |child| format!("_{child}.jsonl"));
    places::entries(&store.join(format!("children/{id}/sessions/{id}")))
        .filter_map(|path| path.into_os_string().into_string().ok())
        .filter(|path| path.ends_with(&ending) && Path::new(path).is_file())
        .max()
}
