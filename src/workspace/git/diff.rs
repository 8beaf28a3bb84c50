//! Lists changed files with their counts, and then adds as many patches as fit in the limits.

use std::collections::{BTreeMap, HashMap};
use std::process::Stdio;

use memchr::memmem;

use super::command::{Error, Git, Output, records};
use crate::opencode::{ChangeStatus, FileChange};
use crate::util::blocking;

/// Git treats a larger file as binary, so its lines are not counted.
const MAX_COUNTED_FILE_BYTES: usize = 128 << 20;
/// The first pass gives each file the context that was asked for.
const FULL_PASS: Pass = Pass { max_file_bytes: 4 << 20, max_total_bytes: 16 << 20 };
/// The second gives a short patch to each small change that the first had no room for.
const SHORT_PASS: Pass = Pass { max_file_bytes: MAX_COUNTED_FILE_BYTES, max_total_bytes: 4 << 20 };
const SHORT_CONTEXT_LINES: u64 = 3;
const MAX_SHORT_PATCH_LINES: usize = 2000;
const MAX_SHORT_PATCHES: usize = 500;
/// Git keeps the number of context lines in an `int`, and adds to it.
const WHOLE_FILE_CONTEXT: u64 = 1 << 29;
const HEADING: &[u8] = b"diff --git ";
/// Plain patches, whatever the user's settings, and no program of the repository's choosing.
const DIFF: [&str; 9] = [
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-renames",
    "--relative",
    "--submodule=short",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];

#[derive(Clone, Copy)]
pub enum Detail {
    Counts,
    /// With this many unchanged lines around each change. `None` gives the whole file.
    Patches {
        context: Option<u64>,
    },
}

struct Pass {
    max_file_bytes: usize,
    max_total_bytes: usize,
}

/// A file's name as git gives it, which need not be UTF-8.
type Name = Vec<u8>;

struct Entry {
    status: ChangeStatus,
    /// Added and deleted lines. `None` for a binary file.
    lines: Option<(usize, usize)>,
    patch: Option<String>,
}

/// Compares two revisions, or one revision with the working tree.
pub async fn diff(git: &Git, revisions: &[&str], detail: Detail) -> Result<Vec<FileChange>, Error> {
    // Without this, git also lists files whose time changed and whose content did not.
    let git = git.with_setting("diff.autoRefreshIndex=true".to_owned());
    let mut entries = list(&git, revisions).await?;
    if let Detail::Patches { context } = detail {
        let context = context.unwrap_or(WHOLE_FILE_CONTEXT).min(WHOLE_FILE_CONTEXT);
        attach(&mut entries, patches(&git, revisions, FULL_PASS, context, &[]).await?);
        let small = small_changes_without_patch(&entries);
        if !small.is_empty() {
            let short =
                patches(&git, revisions, SHORT_PASS, context.min(SHORT_CONTEXT_LINES), &small).await?;
            attach(&mut entries, short);
        }
    }
    Ok(entries.into_iter().map(|(name, entry)| entry.into_change(lossy(&name), detail)).collect())
}

pub(super) fn added_without_lines(file: String, detail: Detail) -> FileChange {
    Entry { status: ChangeStatus::Added, lines: None, patch: None }.into_change(file, detail)
}

pub fn change_without_lines(file: String, status: ChangeStatus) -> FileChange {
    Entry { status, lines: None, patch: None }.into_change(file, Detail::Patches { context: None })
}

impl Entry {
    fn into_change(self, file: String, detail: Detail) -> FileChange {
        let (additions, deletions) = self.lines.unwrap_or_default();
        let patch = match detail {
            Detail::Counts => None,
            Detail::Patches { .. } => Some(self.patch.unwrap_or_else(|| patch_without_hunks(&file))),
        };
        FileChange { file, patch, additions, deletions, status: self.status }
    }
}

/// What OpenCode's clients expect in place of a patch that is left out.
fn patch_without_hunks(file: &str) -> String {
    format!("Index: {file}\n{}\n--- {file}\t\n+++ {file}\t\n", "=".repeat(67))
}

fn with_size_limit(git: &Git, max_file_bytes: usize) -> Git {
    git.with_setting(format!("core.bigFileThreshold={max_file_bytes}"))
}

async fn list(git: &Git, revisions: &[&str]) -> Result<BTreeMap<Name, Entry>, Error> {
    let arguments = [&DIFF[..], &["-z", "--raw", "--numstat"], revisions, &["--"]].concat();
    let output = with_size_limit(git, MAX_COUNTED_FILE_BYTES).run(&arguments).await?;
    Ok(blocking(move || parse_listing(&output)).await)
}

