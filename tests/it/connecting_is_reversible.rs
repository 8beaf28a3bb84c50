//! `backroom connect` writes only its own files, and `--undo` takes them back. No server runs here once an agent is
//! connected, since it would look at this machine's processes. `tests/e2e/connect*.test.mjs` has the watching.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

/// A home with these programs on its `PATH`. Each adds its arguments to the file `calls`.
fn home_with(programs: &[&str]) -> Home {
    let home = Home::new();
    fs::create_dir(home.path("bin")).unwrap();
    for program in programs {
        let file = home.path("bin").join(program);
        fs::write(&file, "#!/bin/sh\necho \"$@\" >> \"$HOME/calls\"\n").unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = home.path("bin");
    home.with("PATH", path.to_str().unwrap())
}

/// Every file and folder outside the state directory.
fn tree(folder: &Path) -> BTreeMap<PathBuf, Option<String>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        if !path.ends_with(".local") {
            all.extend(tree(&path));
            all.insert(path.clone(), fs::read_to_string(path).ok());
        }
    }
    all
}

#[track_caller]
fn connect(home: &Home, arguments: &[&str]) -> String {
    let ran = home.cli(&[&["connect"], arguments].concat());
    assert_eq!((ran.code, &*ran.stderr), (0, ""), "{ran:?}");
    ran.stdout
}

#[test]
fn it_takes_the_installed_agents_names_each_file_and_can_be_repeated_and_undone() {
    let home = home_with(&["claude", "codex", "opencode", "pi", "gemini"]);
    fs::create_dir_all(home.path(".claude/skills")).unwrap();
    fs::write(home.path(".claude/settings.json"), "{}").unwrap();
    let before = tree(&home.path(""));

    let planned = connect(&home, &["--dry-run"]);
    assert!(tree(&home.path("")) == before && !home.state("").exists());
    let said = connect(&home, &[]);
    assert!(said.contains("Connected claude, codex, opencode, pi, gemini."), "{said}");
    let connected = tree(&home.path(""));
    let mut new_files = connected.clone();
    new_files.retain(|path, content| content.is_some() && !before.contains_key(path));
    assert_eq!(new_files.len(), 6);
    for file in new_files.keys().map(|file| file.display()) {
        assert!(
            said.contains(&format!("Wrote {file}\n")) && planned.contains(&format!("Would write {file}\n"))
        );
    }

    assert!(!connect(&home, &[]).contains("Wrote"));
    assert!(connect(&home, &["--undo", "--dry-run"]).contains("Would remove"));
    assert_eq!(tree(&home.path("")), connected);
    connect(&home, &["--undo", "pi"]);
    assert!(!home.path(".pi").exists() && home.path(".gemini").exists());
    connect(&home, &["--undo"]);
    assert_eq!(tree(&home.path("")), before);
    assert_eq!(connect(&home, &["--undo"]), "Nothing is connected.\n");
}

#[test]
fn a_file_of_the_persons_is_neither_replaced_nor_removed() {
    let home = home_with(&[]);
    let theirs = home.path(".pi/agent/extensions/backroom.ts");
    fs::create_dir_all(theirs.parent().unwrap()).unwrap();
    fs::write(&theirs, "mine").unwrap();
    let ran = home.cli(&["connect", "pi", "claude"]);
    assert!(ran.code == 1 && ran.stderr.contains("backroom.ts is not backroom's"), "{ran:?}");
    assert!(ran.stdout.contains("Connected claude."), "{ran:?}");

    let added = home.path(".claude/skills/backroom/notes.md");
    fs::write(&added, "mine too").unwrap();
    connect(&home, &["--undo"]);
    assert!(theirs.exists() && added.exists() && !home.path(".claude/skills/backroom/hooks").exists());
}

#[test]
fn links_go_where_the_agents_variables_say_and_are_removed_without_the_state_directory() {
    let home = home_with(&[]);
    let own = home.path("it's \"mine\"");
    let home = home.with("CLAUDE_CONFIG_DIR", own.to_str().unwrap());
    connect(&home, &["claude"]);
    assert!(own.join("skills/backroom/hooks/register.mjs").exists() && !home.path(".claude").exists());
    fs::remove_dir_all(home.state("")).unwrap();
    connect(&home, &["--undo"]);
    assert!(!own.join("skills/backroom").exists());
}

#[test]
fn tools_go_through_the_agents_own_command_only_where_a_settings_file_needs_them() {
    let home = home_with(&["claude", "codex"]);
    for arguments in [&["--tools", "--dry-run"][..], &["--tools"], &[], &["--undo"]] {
        connect(&home, arguments);
    }
    let program = Path::new(BINARY).canonicalize().unwrap();
    let state = home.path(".local/share/backroom");
    let expected = format!(
        "mcp add backroom -- {} mcp --state-dir {}\nmcp remove backroom\n",
        program.display(),
        state.display()
    );
    assert_eq!(fs::read_to_string(home.path("calls")).unwrap(), expected);
}

#[test]
fn with_no_agent_or_an_unknown_one_it_says_which_there_are() {
    for arguments in [&["connect"][..], &["connect", "cursor"]] {
        let ran = home_with(&[]).cli(arguments);
        assert!(ran.code != 0 && ran.stderr.contains("claude, codex, opencode"), "{ran:?}");
    }
}

#[test]
fn an_empty_ps_mentions_connect_only_if_an_agent_is_installed() {
    for (programs, is_mentioned) in [(&["codex"][..], true), (&[], false)] {
        let home = home_with(programs);
        let _server = home.serve();
        let ran = home.cli(&["ps"]);
        assert_eq!(
            (ran.code, ran.stderr.contains("of codex too, run `backroom connect`")),
            (0, is_mentioned)
        );
        assert!(!home.state("connected").exists());
    }
}
