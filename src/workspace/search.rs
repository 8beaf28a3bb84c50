//! Fuzzy search over the names of a project's files.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};

use super::files::MAX_FILES;
use super::git::{self, Git};
use crate::opencode::{FileEntry, FileKind};
use crate::util::folder::{self, Unresponsive};

/// Skipped when there is no repository to say what is ignored.
const USUALLY_IGNORED: [&str; 2] = ["node_modules", "target"];
/// After this long, the search answers with what it has found.
const WALK_TIMEOUT: Duration = Duration::from_secs(10);
/// The rest of a longer query is not used.
const MAX_QUERY_BYTES: usize = 1024;

pub struct Search {
    pub query: String,
    pub kind: Option<FileKind>,
    pub limit: usize,
}

/// The files and folders beneath `root` that match, the closest first. Submodules and nested repositories are
/// searched too, each under its own ignore rules.
pub async fn find(root: PathBuf, search: Search) -> Result<Vec<FileEntry>, Unresponsive> {
    let git = Git::at(&root);
    let in_repository = git::is_repository(&git).await;
    let tracked = if in_repository { git::tracked_but_ignored(&git).await } else { Vec::new() };
    folder::read(root.clone(), move || {
        let tracked = tracked.into_iter().map(|path| FileEntry { path, kind: FileKind::File });
        rank(walk(&root, in_repository).chain(tracked), &search)
    })
    .await
}

fn walk(root: &Path, in_repository: bool) -> impl Iterator<Item = FileEntry> {
    let is_searched = move |entry: &ignore::DirEntry| {
        let name = entry.file_name();
        name != ".git" && (in_repository || USUALLY_IGNORED.iter().all(|ignored| name != *ignored))
    };
    let deadline = Instant::now() + WALK_TIMEOUT;
    let entries = ignore::WalkBuilder::new(root).hidden(false).filter_entry(is_searched).build().flatten();
    entries.take(MAX_FILES).take_while(move |_| Instant::now() < deadline).filter_map(move |entry| {
        if entry.depth() == 0 {
            return None;
        }
        let path = entry.path().strip_prefix(root).ok()?.to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            Some(FileEntry { path: path + "/", kind: FileKind::Directory })
        } else {
            Some(FileEntry { path, kind: FileKind::File })
        }
    })
}

/// A match in the last name of a path outranks one that needs its folders. Among equals, the shorter path wins.
fn rank(entries: impl Iterator<Item = FileEntry>, search: &Search) -> Vec<FileEntry> {
    let query = &search.query[..search.query.floor_char_boundary(MAX_QUERY_BYTES)];
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
    let mut buffer = Vec::new();
    let mut score = |text: &str| pattern.score(Utf32Str::new(text, &mut buffer), &mut matcher);

    let mut matches = Vec::new();
    for FileEntry { path, kind } in entries {
        if search.kind.is_none_or(|wanted| wanted == kind)
            && let Some(path_score) = score(&path)
        {
            let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or(&path);
            matches.push((Reverse((score(name), path_score)), path.len(), path, kind));
        }
    }
    matches.sort_unstable();
    matches.dedup();
    matches.into_iter().take(search.limit).map(|(.., path, kind)| FileEntry { path, kind }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_in_the_name_beats_one_scattered_over_the_path() {
        let files = ["my/api/index.js", "src/domain.rs", "src/deep/Main.rs", "README.md"];
        let entries = files.into_iter().map(|path| FileEntry { path: path.into(), kind: FileKind::File });
        let found = rank(entries, &Search { query: "main".into(), kind: None, limit: 9 });
        let paths: Vec<_> = found.into_iter().map(|entry| entry.path).collect();
        assert_eq!(paths, ["src/deep/Main.rs", "src/domain.rs", "my/api/index.js"]);
    }
}
