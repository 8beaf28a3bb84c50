//! What reverts do to the files of a real git repository.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

type Files = BTreeMap<PathBuf, Content>;

struct Project {
    server: Server,
    session: String,
    root: PathBuf,
}

impl Project {
    fn start(script: &str) -> Self {
        let server = Home::new().serve();
        let project = Self { session: server.session(), root: server.home.path("project"), server };
        project.sh(&format!("git init -q; {script}; git add .; git commit -qm one --allow-empty"));
        project
    }

    fn restart(self) -> Self {
        Self { server: self.server.end_by(Signal::KILL).serve(), ..self }
    }

    fn sh(&self, script: &str) -> String {
        self.server.home.sh(script)
    }

    fn files(&self) -> Files {
        let mut files = files_beneath(&self.root);
        files.retain(|path, _| !path.starts_with(".git"));
        files
    }

    /// The sets of copies that reverts have kept, oldest first.
    fn saved_sets(&self) -> BTreeSet<PathBuf> {
        let sets = fs::read_dir(self.server.home.state("reverted")).into_iter().flatten();
        sets.map(|set| set.unwrap().path()).collect()
    }

    /// A turn with a tool call, during which `change` runs. Returns its prompt's id.
    fn turn(&self, change: impl FnOnce()) -> String {
        let (session, earlier) = (&self.session, self.server.seen("session.text.delta").len());
        let prompt = self.server.ok(
            &format!("POST /api/session/{session}/prompt"),
            json!({"text": "undoable\nresults 1 1\nhang"}),
        );
        until_true("the turn", || self.server.seen("session.text.delta").len() > earlier);
        change();
        self.server.ok(&format!("POST /api/session/{session}/interrupt"), Value::Null);
        text(&prompt["id"])
    }

    fn turn_of(&self, script: &str) -> String {
        self.turn(|| drop(self.sh(script)))
    }

    fn try_stage(&self, prompt: &str) -> Answer {
        self.server
            .ask(&format!("POST /api/session/{}/revert/stage", self.session), json!({"messageID": prompt}))
    }

    /// Returns the names of the files that it changed.
    #[track_caller]
    fn stage(&self, prompt: &str) -> Vec<String> {
        let staged = self
            .server
            .ok(&format!("POST /api/session/{}/revert/stage", self.session), json!({"messageID": prompt}));
        staged["files"].as_array().unwrap().iter().map(|change| text(&change["file"])).collect()
    }

    /// Returns whether it was accepted.
    fn clear(&self) -> bool {
        self.server.ask(&format!("DELETE /api/session/{}/revert", self.session), Value::Null).status == 204
    }

    fn commit(&self) {
        self.server.ok(&format!("POST /api/session/{}/revert/commit", self.session), json!({}));
    }

    fn notice(&self) -> Option<String> {
        let forms = self.server.get(&format!("/api/session/{}/form", self.session));
        forms[0]["fields"][0]["description"].as_str().map(str::to_owned)
    }
}

fn files_beneath(root: &Path) -> Files {
    let walk = ignore::WalkBuilder::new(root).standard_filters(false).build().flatten();
    let read = |path: &Path| {
        let content = match fs::read_link(path) {
            Ok(target) => Content::Link(target),
            Err(_) => Content::File {
                bytes: fs::read(path).ok()?,
                mode: path.metadata().ok()?.permissions().mode(),
            },
        };
        Some((path.strip_prefix(root).unwrap().to_owned(), content))
    };
    walk.filter_map(|entry| read(entry.path())).collect()
}

#[test]
fn modes_links_deletions_and_line_ends_come_back_exactly_and_git_is_not_written() {
    let project = Project::start(
        r"echo '* text=auto' > .gitattributes; printf 'a\r\nb\n' > mixed; printf 'a\r\n' > dos; echo key > secret
        chmod 600 secret; echo run > tool; ln -s tool link; mkdir folder; echo in > folder/file; echo x > plain",
    );
    project.sh("echo staged >> plain; git add plain; echo loose >> plain; echo odd > 'q\"\n-é'; git config core.fileMode false");
    let before = project.files();
    let prompt = project
        .turn_of(
            r"echo new > mixed; printf 'a\n' > dos; rm secret plain q*; chmod 755 tool; rm link; mkdir link; echo x > link/x
            rm -r folder; ln -s .. folder; mkdir -p made/deep; echo x > made/deep/file",
        );
    project.sh("echo by hand > mine; echo by hand >> mixed");
    let (edited, git) = (project.files(), project.sh("find .git -type f | sort | xargs cksum"));

    assert_eq!(project.stage(&prompt).len(), 11);
    let mut expected = before;
    expected.insert("mine".into(), edited[Path::new("mine")].clone());
    assert_eq!(project.files(), expected);
    assert!(!project.root.join("made").exists());
    assert_eq!(project.notice(), None);

    let project = project.restart();
    assert!(project.clear());
    assert_eq!(project.files(), edited);
    assert_eq!(project.sh("find .git -type f | sort | xargs cksum"), git);
}

