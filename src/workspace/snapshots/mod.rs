//! Snapshots of a project's files, from which a turn's changes are shown and undone.
//!
//! A snapshot is a git tree, and a list of the files of which that tree does not tell the whole truth. Objects that the
//! repository lacks are written to a folder of ours, and the tree is built in a scratch index, so the person's objects,
//! index, refs and files stay as they are.

mod listing;
mod room;
mod survey;
mod undo;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use listing::{Entry, Listing};
use room::Room;
use survey::{Inspection, Survey};
pub use undo::Undo;

use super::git::{self, Detail, Git, ScratchIndex, quoted};
use crate::opencode::FileChange;
use crate::store::{Snapshot, StateDir};
use crate::util::{blocking, create_private_dir, folder, lock};

const MAX_STORED_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "No snapshot was taken: the uncommitted files number over {} or hold over {} bytes",
        survey::MAX_STORED_FILES,
        survey::MAX_STORED_BYTES
    )]
    TooLarge,
    #[error("The snapshots of these changes can no longer be read: {0}")]
    Unreadable(git::Error),
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error("A snapshot could not be stored: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone)]
pub struct Snapshots {
    /// It is never part of a snapshot, although it may lie in a project.
    state: PathBuf,
    /// Git's object directory for every project's snapshots. It is created when it is first needed.
    objects: PathBuf,
    room: Arc<Mutex<Room>>,
}

impl Snapshots {
    pub fn new(state: &StateDir) -> Self {
        let room = Arc::new(Mutex::new(Room::new(MAX_STORED_BYTES)));
        Self { state: state.path().to_owned(), objects: state.path().join("snapshots"), room }
    }

    /// Records the files beneath `directory`, without ignored ones. `None` unless it is part of a repository.
    pub async fn take(&self, directory: &str) -> Result<Option<Snapshot>, Error> {
        let Ok(prefix) = Git::at(directory).prefix().await else { return Ok(None) };
        create_private_dir(&self.objects)?;
        let index = ScratchIndex::copy(&self.git_in(directory).await?).await?;
        let git = index.git();
        let (status, root, state) =
            (git.run(&survey::STATUS).await?, PathBuf::from(directory), self.state.clone());
        let survey = folder::read(directory, move || Survey::of(root, &prefix, &status, &state));
        let Some(survey) = survey.await.map_err(git::Error::from)?? else { return Ok(None) };

        let _for_tree = self.reserve(survey.space()).await;
        for (options, paths) in [
            (&["--force-remove"][..], &survey.deleted),
            (&["--add", "--remove", "--replace"], &survey.changed),
        ] {
            if !paths.is_empty() {
                index.update(&[options, &["--stdin"]].concat(), git::to_records(paths)).await?;
            }
        }
        let tree = git::object_id(&git.run(&["write-tree"]).await?);
        let tree_listing = git.run(&["ls-tree", "-r", "-z", "--long", &tree]).await?;
        let inspection = folder::read(directory, move || survey.inspect(&tree_listing));
        let Inspection { usual_mode, mut exceptions, converted, space } =
            inspection.await.map_err(git::Error::from)?;

        let _for_exceptions = self.reserve(space).await;
        let paths = converted.iter().map(|(path, _)| Path::new(directory).join(path));
        let blobs = git.store_files(paths.collect()).await?;
        for ((path, mode), blob) in converted.into_iter().zip(blobs) {
            exceptions.insert(path, Entry::File { blob, mode });
        }
        let exceptions = match exceptions.is_empty() {
            true => None,
            false => Some(git.store_blob(blocking(move || exceptions.encode()).await).await?),
        };
        Ok(Some(Snapshot { tree, usual_mode: Some(usual_mode), exceptions }))
    }

    /// The changes beneath `directory`, with paths relative to it. With no `context`, a patch has the whole file.
    pub async fn diff(
        &self,
        directory: &str,
        from: &Snapshot,
        to: &Snapshot,
        context: Option<u64>,
    ) -> Result<Vec<FileChange>, Error> {
        if from.tree == to.tree {
            return Ok(Vec::new());
        }
        let git = self.git_in(directory).await.map_err(Error::Unreadable)?;
        git::diff(&git, &[&from.tree, &to.tree], Detail::Patches { context }).await.map_err(Error::Unreadable)
    }

    /// Adds the changes from `before` to `after` to those that `undo` takes back. Earlier changes must come first.
    /// Returns false if the snapshots have been pruned.
    pub async fn add_to_undo(
        &self,
        undo: &mut Undo,
        before: &Snapshot,
        after: &Snapshot,
    ) -> Result<bool, Error> {
        if before == after {
            return Ok(true);
        }
        let read = async {
            let git = self.git_in(undo.directory()).await?;
            tokio::try_join!(Listing::read(&git, before), Listing::read(&git, after))
        };
        let (before, after) = match read.await {
            Err(git::Error::Failed { .. }) => return Ok(false),
            listings => listings?,
        };
        undo.add(blocking(move || undo::changes(&before, &after)).await);
        Ok(true)
    }

    /// Makes a folder that has the files as `undo` would leave them.
    pub async fn write_out(&self, undo: &Undo) -> Result<tempfile::TempDir, Error> {
        let git = self.git_in(undo.directory()).await.map_err(Error::Unreadable)?;
        undo.write_out(&git, &self.state).await
    }

    async fn reserve(&self, bytes: u64) -> Arc<u64> {
        let Self { objects, room, .. } = self.clone();
        blocking(move || lock(&room).reserve(&objects, bytes)).await
    }

    /// Has git write objects to our folder, and read them from there and from the repository.
    async fn git_in(&self, directory: &str) -> Result<Git, git::Error> {
        let git = Git::at(directory);
        let theirs = git.path(&["--git-path", "objects"]).await?;
        Ok(git
            .with_setting("core.sharedRepository=0600".to_owned())
            .with_variable("GIT_NO_LAZY_FETCH", "1")
            .with_variable("GIT_OBJECT_DIRECTORY", &self.objects)
            .with_variable("GIT_ALTERNATE_OBJECT_DIRECTORIES", OsString::from_vec(quoted(&theirs))))
    }
}
