//! The everyday control of commands: names, restart, grace periods, kept work and the background server.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::support::*;

#[test]
fn a_name_means_the_newest_work_of_that_name_in_the_current_project_first() {
    let server = Home::new().serve();
    let home = &server.home;
    home.put("project/.git/HEAD", "");
    for folder in ["project/api", "other", "elsewhere"] {
        fs::create_dir(home.path(folder)).unwrap();
    }
    let in_folder = |folder: &str, arguments: &[&str]| {
        let output = home.command(arguments).current_dir(home.path(folder)).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    for (folder, words) in [("project", "old"), ("project", "new"), ("other", "other")] {
        in_folder(folder, &["run", "--wait", "--name", "web", "echo", words]);
    }
    for (folder, words) in [("project", "new\n"), ("project/api", "new\n"), ("elsewhere", "other\n")] {
        assert_eq!(in_folder(folder, &["logs", "web"]), words, "in {folder}");
    }
    let table = home.cli(&["ps", "--all"]).stdout;
    assert!(table.contains(" web ") && table.contains(" ~/other "), "{table}");
}

#[test]
fn a_name_that_is_bad_or_in_use_is_refused() {
    let first = Home::new().serve();
    let (home, nap) = (&first.home, Sleeper::new().to_string());
    let id = home.run(&["--name", "web", &nap]);
    let second = home.serve();
    let request = |name: &str| json!({"argv": ["/bin/true"], "name": name});
    second.ask("POST /backroom/work", request("web")).assert_refused(400, &id);
    second.ask("POST /backroom/work", request("a b")).assert_refused(400, "name: \"a b\" will not do");
    assert_eq!(first.ok("POST /backroom/work/web/stop", json!({}))["id"], id);
    second.ok("POST /backroom/work", request("web"));
}

#[test]
fn a_restart_repeats_the_command_with_its_environment_and_options_once_the_first_is_gone() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = &server.home;
    let script = format!("test -t 0 && echo \"$FLAVOUR ${{PWD##*/}}\"; exec {nap}");
    let options = ["--name", "web", "--tty", "--grace", "7s", "--timeout", "1h", &script];
    let first = home.clone().with("FLAVOUR", "mint").run(&options);
    let first_pid = nap.started();

    let second = home.cli(&["restart", "web"]).stdout.trim().to_owned();
    server.shows(&second, "mint project\n");
    assert!(nap.started() != first_pid && server.cause(&first) == "user");
    let item = home.item(&second);
    assert_eq!(json!([item["name"], item["tty"], item["graceMillis"]]), json!(["web", true, 7000]));
    assert_eq!(item["deadlineAt"].as_i64().unwrap() - item["startedAt"].as_i64().unwrap(), 3_600_000);

    assert_eq!(home.cli(&["stop", "web"]).code, 0);
    let third = text(&server.ok(&format!("POST /backroom/work/{second}/restart"), json!({}))["id"]);
    server.shows(&third, "mint project\n");
}

#[test]
fn the_environment_is_in_a_private_file_that_goes_with_the_record() {
    let server = Home::new().serve();
    let id = server.home.clone().with("SECRET", "hunter2").run(&["true"]);
    server.ended(&id);
    let file = server.home.state(&format!("logs/{id}/invocation.json"));
    let saved = fs::read_to_string(&file).unwrap();
    assert!(saved.contains("hunter2") && !saved.contains(PASSWORD));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!format!("{}{}", server.info(&id), server.home.item(&id)).contains("hunter2"));
    assert_eq!(server.home.cli(&["rm", &id]).code, 0);
    assert!(!file.exists());
}

#[test]
fn a_restart_that_cannot_work_stops_nothing() {
    let (server, nap, in_agent) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    fs::create_dir(server.home.path("project/gone")).unwrap();
    let id = text(&server.ok("POST /api/shell", json!({"command": nap.to_string(), "cwd": "gone"}))["id"]);
    server.turn(&server.session(), &format!("terminal {in_agent}"));
    nap.started();
    in_agent.started();
    fs::remove_dir(server.home.path("project/gone")).unwrap();
    for (id, words) in [(id, "is not a directory"), (server.created(&in_agent), "cannot be restarted")] {
        server.ask(&format!("POST /backroom/work/{id}/restart"), json!({})).assert_refused(400, words);
    }
    assert!(nap.is_alive() && in_agent.is_alive());
}

