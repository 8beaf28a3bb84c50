//! Commands that the server runs: real trees, killed servers and killed keepers, with a count of what is left.

use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// A tree with a member for each way of escaping a simple kill.
fn stubborn_tree() -> (String, [Sleeper; 4]) {
    let naps = [(); 4].map(|()| Sleeper::new());
    let [orphan, session, group, plain] = &naps;
    (
        format!(
            "trap '' TERM; ({SETSID} env -i {orphan} &); {SETSID} {session} & (set -m; {group} & wait) & {plain}"
        ),
        naps,
    )
}

fn alive(naps: &[Sleeper]) -> usize {
    naps.iter().filter(|nap| nap.is_alive()).count()
}

#[test]
fn stop_answers_only_when_the_whole_tree_is_gone() {
    let server = Home::new().serve();
    let (command, naps) = stubborn_tree();
    let id = server.shell(&format!("echo kept; {command}"));
    until_true("the tree", || alive(&naps) == 4);
    assert_eq!(server.stop(&id).status, 204);
    assert_eq!(alive(&naps), 0);
    assert_eq!((text(&server.ended(&id)["status"]), server.cause(&id)), ("killed".into(), "user".into()));
    assert!(server.output(&id).starts_with("kept\n"));
    assert_eq!((server.stop(&id).status, server.stop("sh_unknown").status), (204, 204));
    until_true("the keeper's folder to go", || {
        fs::read_dir(server.home.state("keepers")).unwrap().count() == 0
    });
}

#[test]
fn a_command_gets_to_clean_up_when_it_is_stopped() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let id = server.shell(&format!("trap 'sleep 0.2 && echo cleaned; exit' TERM; {nap} & wait"));
    nap.started();
    server.stop(&id);
    assert_eq!(server.output(&id), "cleaned\n");
}

#[test]
fn each_ending_has_its_own_cause() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let exited = server.ended(&server.shell("exit 3"));
    assert_eq!((&exited["status"], &exited["exit"]), (&json!("exited"), &json!(3)));
    let timed = server.ok("POST /api/shell", json!({"command": Sleeper::new().to_string(), "timeout": 50}));
    assert_eq!(server.ended(&text(&timed["id"]))["status"], "timeout");
    let signalled = server.shell(&nap.to_string());
    kill(nap.started(), Signal::KILL);
    assert_eq!(
        (text(&server.ended(&signalled)["signal"]), server.cause(&signalled)),
        ("SIGKILL".into(), "signal".into())
    );
}

#[test]
fn the_next_server_adopts_a_command_with_its_output_and_exit_code() {
    let server = Home::new().serve();
    let wait = |file: &str| format!("until [ -e {file} ]; do sleep 0.02; done");
    let running = server.shell(&format!("echo one; {}; echo two; {}; exit 7", wait("a"), wait("b")));
    let unseen = server.shell(&format!("{}; echo alone; exit 9", wait("a")));
    let unseen_keeper = parent_of(server.info(&unseen)["pid"].as_i64().unwrap() as i32);
    let home = server.end_by(Signal::KILL);
    fs::write(home.path("project/a"), "").unwrap();
    until_true("a keeper to finish", || command_line(unseen_keeper).is_empty());

    let server = home.serve();
    assert_eq!((server.cause(&unseen), server.output(&unseen)), ("exit".into(), "alone\n".into()));
    assert_eq!(server.info(&unseen)["exit"], 9);
    assert_eq!(server.get("/api/shell")[0]["id"], running);
    fs::write(home.path("project/b"), "").unwrap();
    assert_eq!(server.ended(&running)["exit"], 7);
    assert_eq!(server.output(&running), "one\ntwo\n");
    assert_eq!(fs::read_dir(home.state("run")).unwrap().count(), 3, "the dead server's files are gone");
}

#[test]
fn with_no_server_the_keeper_ends_the_tree_and_records_why() {
    let server = Home::new().with("BACKROOM_ORPHAN_SECONDS", "0").serve();
    let (command, naps) = stubborn_tree();
    let id = server.shell(&command);
    until_true("the tree", || alive(&naps) == 4);
    let home = server.end_by(Signal::KILL);
    until_true("the tree to end", || alive(&naps) == 0);
    assert_eq!(home.serve().cause(&id), "shutdown");
}

