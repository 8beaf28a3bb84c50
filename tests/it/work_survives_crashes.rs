//! Work stays accounted for when servers and keepers die or are suspended, and when a server's files are deleted.

use std::fs;
use std::process::Stdio;

use crate::support::*;

fn monitor(server: &Server, script: &str, filter: &str) -> String {
    let request = json!({"argv": ["/bin/sh", "-c", script], "monitor": {"filter": filter}});
    text(&server.ok("POST /backroom/work", request)["id"])
}

#[test]
fn a_living_server_takes_over_a_dead_ones_work_when_it_is_asked_about_it() {
    let (first, nap) = (Home::new().serve(), Sleeper::new());
    let second = first.home.serve();
    let id = first.shell(&nap.to_string());
    nap.started();
    first.end_by(Signal::KILL);
    assert_eq!(second.stop(&id).status, 204);
    assert_eq!((nap.is_alive(), second.cause(&id)), (false, "user".into()));
}

#[test]
fn a_living_server_takes_over_a_dead_ones_work_and_sessions_unasked() {
    let (first, nap, in_agent) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    let second = first.home.serve();
    let (id, session) = (first.shell(&nap.to_string()), first.session());
    first.prompt(&session, &format!("terminal {in_agent}\nhang"));
    let terminal = first.created(&in_agent);
    first.frame("session.text.delta", |_| true);
    first.messages(&session);
    let home = first.end_by(Signal::KILL);
    assert_eq!(home.item(&id)["status"], "running");

    second.frame("shell.exited", |data| data["id"] == terminal);
    until_true("the adoption", || second.get("/api/shell")[0]["id"] == id);
    assert_eq!(second.cause(&terminal), "lost");
    assert_eq!(second.get(&format!("/api/session/{session}"))["outcome"], "failed");
    until_true("the dead server's files to go", || fs::read_dir(home.state("run")).unwrap().count() == 3);
    assert!(nap.is_alive());
}

#[test]
fn a_command_is_on_record_before_it_runs_and_is_listed_after_a_crash_in_its_launch() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = server.home.clone();
    let mut launch = home.command(&["run", &format!("kill -9 {}; exec {nap}", server.pid())]);
    launch.output().unwrap();
    let pid = nap.started();
    server.end_by(Signal::KILL);
    // The crash may or may not have come before the record got its pid. This is the earlier case.
    let database = rusqlite::Connection::open(home.state("backroom.db")).unwrap();
    assert_eq!(database.execute("UPDATE work SET body = json_remove(body, '$.pid')", []).unwrap(), 1);

    let server = home.serve();
    let listed = &server.get("/api/shell")[0];
    assert_eq!(listed["pid"], pid);
    assert_eq!((server.stop(&text(&listed["id"])).status, nap.is_alive()), (204, false));
}

#[test]
fn a_command_that_fails_to_start_leaves_no_record() {
    let server = Home::new().serve();
    assert_eq!(server.home.cli(&["run", "--name", "web", "no-such-program"]).code, 1);
    assert_eq!(server.home.cli(&["ps", "--all", "--json"]).stdout, "[]\n");
    assert_eq!(fs::read_dir(server.home.state("logs")).unwrap().count(), 0);
    server.home.run(&["--name", "web", "true"]);
}

#[test]
fn a_suspended_keeper_defeats_neither_input_nor_stop_nor_other_launches() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let id = server.home.run(&[&format!("head -n 1; exec {nap}")]);
    let keeper = parent_of(server.info(&id)["pid"].as_i64().unwrap() as i32);
    kill(keeper, Signal::STOP);
    assert_eq!(server.ended(&server.shell("exit 4"))["exit"], 4);
    assert_eq!(server.home.cli(&["send", &id, "hello"]).code, 0);
    nap.started();
    kill(keeper, Signal::STOP);
    assert_eq!((server.stop(&id).status, nap.is_alive()), (204, false));
    assert_eq!((server.cause(&id), server.output(&id)), ("user".into(), "hello\n".into()));
}

#[test]
fn the_server_ends_the_work_itself_when_the_keeper_does_not_answer() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let id = server.shell(&format!("exec {nap}"));
    nap.started();
    // The next server reaches a socket that takes connections and says nothing, as a hung keeper's does.
    let home = server.end_by(Signal::KILL);
    let socket = home.state(&format!("keepers/{id}/socket"));
    let silent = home.path("silent");
    let _listener = std::os::unix::net::UnixListener::bind(&silent).unwrap();
    fs::rename(silent, socket).unwrap();

    let server = home.serve();
    assert_eq!((server.stop(&id).status, nap.is_alive()), (204, false));
    assert_eq!(server.cause(&id), "user");
}

