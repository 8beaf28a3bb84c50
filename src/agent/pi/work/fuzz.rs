//! An entry point for the fuzzers. It panics when its input breaks a property of the parser.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::facts::Fact;
use super::manifest::{self, Role};
use super::tracker::{Action, Tracker};
use crate::work::Outcome;

/// Each line is a version of a manifest. Its list has exactly the work that it describes, nothing from before the
/// agent's start is taken, and each piece of work is listed before it ends, and ends once.
pub fn manifest(data: &[u8]) {
    const AGENT_STARTED_AT: i64 = 1000;
    for role in [Role::Supplement, Role::OnlySource] {
        let mut tracker = Tracker::new(false, false);
        let mut now = Instant::now();
        let mut actions = Vec::new();
        for version in data.split(|&byte| byte == b'\n') {
            let mut seen = Vec::new();
            for fact in manifest::parse(version, AGENT_STARTED_AT, role, |pid| pid % 5 != 0) {
                match &fact {
                    Fact::Seen(observation) => {
                        assert!(observation.started_at.is_none_or(|time| time >= AGENT_STARTED_AT));
                        seen.push(observation.id.clone());
                    }
                    Fact::Listed(_, ids) => assert_eq!(*ids, std::mem::take(&mut seen)),
                    _ => {}
                }
                tracker.learn(fact, now);
            }
            assert!(seen.is_empty(), "{seen:?} would never leave the list");
            now += Duration::from_secs(3);
            actions.extend(tracker.actions(now));
            assert!(tracker.deadline().is_none_or(|deadline| deadline > now), "the watcher would spin");
        }
        actions.extend(tracker.finish(&Outcome::Lost));
        let mut listed = HashSet::new();
        for (id, action) in actions {
            match action {
                Action::Show(_) => drop(listed.insert(id)),
                Action::End(_) => assert!(listed.remove(&id), "{id} ended without being listed"),
                action => assert!(listed.contains(&id), "{action:?} for {id}, which is not listed"),
            }
        }
        assert!(listed.is_empty(), "{listed:?} never ended");
    }
}
