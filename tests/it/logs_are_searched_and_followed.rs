//! Reading, searching and waiting on logs, by route and from the command line.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Runs a command to its end, and gives its id.
fn finished(server: &Server, command: &str) -> String {
    let id = server.shell(command);
    server.ended(&id);
    id
}

#[test]
fn a_search_steps_through_matches_with_their_place_count_and_context() {
    let server = Home::new().serve();
    let id = finished(&server, r"printf 'é\nError: a.b\nfine\nan error: aXb\nlast error'");
    let search = |query: &str| server.get(&format!("/backroom/work/{id}/search?{query}"));

    let second = search("pattern=error&ignoreCase=true&cursor=4&limit=1&context=1&count=true");
    let expected = json!({
        "matches": [{
            "offset": 22,
            "length": 5,
            "line": {"offset": 19, "text": "an error: aXb"},
            "before": [{"offset": 14, "text": "fine"}],
            "after": [{"offset": 33, "text": "last error"}],
        }],
        "cursor": 23,
        "done": false,
        "size": 43,
        "keptFrom": 0,
        "total": {"count": 3, "before": 1, "exact": true},
    });
    assert_eq!(second, expected);

    let offsets = |query: &str| -> Vec<u64> {
        let page = search(query);
        page["matches"].as_array().unwrap().iter().map(|found| found["offset"].as_u64().unwrap()).collect()
    };
    assert_eq!(offsets("pattern=error"), [22, 38]);
    assert_eq!(offsets("pattern=error&ignoreCase=true&direction=backward"), [38, 22, 3]);
    assert_eq!(offsets("pattern=error&ignoreCase=true&direction=backward&cursor=22"), [3]);
    assert_eq!(offsets("pattern=a.b"), [10, 29]);
    assert_eq!(offsets("pattern=a.b&literal=true"), [10]);
}

#[test]
fn a_bad_search_or_wait_is_refused_with_its_fault() {
    let server = Home::new().serve();
    let id = finished(&server, "true");
    let ask = |rest: &str| server.ask(&format!("GET /backroom/work/{id}/{rest}"), Value::Null);
    for (rest, words) in [
        ("search", "pattern: it is missing"),
        ("search?pattern=(a", "`(a` is not a valid regular expression"),
        ("search?pattern=(.%7B99%7D)%7B99%7D", "too costly"),
        ("search?pattern=a&direction=up", "direction"),
        ("search?pattern=a&literal=maybe", "literal"),
        ("tail?before=-1", "before"),
        ("until?port=70000", "port"),
        ("until?port=1&match=a", "not both"),
    ] {
        ask(rest).assert_refused(400, words);
    }
    assert_eq!(ask("until?match=(a").json["code"], "bad-pattern");
}

#[test]
fn the_run_token_searches_only_the_work_of_the_session_that_it_names() {
    let server = Home::new().serve();
    let session = server.session();
    let body = json!({"command": "echo found", "metadata": {"sessionID": session}});
    let own = text(&server.ok("POST /api/shell", body)["id"]);
    server.ended(&own);
    let sessionless = finished(&server, "echo found");
    let bearer = format!("Bearer {}", text(&server.run_record()["token"]));
    let get = |path: String| server.raw(&format!("GET /backroom/{path}"), &[("authorization", &bearer)], "");
    for route in ["search?pattern=found", "tail"] {
        assert_eq!(get(format!("work-status/{session}/work/{own}/{route}")).json["size"], 6);
        assert_eq!(get(format!("work-status/{session}/work/{sessionless}/{route}")).status, 404);
        assert_eq!(get(format!("work-status/{}/work/{own}/{route}", server.session())).status, 404);
        assert_eq!(get(format!("work/{own}/{route}")).status, 401);
    }
}

#[test]
fn tail_pages_go_back_by_whole_lines_to_the_oldest_byte_that_is_kept() {
    let server = Home::new().with("BACKROOM_LOG_BYTES", "65536").serve();
    let id = finished(&server, "seq 50000");
    let tail = |query: &str| server.get(&format!("/backroom/work/{id}/tail?{query}"));
    assert_eq!(tail("lines=2")["output"], "49999\n50000\n");

    let mut page = tail("limit=10000");
    let mut joined = text(&page["output"]);
    while page["start"] != page["keptFrom"] {
        assert_eq!(joined.find('\n'), Some(5));
        page = tail(&format!("limit=10000&before={}", page["start"]));
        joined.insert_str(0, &text(&page["output"]));
    }
    assert_ne!(page["keptFrom"], 0);
    assert_eq!(joined, server.output(&id));
}

#[test]
fn logs_prints_the_last_lines_or_the_matching_ones() {
    let server = Home::new().serve();
    let id = finished(&server, "seq 200000; printf Last");
    let logs = |flags: &[&str]| {
        let ran = server.home.cli(&[&["logs", &id], flags].concat());
        (ran.code, ran.stdout)
    };
    assert_eq!(logs(&["--tail", "2"]), (0, "200000\nLast".into()));
    assert_eq!(logs(&["--tail", "0"]), (0, String::new()));
    assert_eq!(logs(&["--tail", "100001"]).1.lines().next(), Some("100001"));
    assert_eq!(logs(&["-f", "--tail", "2"]), (0, "200000\nLast".into()));
    assert_eq!(logs(&["--grep", "^123456$"]), (0, "123456\n".into()));
    assert_eq!(logs(&["--grep", "^1$|last", "-i", "-C", "1"]), (0, "1\n2\n--\n200000\nLast\n".into()));
    assert_eq!(logs(&["--grep", "^1$", "--tail", "5"]), (1, String::new()));
    assert_eq!(logs(&["--grep", "0$"]).1.lines().count(), 20_000);
}

