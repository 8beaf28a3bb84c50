//! Files and git. The differential tests compare the ordinary cases with OpenCode; these are the corners.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::*;

#[test]
fn a_read_stays_inside_the_location_and_takes_only_regular_files() {
    let server = Home::new().serve();
    server.home.sh("echo '\"inside\"' > 'a b.json'; echo 1 > ../secret; ln -s ../secret link; mkfifo pipe; dd if=/dev/null of=big bs=1024k seek=33 2>/dev/null",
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
    server.home.sh("mkdir -p src node_modules; touch src/main.rs node_modules/main.js");
    assert_eq!(server.get("/api/fs/find?query=main"), json!([{"path": "src/main.rs", "type": "file"}]));
    assert_eq!((server.get("/api/vcs"), server.get("/api/vcs/status")), (json!({"branch": {}}), json!([])));
}

#[test]
fn each_patch_stays_with_its_file_whatever_the_name_or_the_settings() {
    let server = Home::new().serve();
    server.home.sh("git init -qb main; git config diff.noprefix true; git config color.ui always; echo '-- a' > first; git add .",
    );
    assert_eq!(
        server.get("/api/vcs/status"),
        json!([{"file": "first", "additions": 1, "deletions": 0, "status": "added"}])
    );
    server.home.sh(r#"echo one > kind; echo one > 'q"é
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

fn commit_one_file(server: &Server) {
    server.home.sh("git init -qb main; seq 30 > counted; git add .; git commit -qm one");
}

fn change<'a>(changes: &'a Value, file: &str) -> &'a Value {
    let found = changes.as_array().unwrap().iter().find(|change| change["file"] == file);
    found.unwrap_or_else(|| panic!("{file} is not listed"))
}

#[test]
fn a_file_that_was_only_touched_shifts_no_patch_and_the_repository_is_not_written() {
    let server = Home::new().serve();
    server.home.sh("git init -qb main; echo a > a; echo b > b; git add .; git commit -qm one
        git config diff.autoRefreshIndex false; touch -t 202001010000 a; echo more >> b; echo c > c; git init -q nested",
    );
    let fingerprint = "find .git -type f | sort | xargs cksum";
    server.home.sh(&format!("{fingerprint} > ../before"));

    let changes = server.get("/api/vcs/diff?mode=working");
    let files: Vec<_> = changes.as_array().unwrap().iter().map(|change| text(&change["file"])).collect();
    assert_eq!(files, ["b", "c", "nested/"]);
    assert!(text(&changes[0]["patch"]).ends_with("@@ -1 +1,2 @@\n b\n+more\n"));
    assert!(text(&changes[1]["patch"]).ends_with("+++ b/c\n@@ -0,0 +1 @@\n+c\n"));
    server.home.sh(&format!("{fingerprint} | cmp ../before"));
}

#[test]
fn changes_in_a_subfolder_are_named_from_there() {
    let server = Home::new().serve();
    server.home.sh("git init -qb main; mkdir sub; echo a > sub/old; git add .; git commit -qm one");
    server.home.sh("echo b > sub/old; echo c > sub/new; echo d > outside");
    assert_eq!(
        server.get("/api/vcs/status?location[directory]=sub"),
        json!([
            {"file": "new", "additions": 1, "deletions": 0, "status": "added"},
            {"file": "old", "additions": 1, "deletions": 1, "status": "modified"},
        ])
    );
}

#[test]
fn large_files_keep_their_counts_and_leave_room_for_the_patches_of_small_changes() {
    let server = Home::new().serve();
    let lines = |count: u32| format!("yes 'a line of a data file, 1234567890' | head -n {count}");
    server.home.sh(&format!("{} > lock; git init -qb main; git add .; git commit -qm one", lines(200_000)));
    server.home.sh(&format!(
            "echo last >> lock; {} > huge; {} > fill0; for n in $(seq 9); do ln fill0 fill$n; done; echo z > small",
            lines(2_100_000),
            lines(100_000)
        ),
    );

    assert_eq!(change(&server.get("/api/vcs/status"), "huge")["additions"], 2_100_000);
    let changes = server.get("/api/vcs/diff?mode=working");
    let patch = |file| text(&change(&changes, file)["patch"]);
    assert!(
        patch("fill0").len() > 3_000_000 && !patch("fill9").contains("@@") && !patch("huge").contains("@@")
    );
    assert_eq!(change(&changes, "fill9")["additions"], 100_000);
    assert!(patch("lock").ends_with("+last\n") && patch("small").ends_with("+z\n"));
    assert!(changes.to_string().len() < 21 << 20);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads the peak of memory in /proc")]
fn reads_that_nobody_takes_hold_little_memory() {
    let server = Home::new().serve();
    server.home.sh("dd if=/dev/null of=large bs=1024k seek=30 2>/dev/null");
    let start_read = |_| {
        let mut stream = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
        write!(stream, "GET /api/fs/read/large HTTP/1.1\r\nauthorization: {BASIC}\r\n\r\n").unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    };
    let _readers: Vec<_> = (0..20).map(start_read).collect();
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u32 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 100 << 10, "{peak}");
}

#[test]
fn a_search_follows_each_repositorys_ignore_rules() {
    let server = Home::new().serve();
    server.home.sh("git init -q; echo '*.log' > .gitignore; touch hit-ignored.log hit-forced.log .hit; git add -f hit-forced.log
        git init -q nested; echo hit-built > nested/.gitignore; touch nested/hit-built nested/hit.txt",
    );
    let found = server.get("/api/fs/find?query=hit&type=file");
    let mut paths: Vec<_> = found.as_array().unwrap().iter().map(|entry| text(&entry["path"])).collect();
    paths.sort();
    assert_eq!(paths, [".hit", "hit-forced.log", "nested/hit.txt"]);
}

fn upload(server: &Server, path: &str, content: &str) -> Answer {
    let route = format!("POST /api/experimental/fs/write?path={path}");
    server.raw(&route, &[("content-type", "application/octet-stream")], content)
}

#[test]
fn a_write_stays_inside_the_project_or_our_private_folder() {
    let server = Home::new().serve();
    server
        .home
        .sh("mkdir ../elsewhere real; echo kept > ../secret; ln -s ../elsewhere out; ln -s ../secret leak
        ln -s ../nothing dangling; ln -s real alias; echo old > tool; chmod 750 tool");
    let read = |path: &str| fs::read_to_string(server.home.path(path)).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;

    let temporary = text(&server.get("/api/info")["paths"]["tmp"]);
    let attachment = format!("{temporary}/openchamber/0123456789abcdef/a.pdf");
    assert_eq!(upload(&server, &attachment, "%PDF").json["data"]["path"], attachment);
    assert_eq!((&*read(&attachment), mode(Path::new(&temporary))), ("%PDF", 0o700));
    assert_eq!(upload(&server, "alias/deep/new", "one").status, 200);
    assert_eq!(read("project/real/deep/new"), "one");
    assert_eq!(upload(&server, "tool", "new").status, 200);
    assert_eq!((&*read("project/tool"), mode(&server.home.path("project/tool"))), ("new", 0o750));

    for path in ["../secret", "leak", "out/new/file", "dangling", &format!("{temporary}/../planted")] {
        upload(&server, path, "x").assert_refused(400, "outside the project");
    }
    upload(&server, "real", "x").assert_refused(400, "not a regular file");
    server.ask("POST /api/experimental/fs/write?path=typed", json!({})).assert_refused(400, "content-type");
    assert_eq!(read("secret"), "kept\n");
    assert!(!server.home.path("elsewhere/new").exists() && !server.home.path("nothing").exists());
}

#[test]
fn a_watched_file_is_announced_when_it_is_replaced_removed_or_restored() {
    let server = Home::new().serve();
    server.home.sh("mkdir src; echo 1 > src/open; echo 1 > src/dropped; echo 1 > ../secret");
    let watch = |method: &str, path: &str| {
        server.ask(&format!("{method} /api/experimental/fs/watch"), json!({"path": path}))
    };
    watch("POST", "../secret").assert_refused(404, "File not found");
    for (method, path) in [("POST", "src/open"), ("POST", "src/dropped"), ("DELETE", "src/dropped")] {
        assert_eq!(watch(method, path).status, 204);
    }

    let file = server.home.path("project/src/open");
    let steps = [
        ("echo 2 > src/dropped; echo 2 > src/new; mv src/new src/open", "change"),
        ("rm -r src", "unlink"),
        ("mkdir next; echo 3 > next/open; mv next src", "change"),
        ("echo 4 >> src/open", "change"),
    ];
    for (count, (script, event)) in steps.into_iter().enumerate() {
        server.home.sh(script);
        let frame = until(script, || server.seen("filesystem.changed").get(count).cloned());
        assert_eq!(frame, json!({"file": file, "event": event}));
    }
}

#[test]
fn a_new_repository_and_its_checkouts_are_announced() {
    let server = Home::new().serve();
    let id = server.get("/api/location")["project"]["id"].clone();
    server.ok("POST /api/vcs/init", Value::Null);
    server.frame("project.updated", |project| project["id"] == id && project["vcs"] == "git");
    server.ask("POST /api/vcs/init", Value::Null).assert_refused(409, "already has version control");
    assert_eq!(server.get("/api/vcs/base"), Value::Null);

    server.home.sh("git commit -q --allow-empty -m one; git checkout -qb topic");
    server.frame("vcs.branch.updated", |data| data["branch"] == "topic");
    server.home.sh("git checkout -q --detach");
    server.frame("vcs.branch.updated", |data| *data == json!({}));
}

#[test]
fn subfolders_and_worktrees_share_their_repositorys_project() {
    let server = Home::new().serve();
    commit_one_file(&server);
    server.home.sh("mkdir sub; git worktree add -q ../linked; git init -q nested");
    let project = |directory: &str| {
        server.get(&format!("/api/location?location[directory]={directory}"))["project"].clone()
    };
    let top = project(".");
    assert_eq!(project("sub"), top);
    let linked = project("../linked");
    assert_eq!(
        linked,
        json!({"id": top["id"], "directory": server.home.path("linked"), "canonical": top["canonical"]})
    );
    assert_ne!(project("nested")["id"], top["id"]);
    assert_eq!(server.get("/api/project").as_array().unwrap().len(), 2);
    server.ask("GET /api/worktree?projectID=none", Value::Null).assert_refused(404, "Project not found");
}

#[test]
fn a_turns_changes_are_only_its_own_and_the_repository_is_not_written() {
    let server = Home::new().serve();
    commit_one_file(&server);
    server.home.sh(
        "echo '*.log' > .gitignore; echo staged > staged; git add staged; echo before > loose; echo x > gone",
    );
    let fingerprint = "find .git -type f | sort | xargs cksum";
    server.home.sh(&format!("{fingerprint} > ../before"));
    let session = server.session();
    server.prompt(&session, "hang");
    server.frame("session.text.delta", |_| true);
    server.home.sh("echo 31 >> counted; echo after > loose; rm gone; echo x > ignored.log; dd if=/dev/null of=large bs=1024k seek=5 2>/dev/null",
    );
    server.ok(&format!("POST /api/session/{session}/interrupt"), Value::Null);

    let changes = server.get(&format!("/api/session/{session}/diff?context=0"));
    let outline =
        |change: &Value| json!([change["file"], change["status"], change["additions"], change["deletions"]]);
    assert_eq!(
        Value::from_iter(changes.as_array().unwrap().iter().map(outline)),
        json!([["counted", "modified", 1, 0], ["gone", "deleted", 0, 1], ["loose", "modified", 1, 1]])
    );
    assert!(text(&changes[2]["patch"]).ends_with("-before\n+after\n"));
    server.home.sh(&format!("{fingerprint} | cmp ../before"));
}

#[test]
fn a_long_history_is_exported_whole_and_counted_once() {
    let server = Home::new().serve();
    let session = server.session();
    for _ in 0..10 {
        server.turn(&session, "results 3 100");
    }
    server.ok(&format!("POST /api/session/{session}/fork"), json!({}));
    let export = |query: &str| server.get(&format!("/api/experimental/session/{session}/export{query}"));
    assert_eq!(export("")["messages"], json!(server.messages(&session)));
    let sanitized = export("?sanitize=true").to_string();
    assert!(
        ["results", "a line of", ".txt", "Test", "/project"].iter().all(|text| !sanitized.contains(text))
    );

    let statistics = server.get("/api/experimental/session/stats");
    assert_eq!(["sessions", "prompts", "steps"].map(|key| statistics[key].clone()), [1, 10, 20]);
    assert_eq!(
        statistics["tools"]["totals"],
        json!({"calls": 30, "succeeded": 30, "failed": 0, "unfinished": 0})
    );
    assert_eq!(server.get("/api/experimental/session/stats?project=other")["steps"], 0);
}

#[test]
#[ignore = "needs /dev/fuse, and the right to mount in a user namespace"]
fn a_hung_mount_fails_its_own_requests_and_holds_up_nothing_else() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let path = server.home.path("mount/app");
    std::fs::create_dir_all(&path).unwrap();
    let hung = path.to_str().unwrap();
    let session = text(&server.ok("POST /api/session", json!({"location": {"directory": hung}}))["id"]);
    let run = json!({"argv": ["sh", "-c", nap.to_string()], "cwd": hung, "keep": true, "name": "web"});
    let kept = text(&server.ok("POST /backroom/work", run.clone())["id"]);
    nap.started();

    // Nothing serves this FUSE mount, so every call beneath it hangs.
    let mount =
        "exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung ../mount";
    let prelude = format!(r#"exec unshare -rm sh -ec '{mount}; exec "$@"' - "$@""#);
    let server = server.end_by(Signal::TERM).after(&prelude).serve();
    let at = format!("location%5Bdirectory%5D={hung}");
    let requests = [
        (format!("GET /api/shell?{at}"), Value::Null),
        (format!("POST /api/shell?{at}"), json!({"command": "true"})),
        (format!("GET /api/location?{at}"), Value::Null),
        (format!("GET /api/vcs/status?{at}"), Value::Null),
        (format!("GET /api/fs/read/a.txt?{at}"), Value::Null),
        (format!("GET /api/model?{at}"), Value::Null),
        (format!("GET /api/session?directory={hung}"), Value::Null),
        ("POST /api/session".to_owned(), json!({"location": {"directory": hung}})),
        (format!("POST /api/session/{session}/shell"), json!({"command": "true"})),
        ("POST /backroom/work".to_owned(), run),
    ];
    let other = std::thread::scope(|scope| {
        for (route, body) in requests.iter().cycle().take(60) {
            scope.spawn(|| server.ask(route, body.clone()).assert_refused(400, "did not answer"));
        }
        let other = server.session();
        server.turn(&other, "hello");
        other
    });

    assert_eq!(server.ended(&server.shell("true"))["exit"], 0);
    assert_eq!(server.get("/api/project").as_array().unwrap().len(), 1);
    server.get(&format!("/api/session/{session}/message"));
    let prompted = server.ask(&format!("POST /api/session/{session}/prompt"), json!({"text": "hello"}));
    prompted.assert_refused(400, "did not answer");
    for path in ["/api/location", "/api/form", "/api/session", "/backroom/work?directory=."] {
        server.get(path);
    }
    server.turn(&other, "again");
    assert_eq!((server.stop(&kept).status, nap.is_alive()), (204, false));
}