#[test]
fn shutdown_ends_every_tree() {
    let server = Home::new().serve();
    let (command, naps) = stubborn_tree();
    let id = server.shell(&command);
    until_true("the tree", || alive(&naps) == 4);
    let home = server.end_by(Signal::TERM);
    until_true("the tree to end", || alive(&naps) == 0);
    assert_eq!(fs::read_dir(home.state("run")).unwrap().count(), 0);
    assert_eq!(home.serve().cause(&id), "shutdown");
}

#[test]
#[cfg_attr(any(target_os = "macos", feature = "macos-limits"), ignore = "it needs a subreaper")]
fn a_killed_keeper_leaves_nothing_and_costs_only_its_own_command() {
    let (server, bystander) = (Home::new().serve(), Sleeper::new());
    let (command, naps) = stubborn_tree();
    let id = server.shell(&command);
    server.shell(&bystander.to_string());
    until_true("the trees", || alive(&naps) == 4 && bystander.is_alive());
    kill(parent_of(server.info(&id)["pid"].as_i64().unwrap() as i32), Signal::KILL);
    let info = server.ended(&id);
    assert_eq!((alive(&naps), bystander.is_alive()), (0, true));
    assert_eq!((server.cause(&id), info.get("exit")), ("lost".into(), None));
}

#[test]
fn a_keeper_killed_along_with_its_server_leaves_nothing_that_can_be_identified() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let id = server.shell(&format!("{nap} & wait"));
    let keeper = parent_of(parent_of(nap.started()));
    let home = server.end_by(Signal::KILL);
    kill(keeper, Signal::KILL);
    assert_eq!(home.serve().cause(&id), "lost");
    assert!(!nap.is_alive());
}

#[test]
#[cfg_attr(any(target_os = "macos", feature = "macos-limits"), ignore = "macOS hides the marks of `sleep`")]
fn a_detached_process_is_found_by_its_mark_when_server_keeper_and_parent_are_gone() {
    let (server, detached, nap) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    let id = server.shell(&format!("({SETSID} {detached} &); exec {nap}"));
    detached.started();
    let (keeper, home) = (parent_of(nap.started()), server.end_by(Signal::KILL));
    kill(keeper, Signal::KILL);
    until_true("the keeper to go", || parent_of(nap.started()) != keeper);
    assert_eq!(home.serve().cause(&id), "lost");
    assert!(!detached.is_alive() && !nap.is_alive());
}

#[test]
fn a_command_that_lost_its_server_and_keeper_before_it_was_recorded_is_ended() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    server.shell(&nap.to_string());
    let (keeper, home) = (parent_of(nap.started()), server.end_by(Signal::KILL));
    kill(keeper, Signal::KILL);
    until_true("the keeper to go", || parent_of(nap.started()) != keeper);
    rusqlite::Connection::open(home.state("backroom.db")).unwrap().execute("DELETE FROM work", []).unwrap();
    let _server = home.serve();
    assert!(!nap.is_alive());
    assert_eq!(fs::read_dir(home.state("keepers")).unwrap().count(), 0);
}

#[test]
fn a_child_that_the_server_inherited_is_no_stray() {
    let (sibling, nap) = (Sleeper::new(), Sleeper::new());
    let server = Home::new().after(&format!("{sibling} &")).serve();
    let id = server.shell(&nap.to_string());
    assert_eq!(parent_of(sibling.started()), server.pid());
    kill(parent_of(nap.started()), Signal::KILL);
    assert_eq!(server.cause(&id), "lost");
    assert_eq!([&sibling, &nap].map(Sleeper::is_alive), [true, false]);
}