#[test]
fn several_logs_are_followed_at_once_and_each_line_names_its_work() {
    let server = Home::new().serve();
    // The first ends only once the second's line has been printed.
    let first = server.shell("until grep -q two printed; do sleep 0.02; done 2>/dev/null; printf one");
    let second = server.shell("echo two");
    let short = &second[second.len() - 10..];
    let printed = server.home.path("project/printed");
    let mut follow = server.home.command(&["logs", "-f", &first, short]);
    assert!(follow.stdout(std::fs::File::create(&printed).unwrap()).status().unwrap().success());
    let one = format!("{first} | one\n");
    let two = format!("{short:width$} | two\n", width = first.len());
    assert_eq!(std::fs::read_to_string(printed).unwrap(), format!("{two}{one}"));
    assert_eq!(server.home.cli(&["logs", &first, short]).stdout, format!("{one}{two}"));
}

#[test]
fn wait_returns_on_a_line_or_a_prompt_and_tells_an_ending_from_a_timeout() {
    let server = Home::new().serve();
    let id = server.shell("seq 300000; echo ready in 5 ms; printf 'Name? '; sleep 600");
    let wait = |flags: &[&str]| server.home.cli(&[&["wait", &id], flags].concat());
    let matched = wait(&["--match", r"ready in \d+"]);
    assert_eq!((matched.code, &*matched.stdout), (0, "ready in 5 ms\n"));
    assert_eq!(wait(&["--match", r"Name\? $"]).code, 0);
    assert_eq!(wait(&["--match", "never", "--timeout", "50ms"]).code, 124);
    assert_eq!(wait(&["--timeout", "0.05"]).code, 124);

    server.stop(&id);
    assert_eq!(wait(&["--match", "^299999$"]).code, 0);
    assert_eq!(wait(&["--timeout", "1m30s"]).code, 143);
    let ended = wait(&["--match", "never"]);
    assert!(ended.code == 1 && ended.stderr.contains("ended before a line matched `never`"), "{ended:?}");
}

#[test]
fn wait_returns_on_a_port_only_if_the_work_itself_listens_there() {
    let server = Home::new().serve();
    let listener = server.shell(&format!("'{BINARY}' serve --port 0 --no-agent --state-dir other"));
    let ready = server.home.cli(&["wait", &listener, "--match", "listening on"]).stdout;
    let port = ready.trim().rsplit(':').next().unwrap();
    assert_eq!(server.home.cli(&["wait", &listener, "--port", port]).code, 0);

    let bystander = server.shell("sleep 600");
    assert_eq!(server.home.cli(&["wait", &bystander, "--port", port, "--timeout", "300ms"]).code, 124);
    server.stop(&bystander);
    assert_eq!(server.home.cli(&["wait", &bystander, "--port", port]).code, 1);
    server.stop(&listener);
}

#[test]
fn a_bad_pattern_or_duration_on_the_command_line_is_named() {
    let home = Home::new();
    for (arguments, words) in [
        (["logs", "web", "--grep", "a("], "`a(` is not a valid regular expression"),
        (["wait", "web", "--match", "[z-a]"], "`[z-a]` is not a valid regular expression"),
        (["wait", "web", "--timeout", "soon"], "'soon'"),
        (["wait", "web", "--timeout", "3s ago"], "expected a duration"),
        (["wait", "web", "--port", "0"], "'0'"),
    ] {
        let ran = home.cli(&arguments);
        assert!(ran.code != 0 && ran.stderr.contains(words), "{ran:?}");
    }
}

#[test]
fn follow_and_wait_go_on_after_their_server_is_killed() {
    let server = Home::new().serve();
    let id = server.shell("echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 3");
    let printed = server.home.path("printed");
    let mut wait = server.home.command(&["wait", &id, "--timeout", "10m"]).spawn().unwrap();
    let output = std::fs::File::create(&printed).unwrap();
    let mut follow = server.home.command(&["logs", "-f", &id]).stdout(output).spawn().unwrap();
    until_true("the first line", || std::fs::read_to_string(&printed).unwrap() == "before\n");

    let successor = server.end_by(Signal::KILL).serve();
    std::fs::write(successor.home.path("project/go"), "").unwrap();
    assert_eq!(wait.wait().unwrap().code(), Some(3));
    assert!(follow.wait().unwrap().success());
    assert_eq!(std::fs::read_to_string(&printed).unwrap(), "before\nafter\n");
}

#[test]
fn costly_patterns_hold_up_no_other_wait_and_no_deadline() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let mut random = StdRng::seed_from_u64(1);
    let line = (0..250_000).map(|_| if random.random() { 'a' } else { 'b' }).collect::<String>() + "\n";
    std::fs::write(server.home.path("project/lines"), line.repeat(40)).unwrap();
    let id = server.shell(&format!("cat lines; echo ready; {nap}"));
    nap.started();
    let until = |query: &str| server.get(&format!("/backroom/work/{id}/until?{query}"))["result"].clone();

    // Each of these lines takes the pattern seconds, and the whole log minutes.
    let costly = "a%5Bab%5D%7B1900%7D%5B%5Eab%5D";
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_eq!(until(&format!("match={costly}&timeoutMillis=500")), "timeout"));
        }
    });
    assert_eq!(until("match=ready&timeoutMillis=30000"), "matched");
}

#[test]
fn a_wait_that_takes_many_turns_finds_its_line() {
    let server = Home::new().serve();
    let id = server.shell("seq 300000; printf 'name? '");
    server.ended(&id);
    for (wanted, line) in [("%5E299999$", "299999"), ("name", "name? ")] {
        let waited = server.get(&format!("/backroom/work/{id}/until?match={wanted}%7Cx%7B1000%7D"));
        assert_eq!(waited["line"]["text"], line);
    }
}