#[test]
fn a_file_that_no_snapshot_had_is_left_and_named_unless_it_is_ignored() {
    let project = Project::start("printf '.env\\nbuild/\\n' > .gitignore; echo key > .env");
    project.sh("dd if=/dev/null of=large bs=1024k seek=5 2>/dev/null; cp large untouched");
    let prompt = project
        .turn_of("echo build/ > .gitignore; mkdir build; echo x > build/out; mv large moved; echo small > large; git init -q inner");
    assert_eq!(project.stage(&prompt), [".gitignore", "moved"]);
    assert_eq!(project.sh("cat .env build/out large"), "key\nx\nsmall\n");
    assert!(project.notice().unwrap().ends_with("left as they are: inner/, large."));

    assert!(project.clear());
    assert_eq!((project.root.join("moved").metadata().unwrap().len(), project.notice()), (5 << 20, None));
}

#[test]
fn a_failure_half_way_leaves_the_files_and_the_staged_revert_as_they_were() {
    let project = Project::start("echo one > a; echo one > z; echo one > later");
    let first = project.turn_of("echo two > a; rm z");
    let second = project.turn_of("echo two > later");
    project.sh("mkdir z; echo by hand > z/mine");
    project.stage(&second);
    let staged = project.files();

    project.try_stage(&first).assert_refused(400, "left as they were, since some could not be replaced: z: ");
    assert_eq!(project.files(), staged);
    assert!(project.clear());
    assert_eq!(project.sh("cat a later z/mine"), "two\ntwo\nby hand\n");
}

#[test]
fn old_copies_go_unless_their_revert_is_staged_and_a_crash_half_way_is_undone() {
    let project = Project::start("echo one > a");
    project.stage(&project.turn_of("echo two > a"));
    project.commit();
    let committed = project.saved_sets().pop_first().unwrap();
    assert_eq!(fs::read_to_string(committed.join("files/a")).unwrap(), "two\n");
    project.stage(&project.turn_of("echo three > a"));
    project.sh("touch -t 200001010000 ../.local/share/backroom/reverted/*");
    let project = project.restart();
    until_true("the old copies to go", || !committed.exists());
    assert_eq!((project.saved_sets().len(), &*project.sh("cat a")), (1, "one\n"));

    // This is how a server leaves a session if it dies between replacing the files and staging the revert.
    let home = project.server.end_by(Signal::KILL);
    let unfinish = "UPDATE sessions SET body = json_set(json_remove(body, '$.info.revert'),
                        '$.revertedFiles', json_object('unfinished', json_array(body ->> '$.revertedFiles.saved')))";
    rusqlite::Connection::open(home.state("backroom.db")).unwrap().execute(unfinish, []).unwrap();
    let server = home.serve();
    until_true("the file to be put back", || server.home.sh("cat a") == "three\n");
}

#[test]
fn outside_a_repository_the_person_is_told_when_they_stage_unless_no_tool_ran() {
    let project = Project::start("true");
    project.sh("rm -rf .git");
    let first = project.turn_of("echo x > made");
    project.server.turn(&project.session, "undoable");
    let messages = project.server.messages(&project.session);
    let second = text(&messages.iter().rfind(|message| message["type"] == "user").unwrap()["id"]);
    assert_eq!((project.stage(&second), project.notice()), (vec![], None));
    project.stage(&first);
    assert!(project.notice().unwrap().contains("not a git repository"));

    project.commit();
    let rows = project.server.messages(&project.session);
    assert_eq!((rows.len(), &rows[0]["description"]), (1, &json!("Some files were not restored")));
    assert_eq!(project.notice(), None);
}

#[test]
fn in_a_home_directory_that_is_a_repository_what_programs_keep_there_is_left() {
    let server = Home::new().serve();
    let root = server.home.path("");
    let session = text(&server.ok("POST /api/session", json!({"location": {"directory": root}}))["id"]);
    let project = Project { server, session, root };
    project.sh("cd ..; echo one > .profile; git init -q; git add .profile; git commit -qm one");
    let prompt =
        project.turn_of("echo two > ../.profile; echo x > made; mkdir ../.agent; echo x > ../.agent/log");
    let changes = project.server.get(&format!("/api/session/{}/diff", project.session));
    assert_eq!(changes.as_array().unwrap().len(), 2, "{changes}");
    assert_eq!(project.stage(&prompt), [".profile", "project/made"]);
    assert_eq!(project.sh("cat ../.profile ../.agent/log"), "one\nx\n");
}

const PATHS: [&str; 5] = ["a", "b", "d", "d/e", "d/f/g"];