#[test]
fn a_restart_replaces_what_the_command_left_running() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    server.ended(&server.home.run(&["--name", "web", &format!("{nap} &")]));
    let first_pid = nap.started();
    assert_eq!(server.home.cli(&["restart", "web"]).code, 0);
    assert_ne!(nap.started(), first_pid);
}

#[test]
fn the_agent_is_told_of_a_persons_restart_and_gets_the_new_id() {
    let server = Home::new().serve();
    let session = server.session();
    server.turn(&session, "hello");
    let first = server.home.run(&["--session", &session, &Sleeper::new().to_string()]);
    let second = server.home.cli(&["restart", &first]).stdout.trim().to_owned();
    assert_eq!(server.info(&second)["metadata"]["sessionID"], session);
    let names_both =
        |(kind, text): &(String, String)| kind == "note" && text.contains(&first) && text.contains(&second);
    until_true("the note", || server.heard(&session).iter().any(names_both));
}

#[test]
fn a_grace_period_lets_a_slow_program_finish_and_sigkill_is_mentioned() {
    let server = Home::new().serve();
    let home = &server.home;
    let slow =
        home.run(&["--grace", "1m", "trap 'sleep 3.5; echo saved; exit' TERM; echo up; sleep 120 & wait"]);
    let stubborn = home.run(&["trap '' TERM; echo up; sleep 120"]);
    server.shows(&slow, "up");
    server.shows(&stubborn, "up");
    assert_eq!((&*home.cli(&["stop", &slow]).stderr, &*server.output(&slow)), ("", "up\nsaved\n"));
    let stopped = home.cli(&["stop", "--grace", "10ms", &stubborn]);
    assert!(stopped.code == 0 && stopped.stderr.contains("needed SIGKILL"), "{stopped:?}");
    assert_eq!(home.item(&stubborn)["neededKill"], true);
    assert!(home.cli(&["run", "--grace", "soon", "true"]).stderr.contains("soon"));
    assert!(home.cli(&["run", "--grace", "2h", "true"]).stderr.contains("grace: it may be 3600 s at most"));
}

#[test]
fn stop_all_reaches_every_server_and_a_timeout_ends_a_command() {
    let first = Home::new().serve();
    let second = first.home.serve();
    let naps = [&first, &second].map(|server| {
        let nap = Sleeper::new();
        server.shell(&nap.to_string());
        nap.started();
        nap
    });
    assert_eq!(first.home.cli(&["stop", "--all"]).code, 0);
    assert!(!naps.iter().any(Sleeper::is_alive));
    assert_eq!(first.home.cli(&["run", "--wait", "--timeout", "50ms", "sleep", "120"]).code, 124);
}

#[test]
fn run_wait_passes_on_more_input_than_the_keeper_holds() {
    let server = Home::new().serve();
    let mut run = server.home.command(&["run", "--wait", "--stdin", "sleep 0.5; wc -c"]);
    let mut run = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    run.stdin.take().unwrap().write_all("a€".repeat(600_000).as_bytes()).unwrap();
    assert_eq!(run.wait_with_output().unwrap().stdout, b"2400000\n");
}

#[test]
fn sigterm_to_run_wait_stops_the_command_and_shows_its_last_words() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let mut run =
        server.home.command(&["run", "--wait", &format!("trap 'echo bye; exit' TERM; {nap} & wait")]);
    let run = run.stdout(Stdio::piped()).spawn().unwrap();
    nap.started();
    kill(run.id() as i32, Signal::TERM);
    let output = run.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout, nap.is_alive()), (Some(143), &b"bye\n"[..], false));
}

#[test]
fn kept_work_outlives_a_shutdown_and_the_orphan_time_and_other_work_does_not() {
    let home = Home::new().with("BACKROOM_ORPHAN_SECONDS", "0").with("BACKROOM_KEEP_WORK", "true");
    let (server, kept, plain) = (home.serve(), Sleeper::new(), Sleeper::new());
    let kept_id = server.shell(&kept.to_string());
    let plain_id = home.run(&["--keep=false", &plain.to_string()]);
    kept.started();
    let server = server.end_by(Signal::TERM).serve();
    assert_eq!(server.cause(&plain_id), "shutdown");
    assert_eq!((server.get("/api/shell")[0]["id"].as_str(), kept.is_alive()), (Some(&*kept_id), true));
    assert_eq!((server.stop(&kept_id).status, kept.is_alive()), (204, false));
}

