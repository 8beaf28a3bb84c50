//! Conversations with the scripted agent: the inbox, dialogs, subagents and the agent's life.

use std::fs;

use crate::support::*;

/// A line of a prompt that has the agent write this frame.
fn raw(frame: Value) -> String {
    format!("raw {frame}\n")
}

fn event(name: &str, data: Value) -> String {
    raw(json!({"type": "extension_event", "name": name, "data": data}))
}

fn dialog(id: &str, mut fields: Value) -> String {
    (fields["type"], fields["id"]) = (json!("extension_ui_request"), json!(id));
    raw(fields)
}

/// What the agent was answered for this dialog, without the envelope.
fn answer_to(server: &Server, session: &str, id: &str) -> Value {
    let replies = || {
        server.heard(session).into_iter().filter_map(|(_, text)| serde_json::from_str::<Value>(&text).ok())
    };
    let mut reply = until("the answer", || replies().find(|reply| reply["id"] == id));
    reply.as_object_mut().into_iter().for_each(|reply| reply.retain(|key, _| key != "id" && key != "type"));
    reply
}

fn is_live(server: &Server, session: &str) -> bool {
    server.get(&format!("/backroom/work-status/{session}"))["live"] == true
}

fn ids(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|item| text(&item["id"])).collect()
}

#[test]
fn sessions_are_searched_filtered_and_paged() {
    let server = Home::new().serve();
    let made = ["Alpha 100%", "beta", "ALPHA two"]
        .map(|title| text(&server.ok("POST /api/session", json!({"title": title}))["id"]));
    let child = text(
        &server.ok("POST /api/session", json!({"parentID": made[0], "location": {"directory": "/"}}))["id"],
    );
    server.ok(&format!("PATCH /api/session/{}", made[1]), json!({"archived": true}));
    let count = |query: &str| ids(&server.get(&format!("/api/session?{query}"))).len();
    let queries =
        ["search=alpha", "search=%25", "archived=true", "archived=false", "parentID=null", "directory=/"];
    assert_eq!(queries.map(count), [2, 1, 1, 3, 3, 1]);

    let first = server.ask("GET /api/session?limit=3", Value::Null).json;
    let rest = server.get(&format!("/api/session?limit=3&cursor={}", text(&first["cursor"]["next"])));
    assert_eq!([ids(&first["data"]), ids(&rest)].concat(), ids(&server.get("/api/session")));
    server
        .ask(&format!("PATCH /api/session/{child}"), json!({"permissions": [{}]}))
        .assert_refused(400, "permissions");
    server.ok(&format!("DELETE /api/session/{}", made[0]), Value::Null);
    assert_eq!(server.ask(&format!("GET /api/session/{child}"), Value::Null).status, 404);
}

#[test]
fn deleting_a_session_ends_its_work_before_it_answers() {
    let (server, inside, beside) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    let session = server.session();
    server.turn(&session, &format!("terminal trap '' TERM; {inside}"));
    server.ok("POST /api/shell", json!({"command": beside.to_string(), "metadata": {"sessionID": session}}));
    inside.started();
    beside.started();
    server.ok(&format!("DELETE /api/session/{session}"), Value::Null);
    assert!(!inside.is_alive() && !beside.is_alive());
    assert_eq!((server.get("/api/session"), server.get("/api/shell")), (json!([]), json!([])));
}

#[test]
fn a_queued_prompt_waits_can_be_taken_back_and_outlasts_an_interrupt() {
    let server = Home::new().serve();
    let session = server.session();
    server.prompt(&session, "hang");
    server.frame("session.text.delta", |_| true);
    assert_eq!(server.messages(&session)[1]["content"][0]["text"], "Thinking it over ");
    let route = format!("/api/session/{session}");
    for (id, words) in [("msg_a", "first"), ("msg_b", "second"), ("msg_a", "a repeat")] {
        server.ok(&format!("POST {route}/prompt"), json!({"id": id, "text": words, "delivery": "queue"}));
    }
    server.ok(&format!("DELETE {route}/inbox/msg_b"), Value::Null);
    assert_eq!(server.ok(&format!("POST {route}/interrupt"), json!({})), json!({"interrupted": true}));

    let server = server.end_by(Signal::TERM).serve();
    assert_eq!(ids(&server.get(&format!("{route}/inbox"))), ["msg_a"]);
    server.turn(&session, "third");
    assert_eq!(
        server.ok(&format!("POST {route}/prompt"), json!({"id": "msg_a", "text": "again"}))["payload"]["text"],
        "first"
    );
    assert_eq!(
        server.heard(&session).into_iter().map(|(_, text)| text).collect::<Vec<_>>(),
        ["hang", "third", "first"]
    );
    server.ask(&format!("DELETE {route}/inbox/msg_a"), Value::Null).assert_refused(400, "no longer waiting");
}

