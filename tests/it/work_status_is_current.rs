//! The work-status routes, as an extension uses them: with the run token.

use crate::support::*;

/// `route` is a method, and a path beneath `/backroom/work-status/`.
fn status(server: &Server, route: &str) -> Answer {
    with_token(server, &route.replacen(' ', " /backroom/work-status/", 1))
}

fn with_token(server: &Server, route: &str) -> Answer {
    server.raw(route, &[("authorization", &format!("Bearer {}", text(&server.run_record()["token"])))], "")
}

fn shell_in(server: &Server, session: &str, command: &str) -> String {
    text(&server.ok("POST /api/shell", json!({"command": command, "metadata": {"sessionID": session}}))["id"])
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|item| item[field].clone()).collect()
}

/// An order that has the scripted agent send this extension event.
fn event(name: &str, data: Value) -> String {
    format!("raw {}\n", json!({"type": "extension_event", "name": name, "data": data}))
}

#[test]
fn the_snapshot_has_running_work_by_kind_and_then_the_twenty_newest_endings() {
    let server = Home::new().serve();
    let (session, nap) = (server.session(), Sleeper::new());
    let ended = [(); 21].map(|()| text(&server.ended(&shell_in(&server, &session, "exit 3"))["id"]));
    server.turn(&session, &format!("terminal {nap}\nmonitor {nap}\ncell {nap}"));
    shell_in(&server, &server.session(), &nap.to_string());
    let snapshot = until("the agent's work", || {
        Some(status(&server, &format!("GET {session}")).json)
            .filter(|snapshot| snapshot["work"][22].is_object())
    });
    assert_eq!(
        json!([snapshot["version"], snapshot["sessionID"], snapshot["live"]]),
        json!([1, session, true])
    );
    for (list, kind) in [("background", "terminal"), ("monitors", "monitor"), ("evalCells", "eval")] {
        assert_eq!(each(&snapshot[list], "kind"), json!([kind]));
    }
    let endings = json!(snapshot["work"].as_array().unwrap()[3..]);
    assert_eq!(each(&endings, "id"), ended[1..].iter().rev().cloned().collect::<Value>());
    assert_eq!(
        json!([
            endings[0]["cause"],
            endings[0]["exit"],
            endings[0]["stoppable"],
            endings[0].get("memoryBytes")
        ]),
        json!(["exit", 3, false, null])
    );
    assert_eq!(snapshot["endings"], json!({"failed": 21, "other": 0}));
    assert_eq!(snapshot["work"].as_array().unwrap().last().unwrap()["failed"], true);
    let all = status(&server, &format!("GET {session}?ended=0&failed=100")).json;
    assert_eq!(all["work"][23]["id"], ended[0]);
    let alias = with_token(&server, &format!("GET /antechamber/work-status/{session}")).json;
    assert_eq!(each(&alias["work"], "id"), each(&snapshot["work"], "id"));
}

#[test]
fn work_is_read_and_stopped_through_its_own_session_or_an_ancestor() {
    let server = Home::new().serve();
    let (parent, stranger, nap) = (server.session(), server.session(), Sleeper::new());
    let child = text(&server.ok("POST /api/session", json!({"parentID": parent}))["id"]);
    let id = shell_in(&server, &child, &format!("echo héllo; {nap}"));
    nap.started();
    server.shows(&id, "llo\n");
    for (method, route) in [("GET", ""), ("GET", "/output"), ("GET", "/screen"), ("POST", "/stop")] {
        status(&server, &format!("{method} {stranger}/work/{id}{route}")).assert_refused(404, &id);
    }
    assert_eq!(status(&server, &format!("GET {parent}/work/{id}")).json["status"], "running");
    assert_eq!(each(&status(&server, &format!("GET {parent}")).json["work"], "sessionID"), json!([child]));
    assert_eq!(
        status(&server, &format!("GET {parent}/work/{id}/output?cursor=1&limit=3")).json,
        json!({"output": "él", "cursor": 4, "size": 7, "truncated": false})
    );
    assert_eq!(status(&server, &format!("POST {parent}/work/{id}/stop")).status, 204);
    assert!(!nap.is_alive());
    assert_eq!(server.cause(&id), "user");
}

#[test]
fn bad_requests_are_refused_with_the_reason_and_the_token_opens_nothing_else() {
    let server = Home::new().serve();
    let session = server.session();
    for (route, code, words) in [
        ("GET nonsense".to_owned(), 400, "ses_"),
        ("GET ses_unknown".to_owned(), 404, "ses_unknown"),
        ("GET ses_unknown/events".to_owned(), 404, "ses_unknown"),
        ("POST ses_unknown/goal/fire".to_owned(), 404, "ses_unknown"),
        (format!("GET {session}/events?after_seq=1.5"), 400, "after_seq"),
        (format!("GET {session}/work/sh_unknown/output"), 404, "sh_unknown"),
        (format!("POST {session}/goal/fire"), 400, "the agent is not running"),
    ] {
        status(&server, &route).assert_refused(code, words);
    }
    for route in [
        "GET /api/shell",
        "GET /backroom/",
        "GET /backroom/work",
        "GET /backroom/page/overview",
        "POST /backroom/link",
        "POST /backroom/page/relay/sh_a/input",
        "POST /backroom/work/sh_a/input",
    ] {
        assert_eq!(with_token(&server, route).status, 401, "{route}");
    }
}