#[test]
fn with_no_server_one_starts_in_the_background_and_exits_when_it_is_idle() {
    let home = Home::new().with("BACKROOM_IDLE_SECONDS", "0").with("BACKROOM_PORT", "1");
    let naps = [(); 3].map(|()| Sleeper::new());
    let ids = std::thread::scope(|all| {
        naps.each_ref().map(|nap| all.spawn(|| home.run(&[&nap.to_string()]))).map(|run| run.join().unwrap())
    });
    let records = home.run_records();
    assert!(
        records.len() == 1 && records[0]["background"] == true && !text(&records[0]["url"]).ends_with(":1")
    );
    assert!(ids.iter().all(|id| home.item(id)["keep"] == true));
    assert_eq!(home.cli(&["stop", "--all"]).code, 0);
    until_true("the server to exit", || home.run_records().is_empty());
}

#[test]
fn serve_takes_the_background_servers_work_and_a_follower_goes_on() {
    let home = Home::new();
    let script = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; exit 6";
    let mut run = home.command(&["run", "--wait", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "one");

    let server = home.serve();
    until_true("one server", || home.run_records() == [server.run_record()]);
    until_true("the work", || server.get("/api/shell")[0]["command"] == script);
    fs::write(home.path("project/go"), "").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["two"]);
    assert_eq!(run.wait().unwrap().code(), Some(6));
}

#[test]
fn a_background_server_that_cannot_start_gives_its_reason() {
    let home = Home::new();
    fs::write(home.path("file"), "").unwrap();
    let listed = home.cli(&["ps", "--state-dir", home.path("file/state").to_str().unwrap()]);
    assert!(listed.code == 1 && listed.stderr.contains("cannot use the state directory"), "{listed:?}");
}

#[test]
fn endings_are_listed_in_pages_and_running_work_for_all_servers() {
    let first = Home::new().serve();
    let second = first.home.serve();
    let mut ended: Vec<_> = (0..5).map(|_| text(&first.ended(&first.shell("true"))["id"])).collect();
    let running = second.shell(&Sleeper::new().to_string());

    let mut page = first.get("/backroom/work?servers=all&ended=2").as_array().unwrap().clone();
    let elsewhere = page.remove(0);
    assert_eq!((text(&elsewhere["id"]), text(&elsewhere["server"])), (running, second.url.clone()));
    while let Some(last) = page.last().cloned() {
        for item in &page {
            assert_eq!(Some(text(&item["id"])), ended.pop());
        }
        let next = format!("/backroom/work?ended=2&before={},{}", last["endedAt"], text(&last["id"]));
        page = first.get(&next).as_array().unwrap().clone();
    }
    assert!(ended.is_empty());
    first.ask("GET /backroom/work?before=yesterday", Value::Null).assert_refused(400, "before");
}

#[test]
fn only_a_listed_origin_may_call_from_a_browser_and_it_still_needs_the_password() {
    let answer = |server: &Server, request: &str, origin: &str| {
        let mut stream = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let headers = format!("origin: {origin}\r\naccess-control-request-method: GET\r\nconnection: close");
        write!(stream, "{request} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n").unwrap();
        let head = std::io::read_to_string(stream).unwrap();
        (head[9..12].to_owned(), head.contains(&format!("access-control-allow-origin: {origin}")))
    };
    let open = Home::new().with("BACKROOM_CORS", "http://a.test,http://b.test:81").serve();
    assert_eq!(answer(&open, "OPTIONS /api/shell", "http://b.test:81"), ("200".into(), true));
    assert_eq!(answer(&open, "GET /api/shell", "http://a.test"), ("401".into(), true));
    assert!(!answer(&open, "OPTIONS /api/shell", "http://c.test").1);
    assert_eq!(answer(&Home::new().serve(), "OPTIONS /api/shell", "http://a.test"), ("401".into(), false));
}