#[derive(Clone, Debug)]
enum FileEdit {
    Write { line_end: &'static str, mode: u32 },
    Link,
    Remove,
}

#[derive(Clone, Debug)]
enum Step {
    ByHand(&'static str, FileEdit),
    GitAdd,
    Turn(Vec<(&'static str, FileEdit)>),
    Stage(prop::sample::Index),
    Clear,
    Commit,
}

fn any_step() -> impl Strategy<Value = Step> {
    let edit = || {
        let write =
            (prop::sample::select(&["\n", "\r\n"][..]), prop::sample::select(&[0o644, 0o600, 0o755][..]));
        let edit = prop_oneof![
            4 => write.prop_map(|(line_end, mode)| FileEdit::Write { line_end, mode }),
            1 => Just(FileEdit::Link),
            2 => Just(FileEdit::Remove),
        ];
        (prop::sample::select(&PATHS[..]), edit)
    };
    prop_oneof![
        4 => edit().prop_map(|(path, edit)| Step::ByHand(path, edit)),
        1 => Just(Step::GitAdd),
        3 => prop::collection::vec(edit(), 1..4).prop_map(Step::Turn),
        3 => any::<prop::sample::Index>().prop_map(Step::Stage),
        2 => Just(Step::Clear),
        1 => Just(Step::Commit),
    ]
}

/// Whatever is in the way is removed. No two edits write the same bytes.
fn apply(root: &Path, path: &str, edit: &FileEdit, count: &mut usize) {
    *count += 1;
    for blocking in Vec::from_iter(Path::new(path).ancestors()).into_iter().rev() {
        let _ = fs::remove_file(root.join(blocking));
    }
    let path = root.join(path);
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    match edit {
        FileEdit::Write { line_end, mode } => {
            fs::write(&path, format!("edit {count}{line_end}")).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
        }
        FileEdit::Link => symlink(format!("target-{count}"), &path).unwrap(),
        FileEdit::Remove => {}
    }
}

fn play(steps: Vec<Step>) {
    let project = Project::start("echo '* text=auto' > .gitattributes; echo first > a");
    // Each turn's prompt, and the files before and after it.
    let mut turns: Vec<(String, Files, Files)> = Vec::new();
    // The first undone turn, and what its revert replaced.
    let mut staged: Option<(usize, BTreeMap<PathBuf, Option<Content>>)> = None;
    let mut count = 0;
    let put = |files: &mut Files, entries: &BTreeMap<PathBuf, Option<Content>>| {
        for (path, content) in entries {
            files.remove(path);
            files.extend(content.clone().map(|content| (path.clone(), content)));
        }
    };
    for step in steps {
        let before = project.files();
        let mut unreverted = before.clone();
        staged.iter().for_each(|(_, replaced)| put(&mut unreverted, replaced));
        match step {
            Step::ByHand(path, edit) => {
                apply(&project.root, path, &edit, &mut count);
                continue;
            }
            Step::GitAdd => drop(project.sh("git add .")),
            Step::Turn(edits) => {
                turns.truncate(staged.take().map_or(usize::MAX, |(first, _)| first));
                let change =
                    || edits.iter().for_each(|(path, edit)| apply(&project.root, path, edit, &mut count));
                turns.push((project.turn(change), before, project.files()));
                continue;
            }
            Step::Stage(_) if turns.is_empty() => {}
            Step::Stage(index) => {
                let first = index.index(turns.len());
                let mut earlier = BTreeMap::new();
                for (_, before, after) in turns[first..].iter().rev() {
                    let changed = before
                        .keys()
                        .chain(after.keys())
                        .filter(|path| before.get(*path) != after.get(*path));
                    earlier.extend(changed.map(|path| (path.clone(), before.get(path).cloned())));
                }
                earlier.retain(|path, content| unreverted.get(path) != content.as_ref());
                let mut expected = unreverted.clone();
                put(&mut expected, &earlier);
                if project.try_stage(&turns[first].0).status == 200 {
                    staged = Some((
                        first,
                        earlier
                            .into_keys()
                            .map(|path| (path.clone(), unreverted.get(&path).cloned()))
                            .collect(),
                    ));
                } else {
                    assert!(has_file_above_file(&expected) || has_file_above_file(&unreverted));
                    expected = before.clone();
                }
                assert_eq!(project.files(), expected);
            }
            Step::Clear if project.clear() => {
                staged = None;
                assert_eq!(project.files(), unreverted);
            }
            Step::Clear => assert!(has_file_above_file(&unreverted) && project.files() == before),
            Step::Commit => {
                project.commit();
                turns.truncate(staged.take().map_or(usize::MAX, |(first, _)| first));
                assert_eq!(project.files(), before);
            }
        }
        let saved = project.saved_sets().into_iter().flat_map(|set| files_beneath(&set.join("files")));
        let kept: BTreeSet<_> = saved.chain(project.files()).collect();
        for file in before.into_iter().chain(unreverted.into_iter().filter(|_| staged.is_some())) {
            assert!(kept.contains(&file), "{file:?} was lost");
        }
    }
}

/// Such files cannot exist together, so a revert that would need them is refused.
fn has_file_above_file(files: &Files) -> bool {
    files.keys().any(|path| path.ancestors().skip(1).any(|folder| files.contains_key(folder)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20, max_shrink_iters: 30, rng_seed: RngSeed::Fixed(4096), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_byte_of_a_persons_file_is_lost_in_any_order_of_edits_turns_and_reverts(
        steps in prop::collection::vec(any_step(), 4..16),
    ) {
        play(steps);
    }
}