#[test]
fn the_timer_and_wake_sources_end_with_the_agent_and_the_todo_list_stays() {
    let server = Home::new().serve();
    let session = server.session();
    let phases = json!([{"name": "Build", "tasks": [{"content": "Parse", "status": "in_progress"}]}]);
    let entry =
        json!({"id": "e1", "type": "custom", "customType": "senpi.todo-state", "data": {"phases": phases}});
    let goal = json!({"armed": true, "kind": "monitor", "dueAtMs": 4_000_000_000_000_i64});
    let source = json!({"source": "reminders", "activeCount": 1, "items": [{"id": "r1"}]});
    let script =
        event("goal_continuation_timer_state", goal.clone()) + &event("wake_source_state", source.clone());
    server.turn(&session, &format!("{script}raw {}", json!({"type": "entry_appended", "entry": entry})));
    let plans = |server: &Server| {
        let snapshot = status(server, &format!("GET {session}")).json;
        json!([snapshot["live"], snapshot["goal"], snapshot["wakeSources"], snapshot["todo"]])
    };
    assert_eq!(plans(&server), json!([true, goal, [source], phases]));
    with_token(&server, &format!("POST /antechamber/work-status/{session}/goal/fire"))
        .assert_refused(400, "cannot fire its goal timer");
    server.prompt(&session, "crash now");
    until_true("the plans to clear", || plans(&server) == json!([false, null, [], phases]));
    assert_eq!(plans(&server.end_by(Signal::TERM).serve()), json!([false, null, [], phases]));
}

#[test]
fn the_journal_resumes_after_a_crash_and_its_ending_follows_the_last_output() {
    let server = Home::new().serve();
    let session = server.session();
    let id = shell_in(&server, &session, "until [ -e go ]; do sleep 0.05; done; printf last");
    let page = |server: &Server, query: &str| status(server, &format!("GET {session}/events?{query}")).json;
    let first = page(&server, "");
    assert_eq!(json!([each(&first["events"], "kind"), first["next"]]), json!([["started"], 1]));

    let server = server.end_by(Signal::KILL).serve();
    assert_eq!(page(&server, "after_seq=1"), json!({"events": [], "next": 1, "dropped": 0}));
    std::fs::write(server.home.path("project/go"), "").unwrap();
    let ending = until("the ending", || page(&server, "after_seq=1")["events"].get(0).cloned());
    assert_eq!(server.output(&id), "last");
    assert_eq!(
        json!([ending["seq"], ending["kind"], ending["id"], ending["exit"]]),
        json!([2, "ended", id, 0])
    );
    assert_eq!(page(&server, "limit=1"), first);
}

#[test]
fn a_full_journal_drops_its_oldest_entries_and_says_so() {
    let server = Home::new().serve();
    let session = server.session();
    server.turn(&session, "watch build/ready");
    let id = server.created(&"build/ready");
    // Each refused stop is an entry, after the one for the start.
    let refused = || server.stop(&id).assert_refused(400, &id);
    (0..10_004).for_each(|_| refused());
    let page = status(&server, &format!("GET {session}/events?after_seq=2&limit=100000")).json;
    assert_eq!(json!([page["dropped"], page["events"][0]["seq"], page["next"]]), json!([3, 6, 505]));
}

#[test]
fn the_snapshot_lists_a_bounded_number_of_subagents_and_keeps_those_that_run() {
    let server = Home::new().serve();
    let (session, stranger) = (server.session(), server.session());
    let running = json!({
        "task_id": "st_0", "status": "running", "task_summary": "Find the parser", "agent_type": "explore",
        "live_progress": {"activity": "Reading lib.rs"}
    });
    let mut tasks = vec![running];
    tasks.extend((1..=200).map(|index| json!({"task_id": format!("st_{index}"), "status": "completed"})));
    server.turn(&session, &event("omo.task.updated", json!({"tasks": tasks})));
    let snapshot = until("the subagents", || {
        let snapshot = status(&server, &format!("GET {session}")).json;
        (snapshot["subagentCount"] == 201).then_some(snapshot)
    });
    let subagents = snapshot["subagents"].as_array().unwrap();
    assert_eq!(subagents.len(), 200);
    let first = subagents.iter().find(|subagent| subagent["stoppable"] == true).unwrap();
    assert_eq!(
        json!([first["parentID"], first["name"], first["kind"], first["state"], first["activity"]]),
        json!([session, "Find the parser", "explore", "running", "Reading lib.rs"])
    );
    assert_eq!(status(&server, &format!("GET {stranger}")).json["subagents"], json!([]));

    let child = text(&first["sessionID"]);
    status(&server, &format!("POST {stranger}/subagents/{child}/stop")).assert_refused(404, &child);
    status(&server, &format!("POST {session}/subagents/{session}/stop"))
        .assert_refused(400, "not a subagent");
}
