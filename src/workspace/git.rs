//! Questions for the user's own `git`.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::opencode::{Branches, FileChange, Vcs};
use crate::process::{Signal, children};

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(25);
/// Each untracked file costs a run of git. Later ones are listed with no lines.
const MAX_UNTRACKED_DIFFS: usize = 500;
/// Plain patches, whatever the user's settings, and no program of the repository's choosing.
const DIFF: [&str; 8] = [
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-renames",
    "--submodule=short",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// What is not committed.
    Working,
    /// All since the branch left its base, committed or not.
    Branch,
    Committed,
}

/// Git, as run in one directory. Paths are relative to it.
pub struct Git<'a>(pub &'a str);

impl Git<'_> {
    pub async fn info(&self) -> Vcs {
        if !self.is_repository().await {
            return Vcs::default();
        }
        let current = self.line(&["symbolic-ref", "--short", "--quiet", "HEAD"]).await;
        Vcs { provider: Some("git"), branch: Branches { current, default: self.default_branch().await } }
    }

    pub async fn branches(&self) -> Vec<String> {
        let list = [
            "for-each-ref",
            "--sort=-committerdate",
            "--format=%(refname:short)",
            "refs/heads",
            "refs/remotes",
        ];
        self.line(&list).await.iter().flat_map(|names| names.lines()).map(str::to_owned).collect()
    }

    /// Tracked files, and untracked ones that are not ignored. `None` outside a repository.
    pub async fn files(&self) -> Option<Vec<String>> {
        self.paths(&["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--deduplicate"])
            .await
            .ok()
    }

    pub async fn changes(&self, mode: Mode, base: Option<&str>, context: u64) -> io::Result<Vec<FileChange>> {
        if !self.is_repository().await {
            return Ok(Vec::new());
        }
        let (from, unified) = (self.starting_point(mode, base).await?, format!("--unified={context}"));
        let range = if mode == Mode::Committed { &[&*from, "HEAD"][..] } else { &[&*from] };
        let diff = [&DIFF[..], &[&unified, "--relative"], range].concat();
        // With --raw, one run gives the exact names, and then their patches in the same order.
        let output = self.run(&[&diff[..], &["-z", "--raw", "--patch", "--"]].concat(), &[0]).await?;
        let (listing, patches) = output.split_once("\0\0").unwrap_or((&output, ""));
        let names = listing.split('\0').skip(1).step_by(2);
        let mut changes: Vec<_> = names
            .zip(split_patches(patches))
            .map(|(name, patch)| FileChange::from_patch(name.to_owned(), patch))
            .collect();
        if mode != Mode::Committed {
            for (index, file) in self
                .paths(&["ls-files", "-z", "--others", "--exclude-standard"])
                .await?
                .into_iter()
                .enumerate()
            {
                let compare = [&DIFF[..], &["--no-index", "--", "/dev/null", &file]].concat();
                let patch =
                    if index < MAX_UNTRACKED_DIFFS { self.run(&compare, &[0, 1]).await.ok() } else { None };
                changes.push(FileChange::from_patch(
                    file,
                    patch.filter(|patch| !patch.is_empty()).unwrap_or_else(|| "new file\n".to_owned()),
                ));
            }
        }
        changes.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(changes)
    }

    async fn starting_point(&self, mode: Mode, base: Option<&str>) -> io::Result<String> {
        if mode == Mode::Working {
            return match self.line(&["rev-parse", "--verify", "--quiet", "HEAD"]).await {
                Some(head) => Ok(head),
                // Before the first commit, all is new beside the empty tree.
                None => {
                    Ok(self.run(&["hash-object", "-t", "tree", "/dev/null"], &[0]).await?.trim().to_owned())
                }
            };
        }
        let base = match base {
            Some(base) => base.to_owned(),
            None => self
                .default_branch()
                .await
                .ok_or_else(|| io::Error::other("there is no default branch; give a base"))?,
        };
        for candidate in [base.clone(), format!("origin/{base}")] {
            if let Some(commit) = self.line(&["merge-base", "--end-of-options", &candidate, "HEAD"]).await {
                return Ok(commit);
            }
        }
        Err(io::Error::other(format!("base: {base} has no commit in common with HEAD")))
    }

    async fn is_repository(&self) -> bool {
        self.line(&["rev-parse", "--is-inside-work-tree"]).await.is_some_and(|answer| answer == "true")
    }

    async fn default_branch(&self) -> Option<String> {
        if let Some(remote) = self.line(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]).await {
            return remote.strip_prefix("refs/remotes/origin/").map(str::to_owned);
        }
        let usual = self
            .line(&["for-each-ref", "--format=%(refname:short)", "refs/heads/main", "refs/heads/master"])
            .await?;
        usual.lines().next().map(str::to_owned)
    }

    /// The trimmed output, if git succeeded and said something.
    async fn line(&self, arguments: &[&str]) -> Option<String> {
        Some(self.run(arguments, &[0]).await.ok()?.trim().to_owned()).filter(|output| !output.is_empty())
    }

    async fn paths(&self, arguments: &[&str]) -> io::Result<Vec<String>> {
        Ok(self
            .run(arguments, &[0])
            .await?
            .split_terminator('\0')
            .take(super::files::MAX_FILES)
            .map(str::to_owned)
            .collect())
    }

    async fn run(&self, arguments: &[&str], good_codes: &[i32]) -> io::Result<String> {
        let mut command = Command::new("git");
        command
            .args(["--no-optional-locks", "-c", "core.fsmonitor=false"])
            .args(arguments)
            .current_dir(self.0);
        let child =
            children::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()))?;
        let mut output = Vec::new();
        let finished = tokio::time::timeout(TIMEOUT, async {
            let stdout = pipe::Receiver::from_owned_fd(child.stdout.ok_or(io::ErrorKind::BrokenPipe)?)?;
            if stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await? as u64 > MAX_OUTPUT_BYTES {
                return Err(io::Error::other(format!(
                    "git's answer is over the limit of {MAX_OUTPUT_BYTES} bytes"
                )));
            }
            child.exit.await.map_err(io::Error::other)
        });
        let finished = finished
            .await
            .unwrap_or_else(|_| Err(io::Error::other(format!("git took over {} s", TIMEOUT.as_secs()))));
        match finished.inspect_err(|_| child.process.signal(Signal::KILL))? {
            status if status.code().is_some_and(|code| good_codes.contains(&code)) => {
                Ok(String::from_utf8_lossy(&output).into_owned())
            }
            status => Err(io::Error::other(format!("git {} failed with {status}", arguments[0]))),
        }
    }
}

/// One patch for each file. A file whose type changed has two sections under one heading.
fn split_patches(patches: &str) -> Vec<String> {
    let (mut split, mut heading) = (Vec::<String>::new(), "");
    for line in patches.split_inclusive('\n') {
        if line.starts_with("diff --git ") && std::mem::replace(&mut heading, line) != line {
            split.push(String::new());
        }
        split.last_mut().into_iter().for_each(|patch| patch.push_str(line));
    }
    split
}