#[test]
fn a_recorded_pid_that_now_belongs_to_another_program_is_left_alone() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let id = server.shell(&format!("exec env -u BACKROOM_SHELL {nap}"));
    let (root, home) = (nap.started(), server.end_by(Signal::KILL));
    kill(parent_of(root), Signal::KILL);
    // As if the pid had gone to a stranger: it has no mark, and the record is of a process that started earlier.
    let file = home.state(&format!("keepers/{id}/status.json"));
    let mut status: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    status["root"]["start"] = json!(1);
    fs::write(file, status.to_string()).unwrap();
    assert_eq!(home.serve().cause(&id), "lost");
    assert!(nap.is_alive());
    kill(root, Signal::KILL);
}

#[test]
#[cfg_attr(any(target_os = "macos", feature = "macos-limits"), ignore = "macOS hides the marks of `sleep`")]
fn a_session_whose_leader_is_gone_may_be_a_strangers_so_only_what_has_our_mark_is_ended() {
    let (server, marked, stranger) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    let id = server.shell(&format!("{marked} & env -u BACKROOM_SHELL {stranger} & wait"));
    let (root, stranger_pid) = (parent_of(marked.started()), stranger.started());
    let (keeper, home) = (parent_of(root), server.end_by(Signal::KILL));
    kill(keeper, Signal::KILL);
    kill(root, Signal::KILL);
    until_true("the leader to go", || parent_of(stranger_pid) != root);
    assert_eq!(home.serve().cause(&id), "lost");
    assert_eq!([&marked, &stranger].map(Sleeper::is_alive), [false, true]);
    kill(stranger_pid, Signal::KILL);
}

#[test]
fn what_a_command_leaves_behind_gets_rows_of_its_own() {
    let server = Home::new().serve();
    let (session, dev, daemon) = (server.session(), Sleeper::new(), Sleeper::new());
    let command = format!(
        "(until [ -e go ]; do sleep 0.02; done; echo late; exec {dev}) & {SETSID} {daemon} & echo early"
    );
    let id = text(
        &server.ok("POST /api/shell", json!({"command": command, "metadata": {"sessionID": session}}))["id"],
    );
    assert_eq!((server.ended(&id)["exit"].as_i64(), server.output(&id)), (Some(0), "early\n".into()));
    let rows = server.get("/api/shell");
    let owners: Vec<_> =
        rows.as_array().unwrap().iter().map(|row| row["metadata"]["sessionID"].as_str()).collect();
    assert_eq!(owners, [Some(&*session), None]);
    assert_eq!(rows[1]["command"], daemon.to_string());

    let server = server.end_by(Signal::KILL).serve();
    fs::write(server.home.path("project/go"), "").unwrap();
    server.shows(&text(&rows[0]["id"]), "late\n");
    dev.started();
    assert_eq!(server.stop(&text(&rows[0]["id"])).status, 204);
    assert_eq!((dev.is_alive(), daemon.is_alive()), (false, true));
    assert_eq!(server.stop(&text(&rows[1]["id"])).status, 204);
    assert!(!daemon.is_alive());
}

#[test]
fn two_servers_leave_each_others_work_alone() {
    let (first, nap) = (Home::new().serve(), Sleeper::new());
    let (id, session) = (first.shell(&format!("echo mine; {nap}")), first.session());
    first.turn(&session, "hello");
    let second = first.home.serve();
    second.stop(&id).assert_refused(400, &first.url);
    second
        .ask(&format!("POST /api/session/{session}/prompt"), json!({"text": "hi"}))
        .assert_refused(400, &first.url);
    second.shows(&id, "mine");
    assert_eq!(second.get("/api/shell"), json!([]));
    let other = second.shell(&Sleeper::new().to_string());
    let listed = first.home.cli(&["ps", "--json"]).stdout;
    assert!(listed.contains(&id) && listed.contains(&other));
    assert_eq!(first.home.cli(&["run", "--session", &session, "--wait", "--", "true"]).code, 0);
    nap.started();
    second.end_by(Signal::TERM);
    assert!(nap.is_alive());
}

