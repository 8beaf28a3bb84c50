//! Tells clients when a watched file, or the branch of a location, has changed.
//!
//! The folder of each file is watched, because editors and git replace a file by renaming another over it. Any event
//! there wakes one task, which compares each file with how it was last seen. So a burst of events gives few frames,
//! and an event that the kernel drops loses nothing. The task exists only while something is watched.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::events::Bus;
use crate::opencode::{Frame, Location};
use crate::util::{blocking, folder, lock, read_limited, spawn};

/// At the limit, a new watch replaces the one that would expire first.
const MAX_WATCHES: usize = 512;
/// Asking for the same watch again renews it.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// The pause after an event, in which more of the same burst can arrive.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// How often files are compared with no event. A missing file's folder may be gone too, and then sends none.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const CHECK_INTERVAL_WHILE_MISSING: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 4096;
/// All folders share the watcher, so calls to it queue under this name and not under one of theirs.
const WATCHER: &str = "the file watcher";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The file cannot be watched: {0}")]
    Watcher(#[from] notify::Error),
    #[error(transparent)]
    Unresponsive(#[from] folder::Unresponsive),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A file, by the absolute path that the client knows.
    File(String),
    /// The branch that is checked out.
    Branch,
}

/// The location's directory, and what is watched there.
type Key = (String, Subject);

/// Whoever holds the lock may touch a folder, so the runtime thread never takes it.
#[derive(Clone, Default)]
pub struct Watches(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    watches: HashMap<Key, Watch>,
    watcher: Option<RecommendedWatcher>,
}

struct Watch {
    /// With links resolved. For a branch, this is git's `HEAD` file.
    path: PathBuf,
    seen: Observation,
    expires: Instant,
}

#[derive(PartialEq)]
enum Observation {
    Missing,
    File {
        inode: u64,
        bytes: u64,
        changed: (i64, i64),
    },
    /// `None` when `HEAD` is detached.
    Branch(Option<String>),
}

impl Watches {
    /// The caller has just found `path`, so its folder answers.
    pub async fn add(
        &self,
        bus: &Bus,
        location: &Location,
        subject: Subject,
        path: PathBuf,
    ) -> Result<(), Error> {
        let (watches, bus, key) = (self.clone(), bus.clone(), (location.directory.clone(), subject));
        let add = move || {
            let mut state = lock(&watches.0);
            if state.watcher.is_none() {
                state.watcher = Some(watches.start_task(bus)?);
            }
            state.add(key, path, Instant::now())
        };
        folder::look(WATCHER, add).await?
    }

    pub async fn remove(&self, location: &Location, subject: Subject) -> Result<(), Error> {
        let (state, key) = (self.0.clone(), (location.directory.clone(), subject));
        Ok(folder::look(WATCHER, move || lock(&state).remove(&key)).await?)
    }

    /// The task ends when the watcher is dropped.
    fn start_task(&self, bus: Bus) -> notify::Result<RecommendedWatcher> {
        let (wake, mut wakeups) = mpsc::channel(1);
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            // Reading a file is an event too, also when we read it ourselves.
            if !event.is_ok_and(|event| event.kind.is_access()) {
                let _ = wake.try_send(());
            }
        })?;
        let watches = self.clone();
        spawn(async move {
            let mut interval = CHECK_INTERVAL;
            while timeout(interval, wakeups.recv()).await != Ok(None) {
                tokio::time::sleep(DEBOUNCE).await;
                interval = watches.check(bus.clone()).await;
            }
        });
        Ok(watcher)
    }

    /// Looks at each file without the lock, so that one which hangs holds up no other.
    async fn check(&self, bus: Bus) -> Duration {
        let state = self.0.clone();
        let list = move || {
            lock(&state).watches.iter().map(|(key, watch)| (watch.path.clone(), key.clone())).collect()
        };
        let look = |path: &Path, key: Key| (observe(&key.1, path), key);
        let seen = folder::look_each(blocking(list).await, look).await.into_iter().flatten().collect();
        let state = self.0.clone();
        blocking(move || lock(&state).update(&bus, seen, Instant::now())).await
    }
}

