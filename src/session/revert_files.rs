//! What a revert does to the project's files.
//!
//! Whatever is about to be overwritten is copied first, and the session's record names that copy as unfinished. The
//! change that stages or clears the revert finishes it. After a failure or a crash, unfinished copies are put back.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::changes::Changes;
use super::error::Error;
use super::handle::SessionHandle;
use super::machine::{Action, Change, RevertChange};
use super::wording::{self, MissingSnapshots};
use crate::opencode::{ChangeStatus, FileChange};
use crate::store::{RevertedFiles, Snapshot, Span, SpanSnapshots, StateDir, Tail};
use crate::util::{Millis, blocking, folder};
use crate::workspace::git::{self, Git};
use crate::workspace::mirror;
use crate::workspace::saved_files::{Replacement, SavedFiles};
use crate::workspace::snapshots::Undo;

const PATCH_CONTEXT_LINES: u64 = 3;
/// The patches of a staged revert are part of every list of sessions. Files past this limit get only their counts.
const MAX_PATCH_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct FileReverter {
    changes: Changes,
    saved: SavedFiles,
}

/// What the undone turns have changed.
pub struct Plan {
    undo: Undo,
    began_at: Millis,
    /// Some of those turns used tools, and have no snapshots to go by.
    has_gap: bool,
}

impl FileReverter {
    pub fn new(changes: Changes, state: &StateDir) -> Self {
        Self { changes, saved: SavedFiles::new(state) }
    }

    /// With `had_subagents`, even a span in which the main agent used no tool may have changed files.
    pub async fn plan(
        &self,
        session: &SessionHandle,
        Tail { mut spans, began_at, .. }: Tail,
        had_subagents: bool,
        agent_file: Option<PathBuf>,
    ) -> Result<Plan, Error> {
        let directory = session.location().directory;
        if session.query(|conversation| conversation.has_open_span()).await?
            && let Some(Span { snapshots: Some(last), .. }) = spans.last_mut()
        {
            last.after = self.changes.take(&directory).await;
        }
        let mut plan = Plan { undo: Undo::new(directory.clone()), began_at, has_gap: false };
        for span in spans.into_iter().filter(|span| span.used_tools || had_subagents) {
            let was_added = match span.snapshots.and_then(|snapshots| exact_pair(snapshots, &directory)) {
                Some((before, after)) => {
                    self.changes.snapshots.add_to_undo(&mut plan.undo, &before, &after).await?
                }
                None => false,
            };
            plan.has_gap |= span.used_tools && !was_added;
        }
        // An agent can be set to keep its sessions in the project. Undoing those files would undo the conversation.
        let agent_file = agent_file.and_then(|file| {
            [session.folder().real, directory]
                .iter()
                .find_map(|root| Some(file.strip_prefix(root).ok()?.to_owned()))
        });
        if let Some(file) = agent_file {
            let spared = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(&file);
            plan.undo.leave_out(|path| path.starts_with(spared));
        }
        Ok(plan)
    }

    /// Gives the files their earlier content. Returns what the session must keep, and what changed.
    pub async fn restore(
        &self,
        session: &SessionHandle,
        Plan { undo, began_at, has_gap }: Plan,
    ) -> Result<(RevertedFiles, Vec<FileChange>), Error> {
        let directory = undo.directory().to_owned();
        let missing = match has_gap {
            false => None,
            true if git::is_repository(&Git::at(&directory)).await => Some(MissingSnapshots::OfSomeTurns),
            true => Some(MissingSnapshots::NoRepository),
        };
        let mut files = RevertedFiles {
            unrestored: wording::unrestored(missing, &undo.unkept()),
            ..RevertedFiles::default()
        };
        if undo.paths().is_empty() {
            return Ok((files, Vec::new()));
        }
        let earlier = self.changes.snapshots.write_out(&undo).await?;
        let (source, root, paths) = (earlier.path().to_owned(), PathBuf::from(&directory), undo.paths());
        let compare = move || mirror::differences(&source, &root, &paths);
        let differences = folder::read(&directory, compare).await?.map_err(Error::FilesNotReplaced)?;
        let before = self.changes.take(&directory).await;
        let paths = differences.iter().map(|(path, _)| path.clone()).collect();
        let replacement = Replacement {
            directory: directory.clone().into(),
            source: earlier.path().into(),
            paths,
            since: UNIX_EPOCH + Duration::from_millis(began_at.unsigned_abs()),
        };
        files.saved = Some(self.replace(session, replacement).await?);
        blocking(move || drop(earlier)).await;
        Ok((files, self.describe(&directory, before, differences).await))
    }

