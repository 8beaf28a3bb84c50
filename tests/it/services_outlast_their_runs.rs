//! What a name stands for beyond one run: restarts after a failure, logs, waits and notifications.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use crate::support::*;

/// Prints the number of its run, and puts it in `$n`.
const COUNT_RUN: &str = "echo >>runs; n=$(($(wc -l <runs))); echo run $n";

fn service(server: &Server) -> Value {
    server.get("/backroom/services")[0].clone()
}

fn waiting_after(server: &Server, restarts: u64) -> Value {
    until("a pause", || {
        let item = service(server);
        (item["restartAt"].is_number() && item["restarts"].as_u64().unwrap_or(0) >= restarts).then_some(item)
    })
}

#[test]
fn a_series_doubles_its_pause_goes_on_in_the_next_server_and_ends_with_a_stop_of_any_run() {
    let server = Home::new().serve();
    let first =
        server.home.run(&["--name", "flaky", "--restart", "on-failure", &format!("{COUNT_RUN}; exit 1")]);
    waiting_after(&server, 1);
    let server = server.end_by(Signal::KILL).serve();
    let waiting = waiting_after(&server, 2);
    let pause = waiting["restartAt"].as_u64().unwrap() - waiting["endedAt"].as_u64().unwrap();
    assert_eq!(pause, 1000 << waiting["restarts"].as_u64().unwrap());
    let listed = server.home.cli(&["ps"]);
    assert!(listed.stdout.contains("RESTARTS") && listed.stdout.contains("restart in "), "{listed:?}");
    assert_eq!((&*listed.stderr, &*server.home.ok(&["ps", "--json"])), ("", "[]\n"));

    assert_eq!(server.stop(&first).status, 204);
    let stopped = service(&server);
    assert!(stopped["restartAt"].is_null() && stopped["endedAt"].is_number(), "{stopped}");
    let runs = server.get(&format!("/backroom/work/{first}/runs?all=true"));
    assert_eq!(runs[0]["replacedBy"], runs[1]["id"]);
    assert_eq!(runs.as_array().unwrap().len() as u64, stopped["restarts"].as_u64().unwrap() + 1);
}

#[test]
fn a_restart_clears_up_leftovers_and_a_wait_follows_it() {
    let (server, left, nap) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    let script = format!("{COUNT_RUN}; if [ $n = 1 ]; then {left} & exit 1; fi; echo ready; {nap}");
    let first = server.home.run(&["--name", "web", "--restart", "on-failure", &script]);
    assert_eq!(server.home.ok(&["wait", "web", "--match", "ready"]), "ready\n");
    assert!(!left.is_alive());
    assert_eq!(server.home.cli(&["wait", &first, "--match", "ready"]).code, 1);
    assert_eq!(server.home.ok(&["logs", "web", "--all"]), "run 1\nrun 2\nready\n");
    assert_eq!(server.home.ok(&["logs", "web", "--all", "-n", "3"]), "run 1\nrun 2\nready\n");
    assert_eq!(server.home.ok(&["logs", "web", "-n", "3"]), "run 2\nready\n");

    nap.started();
    server.home.ok(&["stop", &first]);
    assert!(!nap.is_alive());
}

#[test]
fn a_series_that_is_not_kept_ends_with_its_server() {
    let server = Home::new().serve();
    server.home.run(&["--name", "flaky", "--keep=false", "--restart", "on-failure", "false"]);
    waiting_after(&server, 1);
    let item = service(&server.end_by(Signal::TERM).serve());
    assert!(item["restartAt"].is_null() && item["endedAt"].is_number(), "{item}");
}

#[test]
fn a_series_outlasts_the_removal_of_old_work_and_ends_with_its_session() {
    let server = Home::new().with("BACKROOM_KEEP_DAYS", "0").serve();
    let session = server.session();
    server.home.run(&["--name", "flaky", "--session", &session, "--restart", "on-failure", "false"]);
    waiting_after(&server, 2);
    server.ok(&format!("DELETE /api/session/{session}"), Value::Null);
    assert!(service(&server)["restartAt"].is_null());
}