impl State {
    fn add(&mut self, key: Key, path: PathBuf, now: Instant) -> Result<(), Error> {
        let expires = now + LIFETIME;
        if let Some(watch) = self.watches.get_mut(&key)
            && watch.path == path
        {
            watch.expires = expires;
            return Ok(());
        }
        self.remove(&key);
        if self.watches.len() >= MAX_WATCHES
            && let Some((oldest, _)) = self.watches.iter().min_by_key(|(_, watch)| watch.expires)
        {
            self.remove(&oldest.clone());
        }
        if let Some(watcher) = &mut self.watcher {
            watcher.watch(folder_of(&path), RecursiveMode::NonRecursive)?;
        }
        let seen = observe(&key.1, &path);
        self.watches.insert(key, Watch { path, seen, expires });
        Ok(())
    }

    fn remove(&mut self, key: &Key) {
        let Some(removed) = self.watches.remove(key) else { return };
        let folder = folder_of(&removed.path);
        if self.watches.values().all(|watch| folder_of(&watch.path) != folder)
            && let Some(watcher) = &mut self.watcher
        {
            // This fails only if the folder is gone, and its watch with it.
            let _ = watcher.unwatch(folder);
        }
    }

    /// Drops what has expired and announces what has changed. Returns how soon to check again.
    fn update(&mut self, bus: &Bus, observations: Vec<(Observation, Key)>, now: Instant) -> Duration {
        let expired = self.watches.iter().filter(|(_, watch)| watch.expires <= now);
        for key in expired.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
        for (seen, key) in observations {
            let Some(watch) = self.watches.get_mut(&key).filter(|watch| watch.seen != seen) else { continue };
            // The folder may have been replaced, and its watch lost.
            if let Some(watcher) = &mut self.watcher {
                let _ = watcher.watch(folder_of(&watch.path), RecursiveMode::NonRecursive);
            }
            announce(bus, &Location { directory: key.0 }, &key.1, &seen);
            watch.seen = seen;
        }
        if self.watches.is_empty() {
            self.watcher = None;
        }
        let any_missing = self.watches.values().any(|watch| watch.seen == Observation::Missing);
        if any_missing { CHECK_INTERVAL_WHILE_MISSING } else { CHECK_INTERVAL }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn observe(subject: &Subject, path: &Path) -> Observation {
    let observed = match subject {
        Subject::File(_) => path.metadata().map(|metadata| Observation::File {
            inode: metadata.ino(),
            bytes: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }),
        Subject::Branch => read_limited(path, MAX_HEAD_BYTES).map(|head| {
            let head = String::from_utf8_lossy(&head);
            Observation::Branch(head.trim_end().strip_prefix("ref: refs/heads/").map(str::to_owned))
        }),
    };
    observed.unwrap_or(Observation::Missing)
}

fn announce(bus: &Bus, location: &Location, subject: &Subject, seen: &Observation) {
    let (name, data) = match (subject, seen) {
        (Subject::File(file), Observation::Missing) => {
            ("filesystem.changed", json!({"file": file, "event": "unlink"}))
        }
        (Subject::File(file), _) => ("filesystem.changed", json!({"file": file, "event": "change"})),
        (Subject::Branch, Observation::Branch(Some(branch))) => {
            ("vcs.branch.updated", json!({"branch": branch}))
        }
        (Subject::Branch, _) => ("vcs.branch.updated", json!({})),
    };
    bus.publish(&Frame::new(name, Some(location), data));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        (String::new(), Subject::File(number.to_string()))
    }

    #[test]
    fn watches_are_bounded_and_expire_unless_renewed() {
        let folder = tempfile::tempdir().unwrap();
        let start = Instant::now();
        let mut state = State::default();
        for number in 0..=MAX_WATCHES {
            state
                .add(key(number), folder.path().join("file"), start + Duration::from_secs(number as u64))
                .unwrap();
        }
        assert_eq!(state.watches.len(), MAX_WATCHES);
        assert!(!state.watches.contains_key(&key(0)));

        state.add(key(1), folder.path().join("file"), start + LIFETIME).unwrap();
        state.update(&Bus::default(), Vec::new(), start + LIFETIME + Duration::from_secs(3600));
        assert!(state.watches.len() == 1 && state.watches.contains_key(&key(1)));
    }
}