    /// Brings back what the staged revert has replaced.
    pub async fn bring_back(&self, session: &SessionHandle, files: &RevertedFiles) -> Result<(), Error> {
        if let Some(saved) = &files.saved {
            self.replace(session, self.saved.load(saved).await.map_err(Error::FilesNotReplaced)?).await?;
        }
        Ok(())
    }

    /// Takes back a change that was not finished. With `saves`, what is there now is copied first, since a person may
    /// have edited it since a crash.
    pub async fn put_back_unfinished(&self, session: &SessionHandle, saves: bool) -> Result<(), Error> {
        let files = session.query(|conversation| conversation.record().reverted_files.clone()).await?;
        for name in files.unfinished.iter().rev() {
            let put_back = async {
                let replacement = self.saved.load(name).await?;
                if saves {
                    self.saved.save(&replacement).await?;
                }
                replacement.carry_out().await
            };
            if let Err(error) = put_back.await {
                tracing::error!("could not put back the files that are saved in reverted/{name}: {error}");
            }
        }
        if !files.unfinished.is_empty() {
            session.act(Action::FilesPutBack).await?;
        }
        Ok(())
    }

    /// The files are in the project again, so their copies are not needed.
    pub async fn discard(&self, files: &RevertedFiles) {
        if let Some(saved) = &files.saved {
            self.saved.remove(saved).await;
        }
    }

    /// The revert is committed, and the time for which its copies are kept starts now.
    pub fn retain(&self, files: &RevertedFiles) {
        if let Some(saved) = &files.saved {
            self.saved.renew(saved);
        }
    }

    pub fn may_have_copies(&self) -> bool {
        self.saved.may_have_any()
    }

    pub async fn prune(&self, max_age: Duration, in_use: Vec<RevertedFiles>) {
        let needed: HashSet<_> =
            in_use.into_iter().flat_map(|files| files.saved.into_iter().chain(files.unfinished)).collect();
        let saved = self.saved.clone();
        blocking(move || saved.prune(max_age, &needed)).await;
    }

    /// Returns the name of the copies of what was overwritten.
    async fn replace(&self, session: &SessionHandle, replacement: Replacement) -> Result<String, Error> {
        let saved = self.saved.save(&replacement).await.map_err(Error::FilesNotReplaced)?;
        session.change(Change::Revert(RevertChange::ReplacingFiles(saved.clone()))).await?;
        replacement.carry_out().await.map_err(Error::FilesNotReplaced)?;
        Ok(saved)
    }

    /// Git has no patch for a file of which only the permissions or the line ends changed, or that is too large.
    async fn describe(
        &self,
        directory: &str,
        before: Option<Snapshot>,
        differences: Vec<(PathBuf, ChangeStatus)>,
    ) -> Vec<FileChange> {
        let compare = async {
            let (before, after) = (before?, self.changes.take(directory).await?);
            self.changes.snapshots.diff(directory, &before, &after, Some(PATCH_CONTEXT_LINES)).await.ok()
        };
        let changes = compare.await.unwrap_or_default();
        let mut by_name: HashMap<_, _> =
            changes.into_iter().map(|change| (change.file.clone(), change)).collect();
        let mut patch_bytes = 0;
        let describe = |(path, status): (PathBuf, ChangeStatus)| {
            let file = path.to_string_lossy().into_owned();
            let Some(change) = by_name.remove(&file) else { return git::change_without_lines(file, status) };
            patch_bytes += change.patch.as_ref().map_or(0, String::len);
            match patch_bytes <= MAX_PATCH_BYTES {
                true => change,
                false => FileChange { patch: git::change_without_lines(file, status).patch, ..change },
            }
        };
        differences.into_iter().map(describe).collect()
    }
}

/// The snapshots of a span, if files of `directory` can be restored from them.
fn exact_pair(span: SpanSnapshots, directory: &str) -> Option<(Snapshot, Snapshot)> {
    let pair = span.before.zip(span.after);
    pair.filter(|(before, _)| before.usual_mode.is_some() && span.directory == directory)
}