/// `--raw` gives two records for each file, `:MODES IDS STATUS` and its name. `--numstat` follows with one.
fn parse_listing(output: &[u8]) -> BTreeMap<Name, Entry> {
    let mut entries = BTreeMap::new();
    let mut records = records(output);
    while let Some(record) = records.next() {
        if record.starts_with(b":") {
            let status = match record.last() {
                Some(b'A') => ChangeStatus::Added,
                Some(b'D') => ChangeStatus::Deleted,
                _ => ChangeStatus::Modified,
            };
            let name = records.next().unwrap_or_default();
            entries.insert(name.to_vec(), Entry { status, lines: None, patch: None });
        } else if let [added, deleted, name] = record.splitn(3, |byte| *byte == b'\t').collect::<Vec<_>>()[..]
            && let Some(entry) = entries.get_mut(name)
        {
            entry.lines = lossy(added).parse().ok().zip(lossy(deleted).parse().ok());
        }
    }
    entries
}

/// The patches of these files, or of all files if none is named.
async fn patches(
    git: &Git,
    revisions: &[&str],
    pass: Pass,
    context: u64,
    files: &[String],
) -> Result<HashMap<Name, String>, Error> {
    let unified = format!("--unified={context}");
    let mut arguments = [&DIFF[..], &[&unified], revisions, &["--"]].concat();
    arguments.extend(files.iter().map(String::as_str));
    let git = with_size_limit(git, pass.max_file_bytes);
    let output = git.run_up_to(pass.max_total_bytes, &arguments, Stdio::null()).await?;
    Ok(blocking(move || split_patches(&output)).await)
}

fn attach(entries: &mut BTreeMap<Name, Entry>, patches: HashMap<Name, String>) {
    for (name, patch) in patches {
        let Some(entry) = entries.get_mut(&name) else { continue };
        // Git calls a text file binary when it is over the size limit of the pass.
        let skipped_for_size = entry.lines.is_some()
            && patch.lines().next_back().is_some_and(|line| line.starts_with("Binary files "));
        if !skipped_for_size {
            entry.patch = Some(patch);
        }
    }
}

fn small_changes_without_patch(entries: &BTreeMap<Name, Entry>) -> Vec<String> {
    let is_small = |(added, deleted)| added + deleted <= MAX_SHORT_PATCH_LINES;
    let wanted =
        entries.iter().filter(|(_, entry)| entry.patch.is_none() && entry.lines.is_some_and(is_small));
    wanted.take(MAX_SHORT_PATCHES).map(|(name, _)| lossy(name)).collect()
}

/// Files each section under the name in its heading. A file whose type changed has two sections.
fn split_patches(output: &Output) -> HashMap<Name, String> {
    let bytes = &output.bytes;
    let starts_line = |at: &usize| *at == 0 || bytes[at - 1] == b'\n';
    let mut bounds: Vec<_> = memmem::find_iter(bytes, HEADING).filter(starts_line).collect();
    if !output.truncated {
        bounds.push(bytes.len());
    }
    let mut patches = HashMap::<Name, String>::new();
    for pair in bounds.windows(2) {
        let section = &bytes[pair[0]..pair[1]];
        if let Some(name) = name_in_heading(section) {
            patches.entry(name).or_default().push_str(&String::from_utf8_lossy(section));
        }
    }
    patches
}

/// Without renames a heading has the same name twice: `diff --git a/NAME b/NAME`.
fn name_in_heading(section: &[u8]) -> Option<Name> {
    let names = section.strip_prefix(HEADING)?.split(|byte| *byte == b'\n').next()?;
    let first = &names[..names.len() / 2];
    match first.strip_prefix(b"\"a/") {
        Some(quoted) => unescape(quoted.strip_suffix(b"\"")?),
        None => first.strip_prefix(b"a/").map(<[u8]>::to_vec),
    }
}

/// Git quotes an unusual name as C does.
fn unescape(escaped: &[u8]) -> Option<Name> {
    let mut name = Vec::new();
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            name.push(byte);
            continue;
        }
        name.push(match bytes.next()? {
            b'a' => 0x07,
            b'b' => 0x08,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 0x0b,
            b'f' => 0x0c,
            b'r' => b'\r',
            digit @ b'0'..=b'3' => {
                u8::from_str_radix(&lossy(&[digit, bytes.next()?, bytes.next()?]), 8).ok()?
            }
            other => other,
        });
    }
    Some(name)
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_found_by_the_name_in_its_heading() {
        let spaced = "diff --git a/x b/y b/x b/y\n+diff --git a/z b/z\n";
        let quoted = "diff --git \"a/q\\\"\\303\\251\\n\" \"b/q\\\"\\303\\251\\n\"\n+1\n";
        let patches = split_patches(&Output { bytes: [spaced, quoted].concat().into(), truncated: false });
        let expected =
            [("x b/y", spaced), ("q\"é\n", quoted)].map(|(name, patch)| (name.into(), patch.into()));
        assert_eq!(patches, HashMap::from(expected));
    }

    #[test]
    fn a_patch_that_was_cut_short_is_left_out() {
        let bytes = b"diff --git a/x b/x\n+1\ndiff --git a/y b/y\n+2".to_vec();
        let patches = split_patches(&Output { bytes, truncated: true });
        assert_eq!(Vec::from_iter(patches.into_keys()), [b"x"]);
    }
}