#[test]
fn attachments_that_the_agent_cannot_take_are_refused_by_name() {
    let server = Home::new().serve();
    fs::File::create(server.home.path("big")).unwrap().set_len(11 << 20).unwrap();
    let route = format!("POST /api/session/{}/prompt", server.session());
    for (uri, words) in [
        (
            format!("file://{}", server.home.path("big").display()),
            "files[0]: a prompt's files may hold 10 MiB",
        ),
        ("data:application/pdf;base64,AP8=".to_owned(), "but not application/pdf"),
        ("file:///dev/zero".to_owned(), "not a regular file"),
        ("https://127.0.0.1/a.png".to_owned(), "expected a data: or a file:// URI"),
    ] {
        server.ask(&route, json!({"text": "Look.", "files": [{"uri": uri}]})).assert_refused(400, words);
    }
    server
        .ask(&route, json!({"text": "Go.", "skills": [{"id": "none"}]}))
        .assert_refused(400, "Skill not found");
}

#[test]
fn a_permission_is_answered_by_its_wording_and_feedback_follows_a_denial() {
    let server = Home::new().serve();
    let session = server.session();
    let title = "Permission required: bash\n\nDescription: Tidy\nCommand: $ rm a\nrm b\n\nPatterns:\n  - rm";
    let asking = json!({"method": "select", "title": title, "options": ["Allow once", "Allow always", "Allow all", "Deny", "Deny with feedback"]});
    server.turn(&session, &(dialog("u1", asking.clone()) + &dialog("u2", asking)));
    let open = server.get("/api/permission/request");
    assert_eq!(
        json!([open[0]["action"], open[0]["resources"], open[0]["save"]]),
        json!(["shell", ["rm a\nrm b", "# Description: Tidy", "# \"Always\" allows: rm"], ["rm"]])
    );
    let reply =
        |index: usize| format!("POST /api/session/{session}/permission/{}/reply", text(&open[index]["id"]));
    server.ok(&reply(0), json!({"decision": "always"}));
    server.ask(&reply(0), json!({"decision": "once"})).assert_refused(404, "not found");
    server.ok(&reply(1), json!({"decision": "reject", "message": "Keep b."}));
    server.turn(&session, &dialog("u3", json!({"method": "input", "title": "Feedback"})));
    let answers = ["u1", "u2", "u3"].map(|id| answer_to(&server, &session, id)["value"].clone());
    assert_eq!(answers, ["Allow always", "Deny with feedback", "Keep b."]);
    assert_eq!(server.get("/api/form"), json!([]));
}

#[test]
fn a_question_is_a_form_that_is_checked_and_settled_once() {
    let server = Home::new().serve();
    let session = server.session();
    let question = |id, many| json!({"id": id, "question": "Which?", "options": [{"label": "A"}, {"label": "B"}], "multiSelect": many});
    server.turn(
        &session,
        &dialog(
            "u1",
            json!({"method": "question", "questions": [question("db", false), question("os", true)]}),
        ),
    );
    let form = format!("/api/session/{session}/form/{}", ids(&server.get("/api/form"))[0]);
    for (answer, words) in
        [(json!({"q0": ["A"]}), "q0: the answer has the wrong type"), (json!({"q9": "A"}), "no such field")]
    {
        server.ask(&format!("POST {form}/reply"), json!({"answer": answer})).assert_refused(400, words);
    }
    server.ok(&format!("POST {form}/reply"), json!({"answer": {"q0": "A", "q1": ["B", "my own"]}}));
    let expected =
        json!({"answers": {"db": {"selected": ["A"]}, "os": {"selected": ["B"], "text": "my own"}}});
    assert_eq!(answer_to(&server, &session, "u1"), expected);
    assert_eq!(server.ask(&format!("DELETE {form}"), Value::Null).json["_tag"], "FormAlreadySettledError");
    assert_eq!(server.get(&form)["state"]["status"], "answered");
}

