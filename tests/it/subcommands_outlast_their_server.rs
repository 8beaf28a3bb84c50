//! A subcommand finishes its request even if the server exits, crashes or hands its work over meanwhile.

use std::fs;
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::process::{Child, Stdio};

use crate::support::*;

fn spawn(home: &Home, arguments: &[&str]) -> Child {
    home.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Its standard output. It must succeed without a word.
#[track_caller]
fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Starts a command, and a subcommand that stops it. The command ends only once the file `go` exists.
fn begin(home: &Home, verb: &str, name: &str) -> Child {
    let ending = format!("touch {name}.asked; until [ -e go ]; do sleep 0.02; done; exit");
    let id = home.run(&[
        "--name",
        name,
        "--grace",
        "1m",
        &format!("trap '{ending}' TERM; echo up; sleep 120 & wait"),
    ]);
    assert_eq!(home.cli(&["wait", &id, "--match", "up"]).code, 0);
    let child = spawn(home, &[verb, name, "--grace", "50s"]);
    until_true("SIGTERM", || home.path(&format!("project/{name}.asked")).exists());
    child
}

fn running_names(home: &Home) -> Vec<String> {
    let items: Vec<Value> = serde_json::from_str(&home.cli(&["ps", "--json"]).stdout).unwrap();
    let mut names = Vec::from_iter(items.iter().map(|item| text(&item["name"])));
    names.sort();
    names
}

#[test]
fn the_background_server_finishes_its_stops_and_restarts_before_serve_takes_over() {
    let home = Home::new();
    let (stop, restart) = (begin(&home, "stop", "api"), begin(&home, "restart", "web"));
    let mut abandoned = begin(&home, "restart", "worker");
    abandoned.kill().unwrap();
    abandoned.wait().unwrap();

    let server = home.serve();
    fs::write(home.path("project/go"), "").unwrap();
    finish(stop);
    let restarted = finish(restart);
    until_true("one server", || home.run_records() == [server.run_record()]);
    assert_eq!(server.info(&restarted)["status"], "running");
    assert_eq!(running_names(&home), ["web", "worker"]);
    assert_eq!(home.cli(&["stop", "--all"]).code, 0);
}

#[test]
fn a_stop_and_a_restart_go_on_with_the_next_server_after_a_shutdown_or_a_crash() {
    for signal in [Signal::TERM, Signal::KILL] {
        let first = Home::new().serve();
        let home = first.home.clone();
        let (stop, restart) = (begin(&home, "stop", "api"), begin(&home, "restart", "web"));
        let database = rusqlite::Connection::open(home.state("backroom.db")).unwrap();
        let second = home.serve();
        let forget_grace = "UPDATE work SET body = json_remove(body, '$.origin.options.graceMillis')";
        assert_eq!(database.execute(forget_grace, []).unwrap(), 2);
        first.end_by(signal);
        // Each subcommand sets the grace period anew, which shows when it has reached the second server.
        until_true("the requests", || {
            let listed = second.get("/backroom/work").as_array().unwrap().clone();
            listed.iter().filter(|item| item["graceMillis"] == 50_000).count() == 2
        });
        fs::write(home.path("project/go"), "").unwrap();
        finish(stop);
        assert_eq!(second.info(&finish(restart))["status"], "running");
        assert_eq!(running_names(&home), ["web"]);
        assert_eq!(home.cli(&["stop", "--all"]).code, 0);
    }
}

#[test]
fn a_call_that_meets_the_background_servers_exit_starts_another_and_is_made_once() {
    let home = Home::new().with("BACKROOM_IDLE_SECONDS", "0");
    home.run(&["--name", "web", "--wait", "echo web"]);
    for arguments in [
        &["run", "--wait", "echo once >>runs"][..],
        &["ps"],
        &["logs", "web"],
        &["wait", "web"],
        &["stop", "--all"],
        &["restart", "web"],
        &["report"],
        &["open", "--print"],
    ] {
        // The test takes the place of the server's socket, to hold the call until the server has gone.
        assert_eq!(home.cli(&["ps"]).code, 0);
        let server = home.run_records().remove(0);
        let socket = home.state(&format!("run/{}.sock", text(&server["name"])));
        let pid = server["pid"].as_i64().unwrap() as i32;
        kill(pid, Signal::STOP);
        fs::remove_file(&socket).unwrap();
        let listener = UnixListener::bind(socket).unwrap();
        let child = spawn(&home, arguments);
        let (mut call, _) = listener.accept().unwrap();
        call.read_exact(&mut [0; 4]).unwrap();
        kill(pid, Signal::TERM);
        kill(pid, Signal::CONT);
        until_true("the server to exit", || home.run_records().is_empty());
        drop((call, listener));
        finish(child);
    }
    assert_eq!(fs::read_to_string(home.path("project/runs")).unwrap(), "once\n");
}

#[test]
fn each_run_that_meets_a_shutdown_starts_its_command_once() {
    let server = Home::new().with("BACKROOM_IDLE_SECONDS", "0").serve();
    let home = server.home.clone();
    let runs = Vec::from_iter((0..12).map(|_| spawn(&home, &["run", "--wait", "echo ran >>runs"])));
    until_true("the first launch", || {
        fs::read_dir(home.state("keepers")).is_ok_and(|mut all| all.next().is_some())
            || home.path("project/runs").exists()
    });
    server.end_by(Signal::TERM);
    for run in runs {
        finish(run);
    }
    assert_eq!(fs::read_to_string(home.path("project/runs")).unwrap(), "ran\n".repeat(12));
}

#[test]
fn work_that_ends_while_it_is_listed_is_not_said_to_run_on() {
    let server = Home::new().serve();
    for _ in 0..30 {
        server.shell("sleep 120");
    }
    let stop = spawn(&server.home, &["stop", "--all"]);
    let other_stop = spawn(&server.home, &["stop", "--all"]);
    until_true("the work to end", || {
        let listed = server.get("/backroom/work").as_array().unwrap().clone();
        assert!(listed.iter().all(|item| item["stoppable"] == true), "{listed:?}");
        listed.is_empty()
    });
    finish(stop);
    finish(other_stop);
}
