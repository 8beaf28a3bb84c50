//! Questions about a git repository: its branches, its worktrees and its changes.

mod command;
mod diff;
mod objects;
mod scratch_index;

pub use command::{Error, Git};
pub(super) use command::{records, to_records};
pub(super) use diff::diff;
pub use diff::{Detail, change_without_lines};
pub(super) use objects::{object_id, quoted};
pub(super) use scratch_index::ScratchIndex;
use serde::Deserialize;

use crate::opencode::{BaseSource, Branches, FileChange, ReviewBase, Vcs, Worktree};

/// How far back a branch's reflog is searched for its creation.
const REFLOG_LIMIT: &str = "--max-count=1000";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// What is not committed.
    Working,
    /// Everything since the branch left its base, committed or not.
    Branch,
    /// What was committed since the branch left its base.
    Committed,
}

pub async fn is_repository(git: &Git) -> bool {
    git.text(&["rev-parse", "--is-inside-work-tree"]).await.is_some_and(|answer| answer == "true")
}

pub async fn init(git: &Git) -> Result<(), Error> {
    if is_repository(git).await {
        return Err(Error::AlreadyRepository);
    }
    git.run(&["init", "--quiet"]).await?;
    Ok(())
}

pub async fn info(git: &Git) -> Vcs {
    if !is_repository(git).await {
        return Vcs::default();
    }
    let current = current_branch(git).await;
    let default = default_branch(git).await.map(|branch| branch.name);
    Vcs { provider: Some("git"), branch: Branches { current, default } }
}

/// Local and remote branches, the most recently changed first.
pub async fn branches(git: &Git) -> Vec<String> {
    let list =
        ["for-each-ref", "--sort=-committerdate", "--format=%(refname:short)", "refs/heads", "refs/remotes"];
    git.text(&list).await.unwrap_or_default().lines().map(str::to_owned).collect()
}

/// The linked worktrees, and then the main one. Empty outside a repository.
pub async fn worktrees(git: &Git) -> Vec<Worktree> {
    let listing = git.text(&["worktree", "list", "--porcelain"]).await.unwrap_or_default();
    let mut directories = listing.lines().filter_map(|line| line.strip_prefix("worktree "));
    let main =
        directories.next().map(|directory| Worktree { directory: directory.to_owned(), strategy: None });
    let linked =
        directories.map(|directory| Worktree { directory: directory.to_owned(), strategy: Some("git") });
    linked.chain(main).collect()
}

/// Tracked files that an ignore rule matches. A walk that follows those rules would miss them.
pub async fn tracked_but_ignored(git: &Git) -> Vec<String> {
    let list = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
    let output = git.run(&list).await.unwrap_or_default();
    records(&output).map(|path| String::from_utf8_lossy(path).into_owned()).collect()
}

/// The branch to review the current one against. `None` outside a repository, or before the first commit.
pub async fn review_base(git: &Git) -> Result<Option<ReviewBase>, Error> {
    if head(git).await.is_none() {
        return Ok(None);
    }
    let current = current_branch(git).await.ok_or(Error::AmbiguousBase)?;
    if let Some(parent) = parent_branch(git, &current).await {
        return Ok(Some(parent));
    }
    match default_branch(git).await {
        Some(default) if default.name == current => Ok(Some(default)),
        _ => Err(Error::AmbiguousBase),
    }
}

pub async fn changes(
    git: &Git,
    mode: Mode,
    base: Option<&str>,
    detail: Detail,
) -> Result<Vec<FileChange>, Error> {
    if !is_repository(git).await {
        return Ok(Vec::new());
    }
    let from = match mode {
        Mode::Working => head_or_empty_tree(git).await?,
        Mode::Branch | Mode::Committed => merge_base(git, base).await?,
    };
    if mode == Mode::Committed {
        return diff(git, &[&from, "HEAD"], detail).await;
    }
    let index = ScratchIndex::copy(git).await?;
    let uncompared = index.mark_untracked().await?;
    let mut changes = diff(index.git(), &[&from], detail).await?;
    changes.extend(uncompared.into_iter().map(|file| diff::added_without_lines(file, detail)));
    changes.sort_by(|a, b| a.file.cmp(&b.file));
    Ok(changes)
}

async fn head(git: &Git) -> Option<String> {
    git.text(&["rev-parse", "--verify", "--quiet", "HEAD"]).await
}

async fn head_or_empty_tree(git: &Git) -> Result<String, Error> {
    match head(git).await {
        Some(head) => Ok(head),
        None => scratch_index::empty_object(git, "tree").await,
    }
}

async fn merge_base(git: &Git, base: Option<&str>) -> Result<String, Error> {
    let base = match base {
        Some(base) => base.to_owned(),
        None => default_branch(git).await.ok_or(Error::NoDefaultBranch)?.name,
    };
    for candidate in [base.clone(), format!("origin/{base}")] {
        if let Some(commit) = git.text(&["merge-base", "--end-of-options", &candidate, "HEAD"]).await {
            return Ok(commit);
        }
    }
    Err(Error::UnrelatedBase(base))
}

async fn current_branch(git: &Git) -> Option<String> {
    git.text(&["symbolic-ref", "--short", "--quiet", "HEAD"]).await
}

async fn default_branch(git: &Git) -> Option<ReviewBase> {
    if let Some(remote) = git.text(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]).await {
        return branch_at(&remote, BaseSource::Default);
    }
    let usual = ["for-each-ref", "--format=%(refname)", "refs/heads/main", "refs/heads/master"];
    branch_at(git.text(&usual).await?.lines().next()?, BaseSource::Default)
}

/// The branch that `current` was created from, if its reflog names one and both still have that commit.
async fn parent_branch(git: &Git, current: &str) -> Option<ReviewBase> {
    let reference = format!("refs/heads/{current}");
    let reflog = git.text(&["reflog", "show", REFLOG_LIMIT, "--format=%H %gs", &reference, "--"]).await?;
    let (commit, origin) = reflog.lines().last()?.split_once(" branch: Created from ")?;
    if origin.ends_with("HEAD") || origin.starts_with('@') {
        return None;
    }
    let origin =
        git.text(&["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", origin]).await?;
    for descendant in ["HEAD", &origin] {
        git.run(&["merge-base", "--is-ancestor", commit, descendant]).await.ok()?;
    }
    branch_at(&origin, BaseSource::Reflog).filter(|parent| parent.name != current)
}

/// `None` if the reference is not a local or remote branch.
fn branch_at(reference: &str, source: BaseSource) -> Option<ReviewBase> {
    let name = match reference.strip_prefix("refs/remotes/") {
        Some(remote_and_name) => remote_and_name.split_once('/')?.1,
        None => reference.strip_prefix("refs/heads/")?,
    };
    Some(ReviewBase { name: name.to_owned(), reference: reference.to_owned(), source })
}