#[test]
fn ps_names_a_suspended_server_and_still_lists_its_work() {
    let other = Home::new().serve();
    let suspended = other.home.serve();
    let ids = [&other, &suspended].map(|server| server.shell(&Sleeper::new().to_string()));
    suspended.get("/backroom/work?ended=1");
    kill(suspended.pid(), Signal::STOP);
    let listed = other.home.cli(&["ps", "--json"]);
    kill(suspended.pid(), Signal::CONT);
    assert!(listed.code == 0 && ids.iter().all(|id| listed.stdout.contains(id)), "{listed:?}");
    assert!(listed.stderr.contains(&format!("(pid {}) does not answer", suspended.pid())), "{listed:?}");
}

#[test]
fn a_subcommand_gives_up_on_the_only_server_if_it_is_suspended() {
    let server = Home::new().serve();
    kill(server.pid(), Signal::STOP);
    let listed = server.home.cli(&["ps"]);
    kill(server.pid(), Signal::CONT);
    assert!(listed.code == 1 && listed.stderr.contains("It may be suspended"), "{listed:?}");
}

#[test]
fn a_server_makes_its_run_files_again() {
    let server = Home::new().serve();
    let id = server.shell(&Sleeper::new().to_string());
    fs::remove_dir_all(server.home.state("run")).unwrap();
    until_true("the files", || fs::read_dir(server.home.state("run")).is_ok_and(|files| files.count() == 3));
    assert_eq!(server.run_record()["url"], server.url);
    assert_eq!(server.home.cli(&["stop", &id]).code, 0);
    server.frame("shell.exited", |data| data["id"] == id);
}

#[test]
fn a_server_whose_state_directory_is_deleted_ends_its_work_and_says_why() {
    let (home, plain, kept) = (Home::new(), Sleeper::new(), Sleeper::new());
    let mut serve = home.command(&["serve", "--port", "0"]);
    let server = serve.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    until_true("the server", || home.state(&format!("run/{}.json", server.id())).exists());
    home.run(&["--keep=false", &plain.to_string()]);
    home.run(&["--keep", &kept.to_string()]);
    plain.started();
    kept.started();
    until_true("the deletion", || fs::remove_dir_all(home.state("")).is_ok());

    let output = server.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("was deleted or replaced"));
    until_true("the work to end", || !plain.is_alive() && !kept.is_alive());
}

#[test]
fn a_monitor_finds_a_match_behind_a_burst() {
    let server = Home::new().serve();
    let id =
        monitor(&server, "yes a-line-that-is-of-no-interest-at-all | head -n 200000; printf ERROR", "^ERROR");
    assert_eq!(server.ok(&format!("POST /backroom/work/{id}/wait"), json!({}))["matchCount"], 1);
}

#[test]
fn a_monitor_counts_each_match_once_across_a_crash() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let script = format!("echo ERROR 1; until [ -e go ]; do sleep 0.02; done; echo ERROR 2; exec {nap}");
    let id = monitor(&server, &script, "ERROR");
    until_true("the first match", || server.home.item(&id)["matchCount"] == 1);
    let home = server.end_by(Signal::KILL);
    fs::write(home.path("project/go"), "").unwrap();
    let pid = nap.started();

    let server = home.serve();
    kill(pid, Signal::KILL);
    assert_eq!(server.ok(&format!("POST /backroom/work/{id}/wait"), json!({}))["matchCount"], 2);
}

#[test]
fn a_server_whose_run_files_are_missing_is_not_taken_for_dead() {
    let (first, nap) = (Home::new().serve(), Sleeper::new());
    first.turn(&first.session(), &format!("terminal exec {nap}"));
    let id = first.created(&nap);
    nap.started();
    first.get("/backroom/work?ended=1");
    kill(first.pid(), Signal::STOP);
    fs::remove_dir_all(first.home.state("run")).unwrap();
    let status = first.home.serve().info(&id)["status"].clone();
    kill(first.pid(), Signal::CONT);
    assert!(status == "running" && nap.is_alive());
}