#[test]
fn after_a_reboot_a_service_is_named_as_lost_and_is_not_started_again() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    server.home.run(&["--name", "web", "--restart", "on-failure", &format!("exec {nap}")]);
    let (pid, home) = (nap.started(), server.end_by(Signal::KILL));
    for pid in [parent_of(pid), pid] {
        kill(pid, Signal::KILL);
    }
    let database = rusqlite::Connection::open(home.state("backroom.db")).unwrap();
    database
        .execute("UPDATE work SET body = json_set(body, '$.service.series.boot', 'earlier')", [])
        .unwrap();

    let _server = home.serve();
    let noted = until("a note", || Some(home.cli(&["ps"]).stderr).filter(|noted| !noted.is_empty()));
    assert!(
        noted.contains("web in ~/project was lost ") && noted.contains("the machine was restarted"),
        "{noted}"
    );
    assert!(!nap.is_alive());
}

#[test]
fn a_failure_counts_until_the_service_runs_again_or_is_removed() {
    let server = Home::new().serve();
    let home = &server.home;
    let noted = || home.cli(&["ps"]).stderr;
    home.put("project/.git", "");
    let first = home.run(&["--name", "api", "exit 3"]);
    server.ended(&first);
    assert!(noted().contains("\napi in ~/project failed (exit 3) "), "{}", noted());
    assert_eq!(home.cli_in("", &["ps", "--here"]).stderr, "");
    assert_eq!(home.cli(&["run", "--name", "api", "/no/such/program"]).code, 1);
    assert_eq!(home.item(&first)["failed"], true);

    server.ended(&home.run(&["--name", "api", "exit 4"]));
    assert!(noted().contains("exit 4") && !noted().contains("exit 3"));
    assert_eq!(server.get(&format!("/backroom/work/{first}"))["item"]["failed"], false);
    home.ok(&["rm", "api"]);
    assert_eq!(noted(), "");
}

#[test]
fn following_a_name_goes_through_restarts_and_leftovers_and_ends_with_its_stop() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = &server.home;
    let script =
        format!("{COUNT_RUN}; (until [ -e go ]; do sleep 0.1; done 2>/dev/null; echo left; exec {nap}) &");
    server.ended(&home.run(&["--name", "web", &script]));
    let mut follower =
        home.command(&["logs", "-f", "web"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "run 1");
    server.ended(home.ok(&["restart", "web"]).trim());
    home.put("project/go", "");
    assert_eq!([lines.next().unwrap(), lines.next().unwrap()], ["run 2", "left"]);
    assert_eq!(home.ok(&["wait", "web", "--match", "run"]), "run 2\n");
    assert_eq!(home.cli(&["wait", "web", "--match", "run|left", "--new", "--timeout", "0"]).code, 124);
    home.ok(&["stop", "web"]);
    assert!(lines.next().is_none() && follower.wait().unwrap().success());
}

#[test]
fn logs_are_merged_by_time_and_one_without_times_says_so() {
    let server = Home::new().serve();
    let home = server.home.clone().with("TZ", "UTC");
    let ids = ["a", "b"].map(|name| home.run(&["--name", name, "cat"]));
    for (index, word) in [(0, "one"), (1, "two"), (0, "three")] {
        home.ok(&["send", &ids[index], word]);
        server.shows(&ids[index], word);
        // Times are kept to a tenth of a second.
        let shown = std::time::Instant::now();
        until_true("the next tick", || shown.elapsed().as_millis() > 100);
    }
    assert_eq!(home.ok(&["logs", "--here"]), "a | one\na | three\nb | two\n");
    assert_eq!(home.ok(&["logs", "--here", "--since", "1h"]), "a | one\nb | two\na | three\n");
    assert_eq!(home.ok(&["logs", "a", "b", "--since", "0"]), "");

    let stamped = home.ok(&["logs", "a", "-t"]);
    assert_eq!(home.ok(&["logs", "a", "-t", "--grep", "three", "-C", "1"]), stamped);
    let time: jiff::Timestamp =
        format!("{}Z", stamped.lines().last().unwrap().strip_suffix(" three").unwrap()).parse().unwrap();
    assert!((time.as_millisecond() - home.item(&ids[0])["lastOutputAt"].as_i64().unwrap()).abs() < 1000);

    fs::remove_file(home.state(&format!("logs/{}/0000000000000000.times", ids[1]))).unwrap();
    let old = home.cli(&["logs", "b", "-t", "--since", "1h"]);
    assert!(old.stdout == "????-??-?? ??:??:??.? two\n" && old.stderr.contains("kept no times"), "{old:?}");
    assert_eq!(home.ok(&["logs", "b", "--since", "0"]), "");
}

