//! What a conversation does about a revert. `session/reverts.rs` takes it through these steps.
//!
//! From the first step until the revert is committed or cleared, the agent still has the undone turns in its context.
//! So it is held: it is sent nothing that starts a turn, and a turn that it starts by itself is interrupted.

use super::io::{CommittedRevert, RevertChange};
use super::{Conversation, edits, notes, work};
use crate::opencode::{Author, SessionEvent};
use crate::session::error::Error;
use crate::session::wording;
use crate::store::RevertedFiles;

impl Conversation {
    /// Whether a step of a revert is being carried out.
    pub fn is_reverting(&self) -> bool {
        self.is_reverting
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_reverting || self.record().info.revert.is_some()
    }

    pub(super) fn begin_revert_step(&mut self) -> Result<(), Error> {
        if self.is_reverting {
            return Err(Error::RevertUnderWay);
        }
        // The only run of an agent that is held already is one that is being interrupted.
        if self.is_busy() && !self.is_held() {
            return Err(self.busy_error());
        }
        self.is_reverting = true;
        Ok(())
    }

    pub(super) fn on_revert_change(&mut self, change: RevertChange) {
        match change {
            RevertChange::ReplacingFiles(saved) => {
                self.transcript.record_mut().reverted_files.unfinished.push(saved)
            }
            RevertChange::Stage { revert, files } => {
                let notice = files.unrestored.clone().map(wording::files_not_restored);
                self.transcript.record_mut().reverted_files = files;
                self.transcript.emit(SessionEvent::RevertStaged { revert });
                self.dialogs.set_notice(&self.transcript, notice, self.now.instant);
            }
            RevertChange::Clear => {
                self.take_reverted_files();
                self.transcript.emit(SessionEvent::RevertCleared {});
            }
        }
    }

    pub(super) fn commit_revert(&mut self, committed: CommittedRevert) {
        let CommittedRevert { message, copy, todo, withdraws_title, ended_work } = committed;
        let unrestored = self.take_reverted_files().unrestored;
        let transcript = &mut self.transcript;
        self.run.steps.end(transcript);
        transcript.emit(SessionEvent::RevertCommitted { to: message });
        if let Some(copy) = copy {
            transcript.record_mut().resume = None;
            edits::set_resume(transcript, &mut self.agent, copy);
        }
        if let Some(todo) = todo {
            transcript.record_mut().todo = todo;
        }
        if withdraws_title && !transcript.record().titled_by_user {
            transcript.emit(SessionEvent::Renamed { title: String::new() });
        }
        // What the model was told, or was to be told, went with the undone turns. What still holds is said again.
        self.delivery.notes.repeat_instructions(transcript);
        transcript.record_mut().pending_notes.clear();
        for (work, output) in ended_work {
            transcript.post(None, Author::Synthetic, work::completion(&work, &output), None);
            if let Some(outcome) = work.outcome() {
                notes::postpone(transcript, wording::ended_meanwhile(&work, outcome));
            }
        }
        if let Some((title, text)) = unrestored.map(wording::files_not_restored) {
            transcript.post_notice(title, text);
        }
    }

    fn take_reverted_files(&mut self) -> RevertedFiles {
        self.dialogs.set_notice(&self.transcript, None, self.now.instant);
        std::mem::take(&mut self.transcript.record_mut().reverted_files)
    }
}