#[test]
fn a_dialog_settles_at_its_timeout_an_interrupt_or_the_agents_death() {
    let server = Home::new().serve();
    let (session, cancelled) =
        (server.session(), |count| until_true("the frame", || server.seen("form.cancelled").len() == count));
    server.turn(&session, &dialog("u1", json!({"method": "input", "title": "Name", "timeout": 1})));
    cancelled(1);
    server.prompt(&session, &(dialog("u2", json!({"method": "confirm", "title": "Sure?"})) + "hang"));
    server.frame("session.text.delta", |data| data["delta"] == "Thinking ");
    server.ok(&format!("POST /api/session/{session}/interrupt"), json!({}));
    assert_eq!(answer_to(&server, &session, "u2"), json!({"cancelled": true}));
    server.turn(&session, &(dialog("u3", json!({"method": "editor", "title": "Plan"})) + "crash"));
    cancelled(3);
    assert_eq!(server.get("/api/form"), json!([]));
}

#[test]
fn a_subagent_is_a_child_session_with_its_transcript_and_a_job() {
    let server = Home::new().serve();
    let session = server.session();
    let folder = server.home.state("scripted/projects/p/senpi-task/children/st_1/sessions/st_1");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("now_c1.jsonl"), include_str!("../../fixtures/session.jsonl")).unwrap();
    let tasks = |first: &str, second: &str| {
        let found = json!({"task_id": "st_1", "status": first, "task_summary": "Find the parser", "agent_type": "explore", "child_session_id": "c1"});
        event(
            "omo.task.updated",
            json!({"tasks": [found, 7, {"task_id": "st_2", "status": second, "final_response": "In lib."}]}),
        )
    };
    server.turn(&session, &tasks("running", "running"));
    let jobs = server.get(&format!("/api/experimental/job?sessionID={session}&status=running"));
    let [child, other] = [0, 1].map(|index| text(&jobs[index]["childSessionID"]));
    server.frame("session.text.ended", |data| data["sessionID"] == child);
    let info = server.get(&format!("/api/session/{child}"));
    assert_eq!(
        json!([info["parentID"], info["agent"], server.get("/api/session/active")[&child]["type"]]),
        json!([session, "explore", "running"])
    );
    // The scripted agent has no such request, and its refusal reaches the person.
    server
        .ask(&format!("POST /api/session/{child}/interrupt"), json!({}))
        .assert_refused(400, "cannot do this");

    server.turn(&session, &tasks("cancelled", "completed"));
    server.frame("session.execution.interrupted", |data| data["sessionID"] == child);
    server.frame("session.execution.succeeded", |data| data["sessionID"] == other);
    assert_eq!(server.messages(&other)[0]["content"][0]["text"], "In lib.");
    let completions = server
        .messages(&session)
        .into_iter()
        .filter(|message| message["metadata"]["source"] == "subagent")
        .count();
    assert_eq!((completions, server.get("/api/experimental/job?status=running")), (2, json!([])));
}

#[test]
fn only_an_agent_with_nothing_to_wait_for_is_evicted() {
    let server = Home::new().with("BACKROOM_IDLE_SECONDS", "0").serve();
    let reasons = [
        format!("terminal {}", Sleeper::new()),
        event("wake_source_state", json!({"source": "reminders", "activeCount": 1})),
        event("goal_continuation_timer_state", json!({"armed": true})),
        event("omo.task.updated", json!({"tasks": [{"task_id": "st_1", "status": "pending"}]})),
        dialog("u1", json!({"method": "confirm", "title": "Sure?"})),
        "hello".to_owned(),
    ];
    let sessions = reasons.map(|reason| {
        let session = server.session();
        server.turn(&session, &reason);
        session
    });
    // The idle one started last, so the others have been reviewed by the time it goes.
    until_true("the eviction", || !is_live(&server, &sessions[5]));
    assert!(sessions[..5].iter().all(|session| is_live(&server, session)));
    server.turn(&sessions[5], "again");
    assert!(server.seen("session.execution.failed").is_empty() && server.heard(&sessions[5]).len() == 2);
}

#[test]
fn at_the_limit_an_idle_agent_makes_way_and_a_busy_one_does_not() {
    let server = Home::new().with("BACKROOM_MAX_AGENTS", "1").serve();
    let [idle, busy] = [server.session(), server.session()];
    server.turn(&idle, "hello");
    server.turn(&busy, &format!("terminal {}", Sleeper::new()));
    assert!(!is_live(&server, &idle));
    server
        .ask(&format!("POST /api/session/{idle}/prompt"), json!({"text": "again"}))
        .assert_refused(400, "BACKROOM_MAX_AGENTS");
}