#[test]
fn a_bad_request_names_its_fault_and_starts_nothing() {
    let server = Home::new().serve();
    for (body, words) in [
        (json!({}), "command"),
        (json!({"command": 7}), "command"),
        (json!({"command": "a\0b"}), "NUL"),
        (json!({"command": "true", "timeout": -1}), "timeout"),
        (json!({"command": "true", "cwd": "no/such"}), "project/no/such"),
        (json!({"command": "x".repeat(4 << 20)}), "Argument list too long"),
    ] {
        server.ask("POST /api/shell", body).assert_refused(400, words);
    }
    for query in
        ["cursor=-1", "cursor=1.5", "limit=abc", "limit=", "limit=1&limit=2", "cursor=9007199254740992"]
    {
        server
            .ask(&format!("GET /api/shell/sh_a/output?{query}"), Value::Null)
            .assert_refused(400, &query[..5]);
    }
    server.ask("GET /api/shell/other", Value::Null).assert_refused(400, "sh_");
    assert!(server.seen("shell.created").is_empty());
    assert_eq!(fs::read_dir(server.home.state("keepers")).unwrap().count(), 0);
}

#[test]
fn output_keeps_its_order_and_survives_noise() {
    let server = Home::new().with("BACKROOM_LOG_BYTES", "256KiB").serve();
    let ordered =
        server.shell("for i in $(seq 100); do echo o$i; echo e$i >&2; done; env | grep -c test-password");
    server.ended(&ordered);
    assert_eq!(
        server.output(&ordered),
        (1..=100).map(|i| format!("o{i}\ne{i}\n")).collect::<String>() + "0\n"
    );
    let noise: Vec<u8> = StdRng::seed_from_u64(1).random_iter().take(1_000_000).collect();
    let (before, after) = noise.split_at(999_000);
    // Near its end, the noise sends the cursor back to where it began.
    let noise = [b"\x1b7", before, b"\x1b8", after].concat();
    std::fs::write(server.home.path("project/noise"), noise).unwrap();
    let noisy =
        server.shell(r"cat noise; printf '\n\033]0;'; yes | head -c 2000000 | tr -d '\n'; printf '\nend\n'");
    assert_eq!(server.ended(&noisy)["exit"], 0);
    let page = server.get(&format!("/api/shell/{noisy}/output?limit=1048576"));
    let output = text(&page["output"]);
    assert!(page["truncated"] == true && output.len() <= 256 << 10 && output.ends_with("yyy\nend\n"));
}

#[test]
fn retention_removes_ended_work_first_and_running_work_never() {
    let (server, nap) = (
        Home::new().with("BACKROOM_TOTAL_LOG_BYTES", "100KiB").with("BACKROOM_LOG_BYTES", "1MiB").serve(),
        Sleeper::new(),
    );
    let ended = server.shell("seq 5000");
    server.ended(&ended);
    let running = server.shell(&format!("seq 100000; {nap}"));
    nap.started();
    until_true("the ended work to go", || {
        server.ask(&format!("GET /api/shell/{ended}"), Value::Null).status == 404
    });
    assert!(!server.home.state(&format!("logs/{ended}")).exists());
    until_true("the running log to shrink", || {
        server.get(&format!("/api/shell/{running}/output"))["truncated"] == true
    });
    assert!(server.output(&running).ends_with("100000\n") && nap.is_alive());
}

#[test]
fn old_work_is_removed() {
    let server = Home::new().serve();
    let id = server.shell("true");
    server.ended(&id);
    let server = server.end_by(Signal::TERM).with("BACKROOM_KEEP_DAYS", "0").serve();
    until_true("it to go", || server.ask(&format!("GET /api/shell/{id}"), Value::Null).status == 404);
}

#[test]
fn a_state_directory_too_deep_for_a_socket_address_works() {
    let home = Home::new();
    let home = home.clone().with("BACKROOM_STATE_DIR", home.path(&"deep/".repeat(30)).to_str().unwrap());
    let (server, nap) = (home.serve(), Sleeper::new());
    let id = server.shell(&nap.to_string());
    nap.started();
    let _adopter = server.end_by(Signal::KILL).serve();
    assert_eq!(home.cli(&["stop", &id]).code, 0);
    assert!(!nap.is_alive());
}
