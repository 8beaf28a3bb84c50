//! Puts the work of a session's agent on the board.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::leftover::{Host, Leftovers, Signs, Verdict};
use super::new_work;
use crate::board::{Board, WorkEvent, WorkHandle, WorkObserver};
use crate::opencode::{Folder, SessionId};
use crate::work::{Kind, Origin, Work};

#[derive(Clone)]
pub struct Lister {
    pub board: Board,
    /// The agent's own session. It is told of its subagents' work too.
    root: SessionId,
    pub folder: Folder,
    observer: Arc<dyn WorkObserver>,
    /// The session has been told of work for which there was no room, and nothing was listed since.
    reported_unlisted: Arc<AtomicBool>,
}

impl Lister {
    pub fn new(board: Board, root: SessionId, folder: Folder, observer: Arc<dyn WorkObserver>) -> Self {
        Self { board, root, folder, observer, reported_unlisted: Arc::default() }
    }

    /// Describes work that the agent starts now, or its subagent with this id.
    pub fn describe(&self, kind: Kind, command: String, subagent: Option<&str>) -> Work {
        let mut work = new_work(Origin::Agent { identity: None }, kind, command, self.folder.clone());
        work.session =
            Some(subagent.map_or_else(|| self.root.clone(), |id| SessionId::of_subagent(&self.root, id)));
        work
    }

    /// The verdict on a process that the agent's command has left running, or that of its subagent with this id.
    pub fn leftover(&self, subagent: Option<&str>) -> Verdict {
        Verdict::left(self.describe(Kind::Command, String::new(), subagent))
    }

    /// Starts to list what the agent's commands leave running.
    pub fn find_leftovers(&self, agent: Host, signs: Arc<dyn Signs>) -> Leftovers {
        Leftovers::start(self.board.clone(), agent, signs, self.observer.clone())
    }

    /// Returns `None` if the board is full.
    pub fn open(&self, work: Work) -> Option<WorkHandle> {
        if self.board.room() == 0 {
            self.report_unlisted(&work);
            return None;
        }
        self.reported_unlisted.store(false, Ordering::Relaxed);
        Some(self.board.open_admitted(work, Some(self.observer.clone())))
    }

    /// Tells the session that there is no room for a piece of work, once until there is room again.
    pub fn report_unlisted(&self, work: &Work) {
        if !self.reported_unlisted.swap(true, Ordering::Relaxed) {
            self.observer.clone().notify(work, WorkEvent::Unlisted);
        }
    }
}
