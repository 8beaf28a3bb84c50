//! A root session's subagents at one moment. The session publishes this, so a list asks no task.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::opencode::SessionId;
use crate::store::SubagentRecord;

/// By the id of each one's session, oldest first. A clone is cheap, and equals its original until either changes.
#[derive(Clone, Default)]
pub struct KnownSubagents(Arc<IndexMap<SessionId, Arc<SubagentRecord>>>);

impl PartialEq for KnownSubagents {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl KnownSubagents {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<SubagentRecord>> + ExactSizeIterator {
        self.0.values()
    }

    pub fn get(&self, session: &SessionId) -> Option<&Arc<SubagentRecord>> {
        self.0.get(session)
    }

    pub fn any_active(&self) -> bool {
        self.iter().any(|known| known.state.is_active())
    }

    /// The subagent, then the one that started it, and so on up to the root session.
    pub fn ancestry(&self, session: &SessionId) -> impl Iterator<Item = &Arc<SubagentRecord>> {
        std::iter::successors(self.get(session), |known| self.get(&known.parent)).take(self.0.len())
    }

    /// Of `top` and the subagents beneath it: those that are at work or among the `owners` of running work, and all
    /// above these. A parent comes before its children.
    pub fn busy_in_branch(&self, top: &SessionId, owners: &[&SessionId]) -> Vec<Arc<SubagentRecord>> {
        let busy = self.iter().filter(|known| known.state.is_active() || owners.contains(&&known.session));
        let with_ancestors: HashSet<_> =
            busy.flat_map(|known| self.ancestry(&known.session)).map(|known| &known.session).collect();
        let is_wanted = |session| with_ancestors.contains(session) && self.is_in_branch(session, top);
        self.iter().filter(|known| is_wanted(&known.session)).cloned().collect()
    }

    pub fn is_in_branch(&self, session: &SessionId, top: &SessionId) -> bool {
        self.ancestry(session).any(|known| known.session == *top)
    }

    pub fn is_active(&self, session: &SessionId) -> bool {
        self.get(session).is_some_and(|known| known.state.is_active())
    }

    /// The oldest subagent that is not at work and has none beneath it.
    pub(super) fn first_to_forget(&self) -> Option<SessionId> {
        let parents: HashSet<_> = self.iter().map(|known| &known.parent).collect();
        let oldest = self.iter().find(|known| !known.state.is_active() && !parents.contains(&known.session));
        oldest.map(|known| known.session.clone())
    }

    pub(super) fn put(&mut self, record: SubagentRecord) {
        if self.get(&record.session).is_none_or(|known| **known != record) {
            Arc::make_mut(&mut self.0).insert(record.session.clone(), Arc::new(record));
        }
    }

    pub(super) fn remove(&mut self, session: &SessionId) {
        Arc::make_mut(&mut self.0).shift_remove(session);
    }
}