#[test]
fn a_port_names_its_work_and_a_wait_names_whoever_holds_the_port() {
    let server = Home::new().serve();
    let home = &server.home;
    let id = home.run(&["--name", "shop", &listener(0)]);
    let port = home.ok(&["wait", "shop", "--port"]).trim().to_owned();
    assert_eq!(server.get(&format!("/backroom/work/:{port}"))["item"]["id"], id);

    let failure = |name: &str, command: &str, port: &str| {
        home.run(&["--name", name, command]);
        Some(home.cli(&["wait", name, "--port", port])).filter(|ran| ran.code == 1).unwrap().stderr
    };
    let ended = failure("copy", &listener(&port), &port);
    assert!(
        ended.contains("is held by shop in ") && ended.contains("\ncopy | backroom: cannot listen"),
        "{ended}"
    );
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let moved = failure("moved", &listener(0), &stranger.local_addr().unwrap().port().to_string());
    assert!(
        moved.contains("moved listens on port ") && moved.contains(&format!("pid {}", std::process::id())),
        "{moved}"
    );

    let refused = home.cli(&["wait", "shop", "--http", "/api/info", "--timeout", "3s"]);
    assert!(refused.code == 124 && refused.stderr.contains("/api/info last answered 401"), "{refused:?}");
    home.ok(&["stop", &format!(":{port}")]);
    assert_eq!(server.cause(&id), "user");
    assert!(home.cli(&["logs", &format!(":{port}")]).stderr.contains("No work listens on port"));
}

#[test]
fn a_wait_for_a_url_goes_on_until_the_status_is_below_400() {
    let server = Home::new().serve();
    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://localhost:{}/health?deep=1", web.local_addr().unwrap().port());
    let answers = std::thread::spawn(move || {
        for status in ["503 Starting", "404 Not Found", "302 Found"] {
            let (mut stream, _) = web.accept().unwrap();
            let head =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            assert_eq!(Vec::from_iter(head)[0], "GET /health?deep=1 HTTP/1.1");
            write!(stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    server.home.run(&["--name", "web", &Sleeper::new().to_string()]);
    assert_eq!(server.home.ok(&["wait", "web", "--http", &url]), url + "\n");
    answers.join().unwrap();
}

#[test]
fn the_notify_command_gets_failures_and_questions_as_variables() {
    let notify = r#"printf '%s: %s\n' "$BACKROOM_EVENT" "$BACKROOM_MESSAGE" >>"$HOME/told""#;
    let server = Home::new().with("BACKROOM_NOTIFY", notify).serve();
    let home = &server.home;
    let told = |count| {
        until("a notice", || {
            fs::read_to_string(home.path("told")).ok().filter(|told| told.lines().count() >= count)
        })
    };
    home.ok(&["run", "--wait", "true"]);
    home.ok(&["stop", &home.run(&[&Sleeper::new().to_string()])]);
    for _ in 0..2 {
        server.ended(&home.run(&["--name", "api", "exit 3"]));
    }
    told(1);
    home.run(&["false", "$(touch $HOME/ran)"]);
    told(2);
    home.run(&["--name", "asker", "--tty", "read -p 'Go on? '"]);
    let expected = "failed: api in ~/project failed (exit 3)\n\
                    failed: `false '$(touch $HOME/ran)'` in ~/project failed (exit 1)\n\
                    needs-input: asker in ~/project needs input\n";
    assert_eq!((&*told(3), home.path("ran").exists()), (expected, false));
}
