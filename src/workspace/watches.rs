//! Tells clients when a watched file, or the branch of a location, has changed.
//!
//! The folder of each file is watched, because editors and git replace a file by renaming another over it. Any event
//! there wakes one thread, which compares each file with how it was last seen. So a burst of events gives few frames,
//! and an event that the kernel drops loses nothing. The thread exists only while something is watched.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use serde_json::json;

use crate::events::Bus;
use crate::opencode::{Frame, Location};
use crate::util::{lock, read_limited};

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

#[derive(Debug, thiserror::Error)]
#[error("The file cannot be watched: {0}")]
pub struct Error(#[from] notify::Error);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A file, by the absolute path that the client knows.
    File(String),
    /// The branch that is checked out.
    Branch,
}

/// The methods block.
#[derive(Clone, Default)]
pub struct Watches(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Keyed by the location's directory and the subject.
    watches: HashMap<(String, Subject), Watch>,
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
    pub fn add(&self, bus: &Bus, location: &Location, subject: Subject, path: PathBuf) -> Result<(), Error> {
        let mut state = lock(&self.0);
        if state.watcher.is_none() {
            state.watcher = Some(self.start_thread(bus.clone())?);
        }
        state.add((location.directory.clone(), subject), path, Instant::now())
    }

    pub fn remove(&self, location: &Location, subject: Subject) {
        lock(&self.0).remove(&(location.directory.clone(), subject));
    }

    /// The thread ends when the watcher is dropped.
    fn start_thread(&self, bus: Bus) -> notify::Result<RecommendedWatcher> {
        let (wake, wakeups) = mpsc::sync_channel(1);
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            // Reading a file is an event too, also when we read it ourselves.
            if !event.is_ok_and(|event| event.kind.is_access()) {
                let _ = wake.try_send(());
            }
        })?;
        let state = self.0.clone();
        std::thread::Builder::new().name("watches".to_owned()).spawn(move || {
            let mut interval = CHECK_INTERVAL;
            while wakeups.recv_timeout(interval) != Err(RecvTimeoutError::Disconnected) {
                std::thread::sleep(DEBOUNCE);
                interval = lock(&state).check(&bus, Instant::now());
            }
        })?;
        Ok(watcher)
    }
}

impl State {
    fn add(&mut self, key: (String, Subject), path: PathBuf, now: Instant) -> Result<(), Error> {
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

    fn remove(&mut self, key: &(String, Subject)) {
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
    fn check(&mut self, bus: &Bus, now: Instant) -> Duration {
        let expired = self.watches.iter().filter(|(_, watch)| watch.expires <= now);
        for key in expired.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
        for ((directory, subject), watch) in &mut self.watches {
            let seen = observe(subject, &watch.path);
            if seen == watch.seen {
                continue;
            }
            // The folder may have been replaced, and its watch lost.
            if let Some(watcher) = &mut self.watcher {
                let _ = watcher.watch(folder_of(&watch.path), RecursiveMode::NonRecursive);
            }
            announce(bus, &Location { directory: directory.clone() }, subject, &seen);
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

    fn key(number: usize) -> (String, Subject) {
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
        state.check(&Bus::default(), start + LIFETIME + Duration::from_secs(3600));
        assert!(state.watches.len() == 1 && state.watches.contains_key(&key(1)));
    }
}
