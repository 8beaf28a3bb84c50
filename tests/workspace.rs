//! Files and git. The differential tests compare the ordinary cases with OpenCode; these are the corners.

mod support;

use std::process::Command;

use support::*;

fn sh(server: &Server, script: &str) {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(server.home.path("project")).env("HOME", server.home.path(""));
    for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
        command.env(name, "test");
    }
    assert!(command.status().is_ok_and(|status| status.success()));
}

#[test]
fn a_read_stays_inside_the_location_and_takes_only_regular_files() {
    let server = Home::new().serve();
    sh(
        &server,
        "echo '\"inside\"' > 'a b.json'; echo 1 > ../secret; ln -s ../secret link; mkfifo pipe; truncate -s 33M big",
    );
    assert_eq!(server.get("/api/fs/read/a%20b.json"), "inside");
    for path in ["..%2Fsecret", "link", "pipe", "missing"] {
        server.ask(&format!("GET /api/fs/read/{path}"), Value::Null).assert_refused(404, "File not found");
    }
    server.ask("GET /api/fs/read/big", Value::Null).assert_refused(400, "limit of 33554432 bytes");
}

#[test]
fn outside_a_repository_there_are_files_and_no_changes() {
    let server = Home::new().serve();
    sh(&server, "mkdir -p src node_modules; touch src/main.rs node_modules/main.js");
    assert_eq!(server.get("/api/fs/find?query=main"), json!([{"path": "src/main.rs", "type": "file"}]));
    assert_eq!((server.get("/api/vcs"), server.get("/api/vcs/status")), (json!({"branch": {}}), json!([])));
}

#[test]
fn each_patch_stays_with_its_file_whatever_the_name_or_the_settings() {
    let server = Home::new().serve();
    sh(
        &server,
        "git init -qb main; git config diff.noprefix true; git config color.ui always; echo '-- a' > first; git add .",
    );
    assert_eq!(
        server.get("/api/vcs/status"),
        json!([{"file": "first", "additions": 1, "deletions": 0, "status": "added"}])
    );
    sh(
        &server,
        r#"echo one > kind; echo one > 'q"é
x'; printf '\0' > zero; git add .; git commit -qm one
        rm kind; ln -s first kind; echo '++ b' > first; for name in q*; do echo 'diff --git a b' >> "$name"; done; printf '\0\0' > zero; echo new > ./-n"#,
    );
    let changes = server.get("/api/vcs/diff?mode=working");
    let counts = changes
        .as_array()
        .unwrap()
        .iter()
        .map(|change| json!([change["file"], change["additions"], change["deletions"]]));
    let counts: Vec<_> = counts.filter(|change| change[0] != "kind").collect();
    assert_eq!(
        counts,
        [json!(["-n", 1, 0]), json!(["first", 1, 1]), json!(["q\"é\nx", 1, 0]), json!(["zero", 0, 0])]
    );
    assert!(text(&changes[4]["patch"]).starts_with("diff --git a/zero b/zero\n"));
    server
        .ask("GET /api/vcs/diff?mode=branch&base=--output=x", Value::Null)
        .assert_refused(400, "base: --output=x");
}
