//! `setup` and `doctor`.

use std::fs;

use crate::support::*;

fn with_openchamber(settings: &str) -> (Home, std::path::PathBuf) {
    let home = Home::new();
    let file = home.path(".config/openchamber/settings.json");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, settings).unwrap();
    (home, file)
}

#[test]
fn setup_changes_one_key_and_undo_puts_it_back() {
    let original = json!({"opencodeBinary": "/usr/bin/opencode", "projects": [{"path": "/é", "order": 1.5}]});
    let (home, file) = with_openchamber(&format!("\u{feff}{original:#}").replace('\n', "\r\n"));
    let (before, read) =
        (fs::read(&file).unwrap(), || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap());
    assert!(home.cli(&["setup", "--dry-run"]).stdout.starts_with("Would set opencodeBinary"));
    assert!(fs::read(&file).unwrap() == before && !home.state("").exists());

    // A second run must not take our own link for what was there before.
    assert!([(); 2].iter().all(|()| home.cli(&["setup"]).stdout.contains("backroom extension --out")));
    let link = text(&read()["opencodeBinary"]);
    assert!(link.ends_with("/opencode-backroom") && read()["projects"] == original["projects"]);
    assert!(
        std::process::Command::new(&link)
            .arg("--version")
            .output()
            .unwrap()
            .stdout
            .starts_with(b"opencode v2.")
    );
    home.cli(&["setup", "--undo"]);
    assert_eq!(read(), original);
    assert!(home.cli(&["setup", "--undo"]).stdout.contains("nothing to undo"));
}

#[test]
fn a_linked_settings_file_stays_a_link_and_keeps_its_order_and_text() {
    let original = "{\n  \"zoom\": 1.50,\n  \"opencodeBinary\": \"old\",\n  \"editor\": {\n    \"z\": 1,\n    \"a\": 2\n  }\n}\n";
    let (home, file) = with_openchamber("");
    let target = home.path("dotfiles/openchamber.json");
    fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink("../../dotfiles/openchamber.json", &file).unwrap();
    home.cli(&["setup"]);
    assert!(file.is_symlink() && fs::read_to_string(&target).unwrap().contains("opencode-backroom"));

    fs::write(&target, original).unwrap();
    home.cli(&["setup"]);
    let link = home.state("bin/opencode-backroom");
    assert_eq!(fs::read_to_string(&target).unwrap(), original.replace("old", link.to_str().unwrap()));
    home.cli(&["setup", "--undo"]);
    assert!(file.is_symlink());
    assert_eq!(fs::read_to_string(&target).unwrap(), original);
}

#[test]
fn setup_and_doctor_warn_when_openchamber_would_use_the_shared_service() {
    let (home, _) = with_openchamber(r#"{"useGlobalOpenCodeService": true}"#);
    for subcommand in ["setup", "doctor"] {
        let ran = home.cli(&[subcommand]);
        assert!(ran.stdout.contains("useGlobalOpenCodeService is on"), "{ran:?}");
    }
}

#[test]
fn setup_leaves_a_broken_file_alone() {
    let (home, file) = with_openchamber("{\"theme\": ");
    assert!(home.cli(&["setup"]).stderr.contains("settings.json cannot be read, and was left alone"));
    assert_eq!(fs::read_to_string(file).unwrap(), "{\"theme\": ");
}

#[test]
fn doctor_names_each_fault_with_its_fix() {
    let (home, _) = with_openchamber("{}");
    let ran = home.clone().with("BACKROOM_AGENT", "no-such-agent").cli(&["doctor"]);
    let failed: Vec<_> =
        ran.stdout.lines().filter_map(|line| line.strip_prefix("FAIL ")?.split(' ').next()).collect();
    assert_eq!((ran.code, failed, ran.stdout.matches("Fix: ").count()), (1, vec!["agent", "OpenChamber"], 2));
    home.cli(&["setup"]);
    let ran = home.cli(&["doctor"]);
    assert!(
        ran.code == 0 && ran.stdout.lines().filter(|line| line.starts_with("ok ")).count() == 5,
        "{ran:?}"
    );
    fs::write(home.state("backroom.db"), "not a database ".repeat(100)).unwrap();
    assert!(home.cli(&["doctor"]).stdout.starts_with("FAIL state"));
}

#[test]
fn doctor_tries_the_promises_and_leaves_nothing_behind() {
    let home = Home::new();
    fs::create_dir(home.path("tmp")).unwrap();
    let ran = home.clone().with("TMPDIR", home.path("tmp").to_str().unwrap()).cli(&["doctor", "--no-agent"]);
    let verdict = ran.stdout.lines().last().unwrap();
    assert!(verdict.starts_with("ok   processes") && verdict.contains("detached child"), "{ran:?}");
    assert_eq!((ran.code, fs::read_dir(home.path("tmp")).unwrap().count()), (0, 0));
    assert_eq!(home.cli(&["ps", "--all", "--json"]).stdout.trim(), "[]");
}

#[test]
fn doctor_tries_an_upstream_in_place_of_an_agent() {
    let verdict = |flags: &[&str]| {
        let stdout = Home::new().cli(&[&["doctor"], flags].concat()).stdout;
        stdout.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let server = Home::new().serve();
    assert_eq!(verdict(&["--upstream", &server.url]), "ok upstream it answers");
    let refused = verdict(&["--upstream", &server.url, "--upstream-password", "wrong"]);
    assert!(refused.starts_with("FAIL upstream") && refused.contains("refuses our password"), "{refused}");
    let missing = verdict(&["--upstream-command", "no-such-program"]);
    assert!(missing.starts_with("FAIL upstream") && missing.contains("no-such-program"), "{missing}");
}

#[test]
fn undo_finds_the_settings_that_setup_changed_wherever_they_are() {
    let home = Home::new();
    home.put("elsewhere/settings.json", r#"{"opencodeBinary": "old"}"#);
    home.clone().with("OPENCHAMBER_DATA_DIR", "../elsewhere").ok(&["setup"]);
    let read = || fs::read_to_string(home.path("elsewhere/settings.json")).unwrap();
    assert!(read().contains("opencode-backroom"));
    home.ok(&["setup", "--undo"]);
    assert!(read().contains(r#""old""#));
}

#[test]
fn setup_names_the_agents_that_it_finds_or_warns_that_there_is_none() {
    let home = Home::new().with("BACKROOM_AGENT", "");
    let home = home.clone().with("PATH", home.path("bin").to_str().unwrap());
    assert!(home.ok(&["setup"]).contains("Warning: No agent is on PATH"));
    home.sh("mkdir ../bin; touch ../bin/codex ../bin/pi; chmod +x ../bin/*");
    assert!(home.ok(&["setup"]).contains("Agents on PATH: pi, codex."));
    assert_eq!(home.ok(&["setup", "--json"]).trim(), r#"{"agents":["pi","codex"],"warnings":[]}"#);
}
